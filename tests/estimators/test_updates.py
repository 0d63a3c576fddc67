"""One update of plain SGD, against the formulas written out in NumPy."""

import numpy as np
import pytest
from engine_jobs import make_rows
from scipy.special import expit

from deeppre import RBM, SparseAutoencoder

RATE, DECAY, RHO, BETA = 0.3, 0.01, 0.1, 0.7
X = make_rows(37, 11).astype(float)
ROUTES = [("reference", "float64", 1e-12), ("native", "float32", 2e-6)]


def started(kind, engine, precision, hidden_scale=1, **options):
    """A model with weights of our own choice, although Adam had centred it."""
    model = kind(5, batch_size=len(X), engine=engine, precision=precision, max_steps=1, **options).fit(X)
    rng = np.random.default_rng(0)
    model.components_ = rng.normal(size=(5, 11))
    model.intercept_hidden_ = hidden_scale * rng.choice([-1, 1], 5)
    return model.set_params(learning_rate=RATE, weight_decay=DECAY)


@pytest.mark.parametrize(("engine", "precision", "tolerance"), ROUTES)
def test_autoencoder(engine, precision, tolerance):
    model = started(SparseAutoencoder, engine, precision, sparsity_target=RHO, sparsity_weight=BETA)
    names = "components_", "decoder_", "intercept_hidden_", "intercept_visible_"
    before = w1, w2, b1, b2 = [getattr(model, name) for name in names]
    h = expit(X @ w1.T + b1)
    z = expit(h @ w2 + b2)
    d3 = (z - X) * z * (1 - z) / len(X)
    d2 = (d3 @ w2.T + BETA * ((1 - RHO) / (1 - h.mean(0)) - RHO / h.mean(0)) / len(X)) * h * (1 - h)
    gradients = d2.T @ X + DECAY * w1, h.T @ d3 + DECAY * w2, d2.sum(0), d3.sum(0)
    model.partial_fit(X)
    assert (model.engine_, model.precision_, model.n_steps_) == (engine, precision, 2)
    for name, old, gradient in zip(names, before, gradients, strict=True):
        np.testing.assert_allclose(getattr(model, name), old - RATE * gradient, atol=tolerance)


@pytest.mark.parametrize(("engine", "precision", "tolerance"), ROUTES)
def test_rbm(engine, precision, tolerance):
    model = started(RBM, engine, precision, hidden_scale=200)  # saturated, so that the draws are known
    w, b1, b2 = model.components_, model.intercept_hidden_, model.intercept_visible_
    h = expit(X @ w.T + b1).round()
    v = expit(h @ w + b2)
    model.partial_fit(X)
    assert (model.engine_, model.precision_) == (engine, precision)
    np.testing.assert_allclose(model.components_, w + RATE * (h.T @ (X - v) / len(X) - DECAY * w), atol=tolerance)
    np.testing.assert_allclose(model.intercept_visible_, b2 + RATE * (X - v).mean(0), atol=tolerance)


def test_momentum_carries_the_last_update_across_calls():
    def course(momentum):
        model = started(SparseAutoencoder, "reference", "float64", momentum=momentum, random_state=0)
        return [model.components_, model.partial_fit(X).components_, model.partial_fit(X).components_]

    (start, first, plain), (_, _, carried) = course(0), course(0.5)
    np.testing.assert_allclose(carried - plain, 0.5 * (first - start), atol=1e-12)


def test_saturated_units_stay_finite():
    model = started(SparseAutoencoder, "native", "auto", hidden_scale=200).partial_fit(X)
    assert np.isfinite(model.components_).all() and np.isfinite(model.history_[-1]["error"])
