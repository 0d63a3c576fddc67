import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from deeppre.data import as_dataset, open_data
from deeppre.errors import UsageError

TABLE = np.arange(60, dtype=np.float32).reshape(10, 6)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def open_hdf5_files():
    return len(h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE))


@pytest.mark.parametrize(
    ("dtype", "row_dtype"),
    [("?", "u1"), ("u1", "u1"), ("i1", "f4"), ("u2", "f4"), ("f4", "f4"), ("i4", "f8"), ("f8", "f8")],
)
def test_values_read_as_stored_and_rows_in_an_engine_type(stored, dtype, row_dtype):
    array = (TABLE % 7).astype(dtype)
    dataset = stored(array)
    assert dataset.shape == (10, 6) and dataset.labels is None
    assert np.asarray(dataset).dtype == dataset.dtype and dataset.dtype.kind == array.dtype.kind
    np.testing.assert_array_equal(np.asarray(dataset), array)
    for rows, expected in (dataset.read(3, 6), array[3:6]), (dataset.take(np.array([1, 9])), array[[1, 9]]):
        assert rows.flags.c_contiguous
        np.testing.assert_array_equal(rows, expected.astype(row_dtype), strict=True)


def test_lists_and_frames():
    assert np.asarray(as_dataset([[1, 2], [3, 4]])).tolist() == [[1, 2], [3, 4]]
    assert as_dataset(pd.DataFrame(TABLE)).dtype == np.float32
    mixed = pd.DataFrame({"a": [True, False], "b": [0.5, 2], "c": pd.array([3, None], "Int64")})
    np.testing.assert_array_equal(np.asarray(as_dataset(mixed)), [[1, 0.5, 3], [0, 2, 3]])


def test_a_sparse_matrix_is_not_made_dense():
    dataset = as_dataset(scipy.sparse.eye(10**6, format="csr"))  # Dense, it would take 8 TB.
    assert dataset.read(999_998, 10**6).argmax(1).tolist() == [999_998, 999_999]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([1, 2, 3], "Reshape your data"),
        (None, "Reshape your data"),
        (np.empty((0, 3)), "0 sample"),
        (np.empty((3, 0)), "0 feature"),
        ([[1, 2], [3]], "equal length"),
        ([["a", "b"]], "not numbers"),
        ([[1j]], "Complex"),
        ([[{}, 1]], "not a table of numbers"),
        (np.ma.masked_equal(TABLE, 3), "masked"),
        (pd.DataFrame({"size": [1, 2, "Ely"]}), "row 2, column 'size': 'Ely'"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), "Column 'day'"),
    ],
)
def test_unusable_arrays_are_refused(X, message):
    with pytest.raises(UsageError, match=message):
        as_dataset(X)


@pytest.mark.parametrize("samples", ["first", "last"])
@pytest.mark.parametrize("kind", ["npy", "hdf5"])
def test_images_are_flattened_whatever_the_file_is_called(tmp_path, kind, samples):
    images = TABLE.reshape(10, 2, 3)
    saved = images if samples == "first" else np.moveaxis(images, 0, -1).copy()
    path = tmp_path / "images.dat"
    if kind == "hdf5":
        write_hdf5(path, images=saved)
    else:
        with path.open("wb") as file:
            np.save(file, saved)
    with open_data(path, samples=samples) as dataset:
        assert dataset.sample_shape == (2, 3)
        np.testing.assert_array_equal(np.asarray(dataset), TABLE)
        np.testing.assert_array_equal(dataset.read(4, 7), TABLE[4:7])


def test_hdf5_written_by_matlab_is_not_transposed(tmp_path):
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", data=[[1, 4], [2, 5], [3, 6]]).attrs["MATLAB_class"] = "double"
    with open_data(tmp_path / "x.mat") as dataset:
        assert np.asarray(dataset).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_the_one_table_is_found_among_vectors(tmp_path):
    arrays = {"a/b/x": TABLE, "y": np.arange(10)[:, None], "names": list("abcdefghij"), "note": "text"}
    path = write_hdf5(tmp_path / "data.h5", **arrays)
    for label, expected in ("y", list(range(10))), ("names", list("abcdefghij")):
        with open_data(path, label=label) as dataset:
            assert dataset.name.endswith("/a/b/x")
            assert dataset.labels.tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"test/x \(4, 6\).*train/x \(10, 6\).*--key"),
        ({"key": "train"}, r"no array named 'train'.*train/x \(10, 6\)"),
        ({"key": "y"}, "2-D"),
        ({"key": "train/x", "label": "y"}, r"shape \(4,\).*10 samples"),
        ({"key": "train/x", "samples": "middle"}, "'first', 'last' or 'tokens'"),
    ],
)
def test_a_wrong_choice_of_array_is_explained_and_the_file_closed(tmp_path, options, message):
    path = write_hdf5(tmp_path / "data.h5", **{"train/x": TABLE, "test/x": TABLE[:4], "y": np.arange(4)})
    before = open_hdf5_files()
    with pytest.raises(UsageError, match=message):
        open_data(path, **options)
    assert open_hdf5_files() == before


def test_unusable_files_are_refused_by_name(tmp_path):
    np.save(tmp_path / "good.npy", TABLE)
    np.save(tmp_path / "vector.npy", TABLE[0])
    np.save(tmp_path / "pickle.npy", TABLE.astype(object))
    write_hdf5(tmp_path / "good.h5", x=TABLE)
    write_hdf5(tmp_path / "vector.h5", x=TABLE[0])
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty").touch()
    (tmp_path / "unknown.h5").write_bytes(bytes(range(99)))
    (tmp_path / "header.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:30])
    for suffix in "npy", "h5":
        (tmp_path / f"short.{suffix}").write_bytes((tmp_path / f"good.{suffix}").read_bytes()[:-8])
    causes = {
        "missing": "does not exist",
        "folder": "is a folder",
        "empty": "is empty",
        "unknown.h5": "is not a .npy",
        "header.npy": "truncated",
        "short.npy": "truncated",
        "short.h5": "truncated",
        "pickle.npy": "Python objects",
        "vector.npy": "2-D",
        "vector.h5": "no array of numbers",
    }
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=f"{name} .*{cause}"):
            open_data(tmp_path / name)


def test_only_what_was_opened_is_closed(tmp_path):
    path = write_hdf5(tmp_path / "data.h5", x=TABLE)
    before = open_hdf5_files()
    with as_dataset(path) as mine:
        as_dataset(mine).close()
        assert open_hdf5_files() == before + 1
    assert open_hdf5_files() == before
    with h5py.File(path) as file:
        array = file["x"]
        as_dataset(array).close()
        assert array[0, 1] == 1
    with pytest.raises(UsageError, match="closed"):
        as_dataset(array)


@pytest.mark.parametrize("text", ['1\n""\n2\n', "1\n\n2\n", "digit\n1.0\nNA\n2.0\n\n", "label\r\n1\r\n\r\n2\r\n"])
def test_a_file_of_labels_may_have_gaps_and_a_header(tmp_path, text):
    np.save(tmp_path / "x.npy", np.eye(3))
    (tmp_path / "y.csv").write_bytes(text.encode())
    assert open_data(tmp_path / "x.npy", label=tmp_path / "y.csv").labels.tolist() == [1, None, 2]
    (tmp_path / "y.csv").write_text("a,1\nb,2\nc,1\n")
    with pytest.raises(UsageError, match="several columns"):
        open_data(tmp_path / "x.npy", label=tmp_path / "y.csv")
