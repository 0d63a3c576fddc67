"""Faults that users of similar tools have met, each reduced to a small input.

The rest are tested where their subject is:

| fault | test |
|---|---|
| bytes that are not scaled, NaN, sparse input, MATLAB's axes, a sorted file | data/test_training_on_files.py |
| a row that is read differently among other rows or files | data/test_schema.py |
| a file that is taken for another format; too many open files | data/test_exchange_formats.py |
| an interrupt or a read error in the loader's thread | data/test_loader.py |
| whitening with an eigenvalue of zero | data/test_patches.py |
| other units, wild values, unseen categories, blank labels, a rate typed out | estimators/test_defaults.py |
| noise for filters; chains that collapse | estimators/test_edge_filters.py, estimators/test_persistent_chains.py |
| saturated units; sparsity judged on a part of the batch | engines/test_engines.py, models/test_maths.py |
| equal draws from `gibbs`; a free energy that overflows | estimators/test_rbm.py |
| more threads than a container's CPU quota | data/test_cpus.py |
| a second OpenMP runtime | engines/test_mkl.py |
| a forked child; waiting threads on a crowded core | test_neighbours.py, engines/native/test_threads.py |
"""

import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest

import deeppre
from deeppre import RBM, DivergenceError, SparseAutoencoder

pytestmark = pytest.mark.filterwarnings("ignore::deeppre.errors.HealthWarning")
RANDOM = np.random.default_rng(0)
BITS = RANDOM.random((1000, 16)) < 0.3
NORMAL = RANDOM.normal(size=(64, 8))
PLAIN = {"batch_size": 10, "optimizer": "sgd", "learning_rate": 0.1, "precision": "float32", "random_state": 0}


@pytest.mark.parametrize("n_rows", [13, 11, 3])
def test_every_row_is_used_once_an_epoch(n_rows):
    """Every row is rebuilt as zeros, so each use of row i adds the rate over its batch's size to bias i alone."""
    model = RBM(2, centered=False, **PLAIN).partial_fit(np.eye(n_rows))
    model.components_, model.intercept_visible_ = np.zeros((2, n_rows)), np.full(n_rows, -30.0)
    moved, short = model.partial_fit(np.eye(n_rows)).intercept_visible_ + 30, n_rows % 10
    np.testing.assert_allclose(np.sort(moved), [0.1 / 10] * (n_rows - short) + [0.1 / short] * short, atol=1e-4)
    assert RBM(2, n_iter=2, **PLAIN).fit(np.eye(n_rows)).n_steps_ == 2 * -(-n_rows // 10)


@pytest.mark.parametrize("n_rows", [13, 11, 3])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_short_batch_is_averaged_over_its_own_rows_and_chains_over_theirs(n_rows, persistent):
    """With no weights and these biases every row and every chain is rebuilt as 0 and 1, and the data is 1 and 0."""
    rows = np.tile([1.0, 0.0], (n_rows, 1))
    model = RBM(2, persistent=persistent, centered=False, **PLAIN).partial_fit(np.eye(2)[np.arange(10) % 2])
    model.components_, model.intercept_visible_ = np.zeros((2, 2)), [-30, 30]
    moved = model.partial_fit(rows).intercept_visible_ - [-30, 30]
    np.testing.assert_allclose(moved, np.array([0.1, -0.1]) * -(-n_rows // 10), atol=1e-4)


def test_partial_fit_splits_its_rows_into_batches():
    part, whole = RBM(4, shuffle=False, **PLAIN).partial_fit(BITS), RBM(4, shuffle=False, n_iter=1, **PLAIN).fit(BITS)
    assert part.n_steps_ == 100
    np.testing.assert_array_equal(part.components_, whole.components_)


@pytest.mark.parametrize("length", [{}, {"n_iter": 1}, {"n_iter": 2, "precision": "auto"}])
def test_gaussian_units_at_a_rate_of_ten_stop_and_leave_no_model(length):
    model = RBM(4, visible="gaussian", **PLAIN | {"learning_rate": 10} | length)
    with pytest.raises(DivergenceError, match=r"Layer 1 diverged by step \d+.*Lower the learning rate \(now 10\)"):
        model.fit(NORMAL)
    assert not hasattr(model, "components_")


def test_a_second_fit_with_one_seed_repeats_the_first_and_changes_no_parameter():
    model = RBM(4, n_iter=1, **PLAIN)
    parameters, first = model.get_params(), model.fit(BITS).components_
    model.gibbs(BITS)
    np.testing.assert_array_equal(model.fit(BITS).components_, first)
    assert model.get_params() == parameters


def test_the_scaling_goes_wherever_the_model_does(tmp_path):
    X = 100 + 5 * NORMAL.reshape(-1, 4)[:32]
    model = SparseAutoencoder(3, n_iter=5, checkpoint=tmp_path / "c", resume=True, **PLAIN)
    codes = model.fit_transform(X)
    model.fit(X).save(tmp_path / "m.h5")  # now from the checkpoint
    for same in model.transform(X), deeppre.load(tmp_path / "m.h5").transform(X):
        np.testing.assert_array_equal(same, codes)
    np.testing.assert_allclose(model.transform(X[7:8]), codes[7:8], atol=1e-6)


def test_a_model_that_was_fitted_on_an_open_file_goes_to_a_new_process(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        model = RBM(4, n_iter=1, **PLAIN).fit(file.create_dataset("x", data=NORMAL))
        codes, state = model.transform(file["x"]), pickle.dumps((model, NORMAL))
    assert b"h5py" not in state and b"ctypes" not in state
    script = "import pickle, sys; m, X = pickle.load(sys.stdin.buffer); pickle.dump(m.transform(X), sys.stdout.buffer)"
    result = subprocess.run([sys.executable, "-c", script], input=state, capture_output=True, check=True)
    np.testing.assert_array_equal(pickle.loads(result.stdout), codes)
