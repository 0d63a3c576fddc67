"""However the data is stored, the model is the same."""

import h5py
import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner

import deeppre
from deeppre.cli import main
from deeppre.data import Loader, open_data, order
from deeppre.errors import UsageError


def fit(X, **options):
    options = {"n_iter": 5, "engine": "reference", "precision": "float64", "random_state": 0} | options
    model = deeppre.SparseAutoencoder(3, **options).fit(X)
    assert (model.engine_, model.precision_) == ("reference", "float64")
    return model


def write_hdf5(path, array, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=array, **layout)
    return path


def test_bytes_train_like_their_fractions_and_the_scale_is_saved(tmp_path):
    X = np.array([[0, 255], [255, 0], [128, 64]], np.uint8)
    expected = fit(X / 255).transform(X / 255)
    for source in X, write_hdf5(tmp_path / "x.h5", X):
        fit(source).save(tmp_path / "model.h5")
        np.testing.assert_allclose(deeppre.load(tmp_path / "model.h5").transform(X), expected, rtol=1e-9)


def test_bad_values_are_named(tmp_path, small_pieces):
    late = np.zeros((103, 4))
    late[102, 3] = np.nan
    for X, options, message in [
        ([[0, 1], [np.nan, 0]], {}, "NaN at row 1, column 0"),
        (write_hdf5(tmp_path / "x.h5", late, chunks=(10, 4)), {}, "NaN at row 102, column 3"),
        ([[-3, 1000], [2, 5]], {"scaling": "none"}, r"-3\.0 at row 0, column 0"),
    ]:
        with pytest.raises(UsageError, match=message):
            fit(X, **options)
    fit([[0, 1 + 1e-7], [1, 0]], scaling="none")


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_sparse_matrix_trains_like_a_dense_one(verbose):
    sparse = fit(scipy.sparse.csr_matrix(np.eye(6)), verbose=verbose)
    np.testing.assert_array_equal(sparse.components_, fit(np.eye(6)).components_)


def test_the_command_says_how_it_read_a_matlab_file(tmp_path):
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", data=[[1.0, 4], [2, 5], [3, 6]]).attrs["MATLAB_class"] = "double"
    options = ["--layers", "3,2", "--steps", "1", "--engine", "reference", "--out", str(tmp_path / "model.h5")]
    assert "2 samples x 3 features" in CliRunner().invoke(main, ["pretrain", str(tmp_path / "x.mat"), *options]).output


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}, {"chunks": (1, 4)}])
def test_batches_of_a_sorted_file_are_mixed(tmp_path, small_pieces, layout):
    path = write_hdf5(tmp_path / "x.h5", np.arange(103.0)[:, None].repeat(4, 1), **layout)
    with open_data(path) as dataset, Loader(dataset, 10, True, 0) as loader:
        rows = np.concatenate([chunk.rows[chunk.order, 0] for chunk in loader.chunks(0, 1)])
    assert sorted(rows) == list(range(103))
    assert min(len(set(batch // 26)) for batch in rows[:100].reshape(10, 10)) > 1


def test_a_file_sorted_by_class_trains_within_a_hundredth_of_a_shuffled_one(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "BLOCK_VALUES", 16 * 8)  # ten windows, with as many blocks each as in a large file
    random = np.random.default_rng(0)
    X = (random.uniform(0.2, 0.8, (10, 16)).repeat(2000, 0) + random.normal(0, 0.1, (20_000, 16))).clip(0, 1)

    def error(rows, **options):
        model = fit(write_hdf5(tmp_path / "x.h5", rows), n_iter=10, batch_size=50, **options)
        return np.mean((model.inverse_transform(model.transform(X)) - X) ** 2)

    shuffled = error(random.permutation(X))
    assert error(X) < 1.01 * shuffled
    assert error(X, shuffle=False) > 1.1 * shuffled
