import numpy as np
import pytest
from engine_jobs import make_rows

from deeppre import RBM, DivergenceError, SparseAutoencoder, UsageError
from deeppre.data import order
from deeppre.training import minibatch

X = make_rows(103, 13)
KINDS = [SparseAutoencoder, RBM]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"n_iter": 3, "batch_size": 10}, 33),
        ({"n_iter": 3, "batch_size": 1000}, 3),
        ({"n_iter": 3, "batch_size": 10, "max_steps": 14}, 14),
        ({"batch_size": 1, "max_steps": 250}, 250),
    ],
)
def test_steps(options, steps):
    model = RBM(3, **options).fit(X)
    assert model.n_steps_ == model.history_[-1]["step"] == steps


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.1, "momentum": 0.5}])
def test_calls_of_partial_fit_are_the_epochs_of_fit(kind, options):
    whole, parts = (kind(5, n_iter=3, batch_size=10, random_state=0, **options) for _ in range(2))
    weights = [parts.partial_fit(X).components_ for _ in range(3)]
    np.testing.assert_array_equal(weights[-1], whole.fit(X).components_)
    assert (weights[0] != weights[1]).any()  # arrays that were handed out stay as they were
    assert parts.history_ == whole.history_


@pytest.mark.parametrize("kind", KINDS)
def test_slices_threads_and_storage_change_no_bit(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(order, "BLOCK_VALUES", 64)
    monkeypatch.setattr(order, "BLOCKS_PER_WINDOW", 8)
    model = kind(5, n_iter=3, batch_size=10, n_jobs=1, random_state=0).fit(X)
    weights, history = model.components_, model.history_
    monkeypatch.setattr(minibatch, "SLICE_OPERATIONS", dict.fromkeys(minibatch.SLICE_OPERATIONS, 1))
    np.save(tmp_path / "x.npy", X)
    for data in (X, tmp_path / "x.npy"):
        np.testing.assert_array_equal(model.set_params(n_jobs=3).fit(data).components_, weights)
        assert model.history_ == history


def test_history_holds_the_reconstruction_error_and_stays_bounded():
    model = SparseAutoencoder(5, batch_size=10, learning_rate=0, precision="float32")
    for _ in range(1100):
        model.partial_fit(X)
    error = ((model.inverse_transform(model.transform(X)) - X) ** 2).sum(1).mean() / 2
    assert [record["error"] for record in model.history_] == pytest.approx([error] * len(model.history_), rel=1e-4)
    assert 500 <= len(model.history_) <= 1000 and model.history_[-1]["step"] == 12_100


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_divergence_is_an_error_that_leaves_the_model_as_it_was(kind, precision):
    model = kind(5, batch_size=2, n_iter=1, precision=precision).fit(X)
    codes = model.transform(X)
    for train in (model.fit, model.partial_fit):
        model.set_params(learning_rate=100.0, weight_decay=10.0)
        with pytest.raises(DivergenceError, match=r"Layer 1 diverged by step \d+.*Lower the learning rate"):
            train(X)
        np.testing.assert_array_equal(model.transform(X), codes)


def test_an_interrupted_call_leaves_no_trace():
    def interrupt(record):
        raise KeyboardInterrupt

    model, twin = (RBM(5, precision="float32", random_state=0).partial_fit(X) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=interrupt).partial_fit(X)
    model.set_params(callback=None)
    np.testing.assert_array_equal(model.partial_fit(X).components_, twin.partial_fit(X).components_)


def test_later_rows_may_leave_the_first_range():
    faint = 0.5 + (X - 0.5) / 10
    narrow, exact = (SparseAutoencoder(5, precision=precision, random_state=0) for precision in ("auto", "float32"))
    for rows in [faint] + [X] * 100:
        narrow.partial_fit(rows), exact.partial_fit(rows)
    assert narrow.score(X) == pytest.approx(exact.score(X), abs=0.02)
    assert exact.score(X) > 0.5 and not any(record["note"] for record in narrow.history_[:5])


def test_rows_far_outside_the_first_calls_scaling_get_one_warning(caplog):
    RBM(2, precision="float32").partial_fit(X).partial_fit(1.1 * X).partial_fit(5 * X).partial_fit(5 * X)
    assert len(caplog.records) == 1 and "fixed the scaling" in caplog.text


def test_scaling_none_refuses_rows_out_of_range_in_any_call():
    with pytest.raises(UsageError, match="row 0, column 0, outside"):
        RBM(2, scaling="none").partial_fit(X).partial_fit(X - 1)


@pytest.mark.parametrize("rows", [np.zeros((20, 4)), np.ones((1, 4)), np.full((20, 1), 7.0)])
def test_data_that_does_not_vary_is_learned(rows):
    model = SparseAutoencoder(3).fit(rows)
    np.testing.assert_allclose(model.inverse_transform(model.transform(rows)), rows, atol=0.01)


def test_first_weights_do_not_depend_on_the_threads_and_the_decoder_is_their_transpose():
    options = {"optimizer": "sgd", "learning_rate": 0, "max_steps": 1, "precision": "float32", "random_state": 0}
    one, three = (SparseAutoencoder(4096, n_jobs=n, **options).fit(make_rows(9, 800)) for n in (1, 3))
    np.testing.assert_array_equal(one.components_, three.components_)
    np.testing.assert_array_equal(one.components_, one.decoder_)
    assert np.abs(np.corrcoef(one.components_.T) - np.eye(800)).max() < 0.1  # no two blocks share a generator
