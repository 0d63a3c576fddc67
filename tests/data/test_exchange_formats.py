"""Single-cell files, safetensors, Matrix Market, shards, and the formats that are refused by name."""

import bz2
import gzip
import pickle
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image
from single_cell_files import names, write_10x_folder, write_10x_hdf5, write_anndata

import deeppre
from deeppre import UsageError, open_data
from deeppre.data import as_dataset, blocks, labelled

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(0.3, (20, 50)).astype(np.float32)


def check(path, expected, **options):
    with open_data(path, **options) as dataset:
        np.testing.assert_array_equal(dataset, expected.reshape(len(expected), -1))
        np.testing.assert_array_equal(dataset.read(1, 2)[0], expected[1].ravel())
        return dataset


def identifiers(dataset):
    return pyarrow.Table.from_batches(dataset.identifiers()).to_pydict()


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize("layout", ["csr", "csc", "dense"])
@pytest.mark.parametrize("genes", [50, 20])
def test_anndata_gives_x_with_the_cells_names_and_labels(tmp_path, layout, storage, genes):
    write_anndata(path := tmp_path / "x.h5ad", COUNTS[:, :genes], layout, counts=2 * COUNTS[:, :genes], **storage)
    check(path, COUNTS[:, :genes])
    check(path, 2 * COUNTS[:, :genes], key="layers/counts")
    check(path, np.ones((20, 2)), key="obsm/X_umap")
    with open_data([path, path], label="kind") as dataset:
        assert dataset.labels[:4].tolist() == ["", "B", "T", ""]
        assert identifiers(dataset) == {"cell": names("cell", 20) * 2}
        assert identifiers(labelled(dataset, "T")) == {"cell": names("cell", 20)[2::3] * 2}


def test_anndata_without_x_does_not_give_its_umap(tmp_path):
    write_anndata(path := tmp_path / "x.h5ad", COUNTS)
    with h5py.File(path, "r+") as file:
        del file["X"]
    with pytest.raises(UsageError, match=r"no array named 'X'.*--key"):
        open_data(path)


@pytest.mark.parametrize("write", [write_10x_hdf5, write_10x_folder])
@pytest.mark.parametrize("genes", [50, 20])
def test_10x_files_give_cells_by_genes(tmp_path, write, genes):
    write(tmp_path / "run", COUNTS[:, :genes])
    check(tmp_path / "run", COUNTS[:, :genes])
    with open_data(tmp_path / "run") as dataset:
        assert identifiers(dataset) == {"cell": names("cell", 20)}


@pytest.mark.parametrize("storage", [{}, {"compression": "lzf"}])
def test_sparse_rows_stream(tmp_path, storage):
    write_anndata(tmp_path / "x.h5ad", np.ones((8000, 1000), np.float32), **storage)
    tracemalloc.start()
    with open_data(tmp_path / "x.h5ad") as dataset:
        total = sum(rows.sum() for _, rows in blocks(dataset, memory=2**20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 8_000_000 and peak < 64e6 / 4


def test_a_stored_index_outside_the_matrix_is_refused(tmp_path):
    write_anndata(path := tmp_path / "x.h5ad", COUNTS)
    with h5py.File(path, "r+") as file:
        file["X/indices"][5] = 10**6
    with pytest.raises(UsageError, match=r"x\.h5ad.*damaged"):
        check(path, COUNTS)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_matrix])
def test_matrix_market(tmp_path, pack, layout):
    scipy.io.mmwrite(tmp_path / "x.mtx", layout(COUNTS), comment="counts")
    text = (tmp_path / "x.mtx").read_bytes()
    (path := tmp_path / "packed").write_bytes(pack(text))
    check(path, COUNTS)
    check(path, COUNTS.T, samples="last")
    path.write_bytes(pack(text[: len(text) // 2]))
    with pytest.raises(UsageError, match="truncated"):
        open_data(path)


@pytest.mark.parametrize("value", ["1,5", "1.5D+02"])
def test_a_matrix_market_value_is_not_cut_short(tmp_path, value):
    (tmp_path / "x.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n% 2d, 3d\n2 2 1\n1 1 {value}\n")
    with pytest.raises(UsageError, match="decimal point"):
        open_data(tmp_path / "x.mtx")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, bool, ml_dtypes.bfloat16])
def test_safetensors(tmp_path, dtype):
    rows, path = COUNTS.astype(dtype), tmp_path / "x.safetensors"
    safetensors.numpy.save_file({"x": rows, "y": np.arange(20)}, path)
    assert check(path, rows.astype(float), label="y").labels.tolist() == list(range(20))
    safetensors.numpy.save_file({"a": rows, "b": rows[:5]}, path)
    check(path, rows[:5].T.astype(float), key="b", samples="last")
    with pytest.raises(UsageError, match="--key"):
        open_data(path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(UsageError, match="truncated"):
        open_data(path, key="a")


def test_bfloat16_trains_as_its_float32_does(tmp_path):
    rows = RANDOM.normal(size=(200, 8)).astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", rows)
    model = deeppre.SparseAutoencoder(4, n_iter=2, engine="reference", random_state=0)
    expected = model.fit_transform(rows.astype(np.float32))
    for source in rows, tmp_path / "x.npy":
        np.testing.assert_allclose(model.fit_transform(source), expected, atol=1e-6)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in torch.float32, torch.bfloat16:
        np.testing.assert_array_equal(as_dataset(torch.tensor(COUNTS, dtype=dtype, requires_grad=True)), COUNTS)


def test_a_matlab_object_does_not_hide_the_array_beside_it(tmp_path):
    def element(kind, content):
        return np.array([kind, len(content)], "u4").tobytes() + content + bytes(-len(content) % 8)

    scipy.io.savemat(path := tmp_path / "x.mat", {"ids": np.arange(6, dtype="u4")[:, None]})
    header, ids = path.read_bytes()[:128], path.read_bytes()[128:]
    flags = element(6, np.array([17, 0], "u4").tobytes())  # the class of opaque objects
    thing = element(14, flags + element(1, b"when") + element(1, b"MCOS") + element(1, b"datetime") + ids)
    scipy.io.savemat(path, {"X": COUNTS})
    path.write_bytes(header + thing + path.read_bytes()[128:])
    check(path, scipy.io.loadmat(path)["X"])
    path.write_bytes(header + thing)
    with pytest.raises(UsageError, match="MATLAB object"):
        open_data(path)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "u2", "u4"])
@pytest.mark.parametrize("storage", [{}, {"compression": "zlib", "byteorder": ">"}, {"compression": "lzw"}])
def test_tiffs_have_tifffiles_values(tmp_path, dtype, storage):
    pixels = RANDOM.integers(-(2**31), 2**31, (2, 9, 7)) if dtype[0] != "f" else RANDOM.normal(size=(2, 9, 7))
    for number, image in enumerate(pixels.astype(dtype)):
        tifffile.imwrite(tmp_path / f"{number}.tif", image, **storage)
    check(tmp_path, pixels.astype(dtype))


def test_a_deep_tiff_in_which_zero_is_white_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", np.ones((2, 9, 7), "u2"), photometric="miniswhite")
    with pytest.raises(UsageError, match=r"MINISWHITE.*numpy\.save"):
        open_data(tmp_path / "x.tif")


@pytest.mark.parametrize("relative", [True, False])
def test_a_virtual_dataset_needs_all_its_sources(tmp_path, relative):
    layout = h5py.VirtualLayout(COUNTS.shape, "f4")
    for number in range(4):
        with h5py.File(source := tmp_path / f"{number}.h5", "w") as file:
            file["x"] = COUNTS[5 * number : 5 * number + 5]
        layout[5 * number : 5 * number + 5] = h5py.VirtualSource(source.name if relative else source, "x", (5, 50))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert not check(tmp_path / "all.h5", COUNTS).notes
    (tmp_path / "2.h5").unlink()
    with h5py.File(tmp_path / "all.h5") as file:
        for given in tmp_path / "all.h5", file["x"]:
            with pytest.raises(UsageError, match=r"source .*2\.h5"):
                deeppre.RBM(2).fit(given)


def write_zip(*members):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for member in members:
                archive.writestr(member, "1,2\n3,4\n")

    return write


def write_tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(__file__, "x.csv")


def write_zarr(path):
    path.mkdir()
    (path / ".zarray").write_text("{}")


def write_with_unknown_filter(path):
    with h5py.File(path, "w") as file:
        array = file.create_dataset("x", (4, 4), "f4", chunks=(4, 4), compression=500, allow_unknown_filter=True)
        array.id.write_direct_chunk((0, 0), b"packed")


FOREIGN = {
    "Excel.*CSV": write_zip("[Content_Types].xml", "xl/workbook.xml"),
    "PyTorch.*safetensors": write_zip("x/data.pkl", "x/data/0"),
    "zip.*Unpack": write_zip("x.csv"),
    "tar.*Unpack": write_tar,
    "bzip2": lambda path: path.write_bytes(bz2.compress(b"1 1:2\n")),
    "pickle.*numpy.save": lambda path: path.write_bytes(gzip.compress(pickle.dumps(COUNTS))),
    "is a pickle": lambda path: path.write_bytes(pickle.dumps([[1, 2], [3, 4]], protocol=0)),
    "Feather.*to_parquet": lambda path: pd.DataFrame(COUNTS).rename(columns=str).to_feather(path),
    "JSON": lambda path: pd.DataFrame(COUNTS).to_json(path, orient="records", lines=True),
    "is JSON": lambda path: pd.DataFrame(COUNTS).to_json(path, orient="values"),
    "UTF-16": lambda path: path.write_text("1 1:0.5 2:3\n-1 1:2 2:4\n", "utf-16"),
    "gzipped safetensors.*gunzip": lambda path: path.write_bytes(gzip.compress(safetensors.numpy.save({"x": COUNTS}))),
    "Zarr": write_zarr,
    "filter 500.*hdf5plugin": write_with_unknown_filter,
}


@pytest.mark.parametrize("message", FOREIGN)
def test_another_format_is_named_with_the_way_to_convert_it(tmp_path, message):
    FOREIGN[message](tmp_path / "data")
    with pytest.raises(UsageError) as refusal:
        open_data(tmp_path / "data")
    refusal.match(f"/data.* ?{message}")


def test_a_folder_of_shards_is_read_in_natural_order(tmp_path):
    for number, row in enumerate(COUNTS):
        np.save(tmp_path / f"part-{number}.npy", row[None])
    (tmp_path / "index.json").write_text("{}")
    check(tmp_path, COUNTS)
    Image.new("L", (9, 9)).save(tmp_path / "plot.png")
    with pytest.raises(UsageError, match=r"several kinds \(images, npy\)"):
        open_data(tmp_path)


SHARDS = {
    "npy": (1500, np.save),
    "npz": (150, np.savez_compressed),
    "h5ad": (150, write_anndata),
    "parquet": (150, lambda path, rows: pd.DataFrame(rows, columns=list("abc")).to_parquet(path)),
}


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
@pytest.mark.parametrize("kind", SHARDS)
def test_more_shards_train_than_files_can_be_open(tmp_path, kind):
    count, write = SHARDS[kind]
    for number in range(count):
        write(tmp_path / f"{number}.{kind}", np.arange(6.0 * number, 6 * number + 6).reshape(2, 3))
    script = f"""
import resource, sys, numpy as np, deeppre
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
model, rows = deeppre.RBM(2, n_iter=1, engine="reference", random_state=0), np.arange(6.0 * {count}).reshape(-1, 3)
np.testing.assert_allclose(model.fit(sys.argv[1]).components_, model.fit(rows).components_, atol=1e-6)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_shard_that_is_replaced_meanwhile_is_noticed(tmp_path):
    for number in range(150):
        np.save(tmp_path / f"{number}.npy", COUNTS)
    with open_data(tmp_path) as dataset:
        np.save(tmp_path / "7.npy", COUNTS + 1)
        with pytest.raises(UsageError, match=r"7\.npy changed"):
            np.asarray(dataset)


@pytest.mark.parametrize(
    ("text", "labels"), [("8\n10\n", [8, 10]), ("8\n008\n", ["8", "008"]), ("1.1\n1.10", ["1.1", "1.10"])]
)
def test_labels_in_a_text_file_stay_apart(tmp_path, text, labels):
    np.save(tmp_path / "x.npy", COUNTS[:2])
    (tmp_path / "labels").write_text(text)
    assert check(tmp_path / "x.npy", COUNTS[:2], label=tmp_path / "labels").labels.tolist() == labels


def test_images_are_identified_by_their_files(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.png", "b.png")]
    for path in paths:
        Image.fromarray(COUNTS.astype(np.uint8)).save(path)
    assert identifiers(open_data(tmp_path)) == {"image": paths}
