"""Full-batch optimizers, schedules, validation and callbacks."""

import numpy as np
import pytest
from engine_jobs import make_rows
from scipy.special import expit

from deeppre import RBM, SparseAutoencoder, UsageError, patches
from deeppre.data.patches.photos import PHOTOS
from deeppre.training import full_batch

X = make_rows(203, 13)
PENALTIES = {"sparsity_target": 0.1, "sparsity_weight": 0.5, "weight_decay": 1e-3}


def cost_of(model):
    hidden = expit(X @ model.components_.T + model.intercept_hidden_)
    error = ((expit(hidden @ model.decoder_ + model.intercept_visible_) - X) ** 2).sum() / 2 / len(X)
    mean, squares = hidden.mean(0), (model.components_**2).sum() + (model.decoder_**2).sum()
    return error + 0.5 * (0.1 * np.log(0.1 / mean) + 0.9 * np.log(0.9 / (1 - mean))).sum() + 1e-3 / 2 * squares


@pytest.mark.parametrize("optimizer", ["lbfgs", "cg"])
def test_full_batch_optimizers_lower_the_papers_cost_at_every_iteration(optimizer):
    model = SparseAutoencoder(5, optimizer=optimizer, n_iter=40, random_state=0, **PENALTIES).fit(X)
    costs = [record["cost"] for record in model.history_]
    assert (model.engine_, model.precision_, model.n_steps_) == ("native", "float32", 40)
    assert costs == sorted(costs, reverse=True) and costs[-1] < 0.75 * costs[0]
    assert costs[-1] == pytest.approx(cost_of(model), rel=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-8), ("float32", 2e-3)])
def test_rows_taken_in_parts_give_the_result_of_one_batch(precision, tolerance, monkeypatch, tmp_path):
    """The sparsity mean is that of all the rows, although these are sorted so that each part has another."""
    rows = X[np.argsort(X[:, 0])]
    model = SparseAutoencoder(5, optimizer="lbfgs", n_iter=3, precision=precision, random_state=0, **PENALTIES)
    whole = model.fit(rows).components_
    monkeypatch.setattr(full_batch, "PART_ROWS", 32)
    np.save(tmp_path / "x.npy", rows)
    np.testing.assert_allclose(
        model.set_params(memory=20_000).fit(tmp_path / "x.npy").components_, whole, atol=tolerance
    )


def test_what_a_line_search_cannot_use_is_refused():
    with pytest.raises(UsageError, match="needs a cost, and this model has none"):
        RBM(3, optimizer="lbfgs").fit(X)
    with pytest.raises(UsageError, match=r"cannot trust a cost|has no int8"):
        SparseAutoencoder(3, optimizer="cg", precision="int8").fit(X)


@pytest.mark.parametrize(
    ("options", "rates", "momenta"),
    [
        ({"rate_schedule": "linear"}, [0.4, 0.3, 0.2, 0.1], [0] * 4),
        ({"rate_schedule": "cosine"}, [0.4, 0.2 + 0.02**0.5, 0.2, 0.2 - 0.02**0.5], [0] * 4),
        ({"rate_schedule": "trapezoid"}, [0.2, *[0.4] * 30, *np.arange(9, 0, -1) * 0.04], [0] * 40),
        ({"momentum": 0.9, "initial_momentum": 0.5, "initial_epochs": 2}, [0.4] * 4, [0.5, 0.5, 0.9, 0.9]),
    ],
)
def test_schedules_are_the_steps_that_they_name(options, rates, momenta):
    common = {"batch_size": len(X), "precision": "float64", "random_state": 0}
    scheduled = SparseAutoencoder(5, learning_rate=0.4, n_iter=len(rates), **common, **options).fit(X)
    by_hand = SparseAutoencoder(5, **common)
    for rate, momentum in zip(rates, momenta, strict=True):
        by_hand.set_params(learning_rate=rate, momentum=momentum).partial_fit(X)
    np.testing.assert_allclose(scheduled.components_, by_hand.components_, atol=1e-12)


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_early_stopping_keeps_the_best_weights(optimizer):
    noise, seen = np.random.default_rng(0).random((40, 30)), []
    options = {"sparsity_weight": 0, "weight_decay": 0, "precision": "float32", "random_state": 0}
    model = SparseAutoencoder(20, optimizer=optimizer, n_iter=5000, early_stopping=True, n_iter_no_change=4, **options)
    model.set_params(callback=lambda record: seen.append((record["validation_error"], record["read"]("decoder"))))
    best = int(np.argmin([record["validation_error"] for record in model.fit(noise).history_]))
    assert len(seen) == best + 5 == model.n_iter_ < 5000
    np.testing.assert_array_equal(model.decoder_, seen[best][1])


@pytest.mark.parametrize("optimizer", ["adam", "cg"])
def test_a_callback_can_end_training(optimizer):
    titles = []

    def callback(record):
        titles.append(record["task"])
        return len(titles) == 3

    model = SparseAutoencoder(5, optimizer=optimizer, n_iter=50, callback=callback).fit(X)
    assert (titles, model.n_iter_) == (["Layer 1"] * 3, 3)


def test_options_that_the_optimizer_does_not_use_are_pointed_out(caplog):
    SparseAutoencoder(2, optimizer="sgd", momentum=0.9, learning_rate=0.1, n_iter=1).fit(X)
    assert not caplog.records
    SparseAutoencoder(2, momentum=0.9, n_iter=1).fit(X)
    assert "adam, which does not use momentum" in caplog.text


def test_lbfgs_gets_on_where_the_first_steps_gain_less_than_float32_rounds_off():
    """On whitened patches under a strict target, the first iterations lower the cost by a few millionths."""
    penalties = {"sparsity_target": 0.01, "sparsity_weight": 3, "weight_decay": 1e-5}
    model = SparseAutoencoder(25, optimizer="lbfgs", n_iter=100, n_jobs=1, random_state=0, **penalties)
    with patches(PHOTOS, 8, 10_000, whiten=True, epsilon=1e-3, random_state=0) as rows:
        assert model.fit(rows).n_steps_ == 100
        assert model.score(rows) > 0.15
