"""Reading a large file from end to end, against its library alone.

python benchmarks/formats.py [--megabytes 128] [--rounds 3] [--only npy h5ad] [--folder DIR]

Both sides end with every row as a dense array: deeppre a block at a time, and the library whole, or in blocks of the
same size where it is sparse. Text formats and images get a fraction of the size, since they are slow to write.
"""

import argparse
import gzip
import statistics
import tempfile
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import safetensors.numpy
import scipy.io
import scipy.sparse
import tifffile
from harness import median_ratio, print_table, seconds
from PIL import Image
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import deeppre
from deeppre.data import blocks
from deeppre.data.loader import PIECE_VALUES

WIDTH = 1024
CSR_PARTS = "data", "indices", "indptr"


def ours(path):
    with deeppre.open_data(path) as dataset:
        for _ in blocks(dataset):
            pass


def densify(matrix):
    step = PIECE_VALUES // WIDTH
    for start in range(0, matrix.shape[0], step):
        matrix[start : start + step].toarray()


def sparse(rows):
    return scipy.sparse.csr_matrix(rows * (rows > 0.9))


def write_hdf5(path, rows, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=rows, **storage)


def read_hdf5(path):
    with h5py.File(path) as file:
        file["x"][...]


def write_cells(path, rows, **storage):
    matrix = sparse(rows)
    with h5py.File(path, "w") as file:
        for part in CSR_PARTS:
            file.create_dataset(f"X/{part}", data=getattr(matrix, part), chunks=True, **storage)
        file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": rows.shape})


def read_cells(path):
    with h5py.File(path) as file:
        densify(scipy.sparse.csr_matrix(tuple(file["X"][part][...] for part in CSR_PARTS)))


def write_idx(path, rows):
    header = bytes([0, 0, 8, 2]) + np.array(rows.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + (255 * rows).astype(np.uint8).tobytes(), 1))


def in_folder(write, suffix, parts):
    def write_all(path, rows):
        path.mkdir()
        for number, part in enumerate(parts(rows)):
            write(path / f"{number}{suffix}", part)

    return write_all


def read_folder(read):
    return lambda path: [read(each) for each in path.iterdir()]


def write_image(path, pixels):
    Image.fromarray((255 * pixels).astype(np.uint8)).save(path)


def read_image(path):
    with Image.open(path) as image:
        return np.asarray(image)


# Each name is also the file's ending.
FORMATS = {
    "npy": (np.save, np.load),
    "npz": (np.savez, lambda path: np.load(path)["arr_0"]),
    "compressed.npz": (lambda path, rows: np.savez_compressed(path, rows[::2]), lambda path: np.load(path)["arr_0"]),
    "h5": (write_hdf5, read_hdf5),
    "gzip.h5": (lambda path, rows: write_hdf5(path, rows[::2], chunks=(64, WIDTH), compression=1), read_hdf5),
    "mat": (
        lambda path, rows: scipy.io.savemat(path, {"x": rows}),
        lambda path: np.ascontiguousarray(scipy.io.loadmat(path)["x"]),
    ),
    "idx.gz": (write_idx, lambda path: gzip.decompress(path.read_bytes())),
    "safetensors": (lambda path, rows: safetensors.numpy.save_file({"x": rows}, path), safetensors.numpy.load_file),
    "bfloat16.safetensors": (
        lambda path, rows: safetensors.numpy.save_file({"x": rows.astype(ml_dtypes.bfloat16)}, path),
        lambda path: safetensors.numpy.load_file(path)["x"].astype(np.float32),
    ),
    "h5ad": (write_cells, read_cells),
    "gzip.h5ad": (lambda path, rows: write_cells(path, rows, compression=1), read_cells),
    "mtx": (
        lambda path, rows: scipy.io.mmwrite(path, sparse(rows)),
        lambda path: densify(scipy.io.mmread(path).tocsr()),
    ),
    "svm": (
        lambda path, rows: dump_svmlight_file(sparse(rows[::4]), np.zeros(len(rows[::4])), str(path)),
        lambda path: densify(load_svmlight_file(path)[0]),
    ),
    "shards": (in_folder(np.save, ".npy", lambda rows: np.array_split(rows, 128)), read_folder(np.load)),
    "small.jpg": (in_folder(write_image, ".jpg", lambda rows: rows[::8].reshape(-1, 32, 32)), read_folder(read_image)),
    "large.png": (
        in_folder(write_image, ".png", lambda rows: rows[::2].reshape(-1, 512, 512)),
        read_folder(read_image),
    ),
    "deflated.tif": (
        lambda path, rows: tifffile.imwrite(path, (rows * 4095).astype("u2").reshape(-1, 512, 512), compression="zlib"),
        tifffile.imread,
    ),
}


def compare(path, read, rounds):
    """They take turns, after one that is not timed."""
    turns = [(seconds(lambda: ours(path)), seconds(lambda: read(path))) for _ in range(rounds + 1)]
    own, library = zip(*turns[1:], strict=True)
    return f"{statistics.median(own):.3f}", f"{statistics.median(library):.3f}", f"{median_ratio(own, library):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=128, help="the values as float32, in multiples of 2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--folder", help="where the files go; by default TMPDIR")
    arguments = parser.parse_args()
    rows, results = np.random.default_rng(0).random((256 * arguments.megabytes, WIDTH), np.float32), []
    for name in arguments.only:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            (write, read), path = FORMATS[name], Path(folder) / f"data.{name}"
            write(path, rows)
            results.append([name, *compare(path, read, arguments.rounds)])
    print_table(["file", "deeppre s", "library s", "ratio"], results)


if __name__ == "__main__":
    main()
