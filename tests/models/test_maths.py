"""The models and optimizers, run by the reference in float64, against the formulas in plain NumPy."""

import numpy as np
import pytest
from engine_jobs import SETTINGS, first_values, make_rows, parameters, run_program, start, step_of
from scipy.special import expit, rel_entr

from deeppre.engines.base import Steps
from deeppre.engines.reference import ReferenceSession, draw
from deeppre.models.optimizers import OPTIMIZERS
from deeppre.models.sparsity import RUNNING_ROWS, SMALL_BATCH
from deeppre.plan.graph import uniform, variable
from deeppre.plan.random_numbers import step_keys

weights = variable("weights", ("visible", "hidden"))
RATE, DECAY = SETTINGS["learning_rate"], SETTINGS["weight_decay"]
RHO, BETA = SETTINGS["sparsity_target"], SETTINGS["sparsity_weight"]


def sgd_session(model, rows, hidden, centred=False, batch_size=32):
    return start(ReferenceSession, step_of(model, "sgd", centred), "float64", rows, hidden, batch_size)


def gradients(session, rows, seed=0):
    before = parameters(session)
    session.run("step", {"data": rows}, None, Steps(1, seed, SETTINGS))
    return {name: (before[name] - value) / RATE for name, value in parameters(session).items()}


def autoencoder_cost(p, x, centre):
    h = expit((x - centre) @ p["weights"] + p["hidden_bias"])
    z = expit(h @ p["decoder"] + p["visible_bias"])
    kl = rel_entr(RHO, h.mean(0)) + rel_entr(1 - RHO, 1 - h.mean(0))
    decay = DECAY / 2 * ((p["weights"] ** 2).sum() + (p["decoder"] ** 2).sum())
    return ((z - x) ** 2).sum() / (2 * len(x)) + decay + BETA * kl.sum()


@pytest.mark.parametrize("centred", [False, True])
def test_autoencoder_gradients_match_finite_differences(centred):
    rows = make_rows(SMALL_BATCH + 1, 6).astype(np.float64)  # a short batch, averaged over its own rows
    session = sgd_session("autoencoder", rows, 4, centred)
    point, centre = parameters(session), rows.mean(0) * centred
    for name, found in gradients(session, rows).items():
        nudges = 1e-6 * np.eye(found.size).reshape(-1, *found.shape)
        costs = [[autoencoder_cost(point | {name: point[name] + d}, rows, centre) for d in (n, -n)] for n in nudges]
        np.testing.assert_allclose(found.ravel(), np.subtract(*np.transpose(costs)) / 2e-6, atol=1e-8, err_msg=name)


def test_an_rbm_step_is_one_step_of_contrastive_divergence():
    x = make_rows(13, 7).astype(np.float64)
    session = sgd_session("rbm", x, 5)
    w, hidden_bias, visible_bias = parameters(session).values()
    draws = np.empty((13, 5))
    draw(uniform(weights, stream=0), step_keys(3, np.array([[1]])), 0, draws)
    h0 = expit(x @ w + hidden_bias)
    v1 = expit((draws < h0) @ w.T + visible_bias)
    h1 = expit(v1 @ w + hidden_bias)
    found = gradients(session, x, seed=3)
    np.testing.assert_allclose(-found["weights"], (x.T @ h0 - v1.T @ h1) / 13 - DECAY * w, atol=1e-12)
    np.testing.assert_allclose(-found["hidden_bias"], (h0 - h1).mean(0), atol=1e-12)
    np.testing.assert_allclose(-found["visible_bias"], (x - v1).mean(0), atol=1e-12)
    np.testing.assert_allclose(session.read("squared_error"), ((v1 - x) ** 2).sum(0))


@pytest.mark.parametrize(
    ("n_rows", "share"), [(1, 1 / RUNNING_ROWS), (SMALL_BATCH - 1, (SMALL_BATCH - 1) / RUNNING_ROWS), (SMALL_BATCH, 1)]
)
def test_small_batches_pull_on_a_running_average(n_rows, share):
    x = make_rows(n_rows, 6).astype(np.float64)
    session = sgd_session("autoencoder", x, 4)
    session.write("decoder", 0)  # leaves the sparsity pull as the hidden units' only error
    h = expit(x @ session.read("weights") + session.read("hidden_bias"))
    mean = (1 - share) * session.read("mean_activation") + share * h.mean(0)
    pull = BETA * ((1 - RHO) / (1 - mean) - RHO / mean)
    np.testing.assert_allclose(gradients(session, x)["hidden_bias"], pull * (h * (1 - h)).mean(0), atol=1e-12)
    np.testing.assert_allclose(session.read("mean_activation"), mean)


def test_sparsity_is_judged_on_the_whole_batch():
    """A unit that is on for one row in ten meets a target of 0.1, however the rows are arranged."""
    x = np.tile(np.eye(10)[:, :1], (2, 1))
    session = sgd_session("autoencoder", x, 1)
    for name, value in {"weights": 24, "hidden_bias": -12, "decoder": 0}.items():
        session.write(name, value)
    assert abs(gradients(session, x)["hidden_bias"]) < 1e-9


def trajectory(optimizer, n_steps=5):
    """Where the optimizer takes the weights on the cost `sum(w^4) / 4`, and where it began."""
    first = first_values(make_rows(2, 3), 2)["weights"]
    program = OPTIMIZERS[optimizer].update(weights, weights * weights * weights)
    values = {"weights": first}
    for step in range(1, n_steps + 1):
        values = run_program(ReferenceSession, program, {"visible": 3, "hidden": 2}, values, first, step)
    return values["weights"], first


def test_momentum_matches_its_formula():
    found, w = trajectory("momentum")
    velocity = 0
    for _ in range(5):
        velocity = SETTINGS["momentum"] * velocity - RATE * w**3
        w = w + velocity
    np.testing.assert_allclose(found, w, rtol=1e-12)


def test_adam_matches_its_formula():
    found, w = trajectory("adam")
    m = v = 0
    for t in range(1, 6):
        m, v = 0.9 * m + 0.1 * w**3, 0.999 * v + 0.001 * w**6
        w = w - RATE * SETTINGS["lr_scale.weights"] * (m / (1 - 0.9**t)) / np.sqrt(v / (1 - 0.999**t))
    np.testing.assert_allclose(found, w, rtol=1e-9)
