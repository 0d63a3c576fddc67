"""The inputs of breadth.py, in three sizes. A file is written when it is first asked for, and then shared."""

import struct
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import h5py
import numpy as np
from harness import patches

import deeppre

SLOW_FORMAT_ROWS = 4000  # libsvm and folders of images stop here


@dataclass(frozen=True)
class Size:
    rows: int
    side: int
    hidden: int
    batch: int
    epochs: int
    patches: int


SIZES = {
    "tiny": Size(rows=170, side=5, hidden=9, batch=10, epochs=5, patches=300),
    "usual": Size(rows=4500, side=18, hidden=110, batch=50, epochs=2, patches=40_000),
    "large": Size(rows=21_000, side=27, hidden=380, batch=300, epochs=1, patches=200_000),
}


class Inputs:
    def __init__(self, root, size):
        self.size, self.folder = SIZES[size], Path(root, size)
        self.folder.mkdir(exist_ok=True)
        self.width = self.size.side**2
        self.training = {"n_iter": self.size.epochs, "batch_size": self.size.batch, "random_state": 0}

    @cached_property
    def rows(self):
        return patches(self.size.rows, self.width, seed=7)

    @cached_property
    def labels(self):
        """Which of five pixels is the brightest."""
        return self.rows[:, :: self.size.side + 1][:, :5].argmax(1)

    def model(self, name):
        return deeppre.load(self.file(f"{name}.h5"))

    def file(self, name):
        path = self.folder / name
        if not path.exists():
            WRITERS[name](self, path)
        return path


inputs_of = cache(Inputs)


def write_hdf5(given, path, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=given.rows, **storage)


def write_mat(given, path):
    from scipy.io import savemat

    savemat(path, {"x": given.rows})


def write_idx(given, path):
    header = struct.pack(">4B2I", 0, 0, 8, 2, *given.rows.shape)
    path.write_bytes(header + (given.rows * 255).astype(np.uint8).tobytes())


def write_libsvm(given, path):
    from sklearn.datasets import dump_svmlight_file

    rows = given.rows[:SLOW_FORMAT_ROWS]
    dump_svmlight_file(rows * (rows > 0.65), given.labels[: len(rows)], str(path))


def write_table(given, path):
    import duckdb
    import pyarrow

    jitter = np.random.default_rng(0).random(given.rows.T.shape) / 255  # or Parquet would store a few hundred values
    rows = duckdb.from_arrow(pyarrow.table({f"x{n}": x for n, x in enumerate((given.rows.T + jitter).round(5))}))
    (rows.write_parquet if path.suffix == ".parquet" else rows.write_csv)(str(path))


def write_images(given, path):
    from PIL import Image

    path.mkdir()
    for n, row in enumerate(given.rows[:SLOW_FORMAT_ROWS]):
        Image.fromarray((row * 255).astype(np.uint8).reshape(given.size.side, -1)).save(path / f"{n:05}.png")


def write_photograph(given, path):
    from patches import photograph
    from PIL import Image

    Image.fromarray(photograph()).save(path)


def write_alignment(given, path):
    """A site for each pixel of a patch's first rows, whose letter follows its brightness."""
    letters = np.array(list("-ACDEFGHIKLMNPQRSTVWY"))[(given.rows[:, : 2 * given.size.side] * 21).astype(int)]
    path.write_text("".join(f">{n}\n{''.join(row)}\n" for n, row in enumerate(letters)))


def write_stack(given, path):
    deeppre.Stack([given.width, given.size.hidden, given.size.hidden // 2], **given.training).fit(given.rows).save(path)


def write_classifier(given, path):
    deeppre.StackClassifier(given.model("stack"), **given.training).fit(given.rows, given.labels).save(path)


WRITERS = {
    "rows.npy": lambda given, path: np.save(path, given.rows),
    "labels.npy": lambda given, path: np.save(path, given.labels),
    "rows.npz": lambda given, path: np.savez(path, x=given.rows),
    "rows.h5": write_hdf5,
    "gzip.h5": lambda given, path: write_hdf5(given, path, compression="gzip", compression_opts=1),
    "rows.mat": write_mat,
    "rows.idx": write_idx,
    "rows.libsvm": write_libsvm,
    "rows.csv": write_table,
    "rows.parquet": write_table,
    "rows.fasta": write_alignment,
    "images": write_images,
    "photo.png": write_photograph,
    "stack.h5": write_stack,
    "rbm.h5": lambda given, path: deeppre.RBM(given.size.hidden, **given.training).fit(given.rows).save(path),
    "classifier.h5": write_classifier,
    "stack.npz": lambda given, path: given.model("stack").export(path, "float32"),
    "rbm.npz": lambda given, path: given.model("rbm").export(path, "float32"),
    "classifier.npz": lambda given, path: given.model("classifier").export(path, "float32"),
    "stack.onnx": lambda given, path: given.model("stack").export(path),
}
