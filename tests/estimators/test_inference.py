import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from engine_jobs import make_rows
from scipy import sparse
from scipy.special import expit

from deeppre import RBM, SparseAutoencoder, Stack, UsageError
from deeppre.engines import engine_class

X = make_rows(700, 21)
QUICK = {"n_iter": 3, "random_state": 0}


def by_hand(stack, rows):
    for layer in stack.layers_:
        rows = expit(rows.astype(float) @ layer.components_.T + layer.intercept_hidden_)
    return rows


@pytest.fixture
def stack():
    return Stack([SparseAutoencoder(12), RBM(7)], **QUICK).fit(X)


def test_both_directions_follow_the_plain_weights(stack):
    codes, (bottom, top) = stack.transform(X), stack.layers_
    np.testing.assert_allclose(codes, by_hand(stack, X), atol=1e-5)
    rebuilt = expit(
        expit(codes @ top.components_ + top.intercept_visible_) @ bottom.decoder_ + bottom.intercept_visible_
    )
    np.testing.assert_allclose(stack.inverse_transform(codes), rebuilt, atol=1e-5)
    assert stack.score(X) == pytest.approx(1 - ((rebuilt - X) ** 2).mean() / X.var(0).mean(), abs=1e-4)


def test_a_rows_code_does_not_depend_on_its_neighbours_or_on_other_threads(stack):
    codes, counts = stack.transform(X), [1, 5, 17, 300, 700] * 4
    with ThreadPoolExecutor(4) as pool:
        for count, found in zip(counts, pool.map(lambda n: stack.transform(X[-n:]), counts), strict=True):
            np.testing.assert_array_equal(found, codes[-count:])


@pytest.mark.parametrize(("offset", "dtype"), [(100, np.float32), (1e4, np.float32), (1e12, np.float64)])
def test_an_offset_costs_no_accuracy(offset, dtype):
    moved = (offset + 5 * X.astype(float)).astype(dtype)
    unit = (moved.astype(float) - moved.min(0)) / np.ptp(moved.astype(float), axis=0)
    model, plain = (Stack([21, 8], decoder="sigmoid", precision="float32", **QUICK).fit(rows) for rows in (moved, unit))
    codes = model.transform(moved)
    np.testing.assert_allclose(codes, plain.transform(unit), atol=2e-4)
    rebuilt = (model.inverse_transform(codes) - moved.min(0).astype(float)) / np.ptp(moved, axis=0)
    np.testing.assert_allclose(rebuilt, plain.inverse_transform(codes), atol=2e-4)


def test_every_kind_of_input_gives_the_same_model(tmp_path):
    pixels = (X * 255).astype(np.uint8)
    with h5py.File(tmp_path / "pixels.h5", "w") as file:
        file["x"] = pixels
    expected = RBM(4, **QUICK).fit_transform(pixels)
    for data in (tmp_path / "pixels.h5", sparse.csr_matrix(pixels), np.asfortranarray(pixels)):
        np.testing.assert_array_equal(RBM(4, **QUICK).fit_transform(data), expected)


@pytest.mark.parametrize("n_rows", [3, 60_000])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_a_bad_value_is_refused_by_row_and_column(stack, n_rows, value):
    rows = np.zeros((n_rows, 21))
    rows[-1, 4] = value
    with pytest.raises(UsageError, match=f"row {n_rows - 1}, column 4"):
        stack.transform(rows)


def test_wrong_widths_are_refused(stack):
    with pytest.raises(UsageError, match=r"20 features.*expecting 21"):
        stack.transform(X[:, :20])
    with pytest.raises(UsageError, match="codes have 7"):
        stack.inverse_transform(X)


def test_weights_change_only_by_assignment_and_take_effect(stack):
    before, layer = stack.transform(X), stack.layers_[0]
    with pytest.raises(ValueError, match="read-only"):
        layer.components_[0] = 0
    with pytest.raises(UsageError, match=r"shape \(12, 21\)"):
        layer.components_ = layer.components_.T
    bias = layer.intercept_hidden_
    layer.components_ = -layer.components_
    np.testing.assert_array_equal(layer.intercept_hidden_, bias)
    np.testing.assert_allclose(stack.transform(X), by_hand(stack, X), atol=1e-5)
    assert np.abs(stack.transform(X) - before).max() > 0.01


def test_a_model_from_an_engine_that_is_missing_still_encodes(stack, monkeypatch):
    def missing():
        raise UsageError("not here")

    codes = stack.transform(X)
    monkeypatch.setattr(engine_class("mkl"), "precisions", missing)
    np.testing.assert_array_equal(stack.set_params(engine="mkl").transform(X), codes)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_trains_and_encodes_alike():
    model = RBM(6, n_jobs=2, precision="float32", random_state=0).partial_fit(X)
    model.transform(X)
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    child = fork.Process(
        target=lambda: results.put((model.transform(X), model.partial_fit(X).transform(X))), daemon=True
    )
    child.start()
    before, after = results.get(timeout=60)
    child.join()
    np.testing.assert_array_equal(before, model.transform(X))
    np.testing.assert_array_equal(after, model.partial_fit(X).transform(X))
