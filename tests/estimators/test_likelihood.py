"""What an RBM says of rows and draws by itself, against sums over all states."""

import numpy as np
import pytest
from engine_jobs import make_rows, runnable
from scipy.special import expit, logsumexp

from deeppre import RBM, Stack, UsageError
from deeppre.engines.native.session import NativeSession
from deeppre.inference import rounded_rbm


def all_states(width):
    return np.indices((2,) * width).reshape(width, -1).T.astype(float)


def random_rbm(width, units, **options):
    rng = np.random.default_rng(0)
    model = RBM(units, n_iter=1, random_state=0, **{"precision": "float32", **options})
    model.fit(rng.normal(size=(50, width)) if model.visible == "gaussian" else rng.random((50, width)) < 0.4)
    model.components_ = rng.normal(0, 0.4 if model.hidden == "linear" else 1, (units, width))
    model.intercept_hidden_, model.intercept_visible_ = rng.normal(size=units), rng.normal(size=width)
    return model


@pytest.mark.parametrize(
    ("units", "options"),
    [(4, {}), (30, {}), (3, {"hidden": "linear"}), (4, {"precision": "float64"}), (4, {"engine": "reference"})],
)
def test_probabilities_add_up_to_one(units, options):
    likelihoods = random_rbm(7, units, **options).log_likelihood(all_states(7))
    assert logsumexp(likelihoods) == pytest.approx(0, abs=1e-10 if "precision" in options else 1e-4)


def test_a_gaussian_density_integrates_to_one_in_the_users_units():
    model = RBM(3, visible="gaussian", n_iter=20, random_state=0).fit(np.random.default_rng(0).normal(50, 7, (200, 1)))
    grid = np.arange(-50, 150, 0.1)[:, None]
    assert np.exp(model.log_likelihood(grid)).sum() * 0.1 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"hidden": "linear"}, {"visible": "gaussian"}])
def test_annealing_finds_the_exact_sum_within_its_error(options):
    model = random_rbm(12, 8, **options)
    estimate, error = model.log_partition("ais", n_temperatures=2500, return_error=True)
    assert 0 < error < 0.05 and abs(estimate - model.log_partition()) < 4 * error


@pytest.mark.parametrize("options", [{}, {"hidden": "linear"}])
def test_samples_have_the_models_distribution(options):
    model = random_rbm(4, 3, **options)
    rows = model.sample(9000, n_steps=40)  # more than run at once
    found = np.bincount(rows @ [8, 4, 2, 1], minlength=16) / len(rows)
    np.testing.assert_allclose(found, np.exp(model.log_likelihood(all_states(4))), atol=0.015)
    assert (rows[:4096] != rows[4096:8192]).any() and (model.sample(50, n_steps=2) != model.sample(50, n_steps=2)).any()
    np.testing.assert_array_equal(*(model.sample(50, n_steps=2, random_state=1) for _ in range(2)))


def test_a_belief_network_draws_from_its_top_rbm_and_down():
    stack = Stack([5, 3, 2], model="rbm", n_iter=1, precision="float32", random_state=0).fit(make_rows(50, 5))
    bottom, top = stack.layers_
    rng = np.random.default_rng(1)
    bottom.components_, top.components_ = rng.normal(0, 2, (3, 5)), rng.normal(0, 2, (2, 3))
    states = all_states(3)
    expected = np.exp(top.log_likelihood(states)) @ expit(states @ bottom.components_ + bottom.intercept_visible_)
    np.testing.assert_allclose(stack.sample(4000, n_steps=40, means=True).mean(0), expected, atol=0.02)
    assert not hasattr(Stack(), "sample")
    with pytest.raises(UsageError, match="no longer RBMs"):
        stack.finetune(make_rows(50, 5), n_iter=1).sample()


def test_pseudo_likelihood_is_that_of_one_flip_and_any_unit_may_be_chosen():
    model, rows = random_rbm(10, 4), all_states(10)
    energies = model.free_energy(rows)
    flipped = energies[np.arange(1024)[:, None] ^ 2 ** np.arange(10)]
    gaps = np.abs(-10 * np.logaddexp(0, energies[:, None] - flipped) - model.score_samples(rows)[:, None])
    assert gaps.min(1).max() < 1e-3 and np.bincount(gaps.argmin(1), minlength=10).min() > 60


def test_what_cannot_be_computed_is_refused():
    with pytest.raises(UsageError, match="no exact energy"):
        random_rbm(3, 2, hidden="relu").log_partition()
    with pytest.raises(UsageError, match="at most 30 units"):
        random_rbm(40, 40).log_partition("exact")
    with pytest.raises(UsageError, match="n_samples must be"):
        random_rbm(3, 2).sample(0)


@pytest.mark.parametrize("precision", sorted({"int8", "bfloat16"} & set(NativeSession.precisions())))
def test_annealing_in_whole_numbers_corrects_for_its_rounding(precision, monkeypatch):
    monkeypatch.setattr(NativeSession, "ladder", lambda *_: (precision, "float32"))
    monkeypatch.setattr(rounded_rbm, "LEVELS", 9)  # so coarse that the rounded model is far from the true one
    model = random_rbm(14, 10).set_params(precision="auto")
    rounded, exact = rounded_rbm.rounded_rbm(model._layer, model, 128, 0.4), model.log_partition()
    estimate, error = model.log_partition("ais", n_chains=2000, n_temperatures=300, return_error=True)
    assert rounded.precision == precision and abs(estimate - exact) < 4 * error < 0.05
    model.components_ = rounded.weights.T
    assert abs(model.log_partition() - exact) > 0.1


def test_annealing_stays_in_float32_if_asked_or_if_rounding_would_spoil_it(monkeypatch):
    monkeypatch.setattr(NativeSession, "ladder", lambda *_: ("int8", "float32"))
    model = random_rbm(14, 10)
    assert rounded_rbm.rounded_rbm(model._layer, model, 128, 0.4) is None
    assert rounded_rbm.rounded_rbm(model._layer, model.set_params(precision="auto"), 128, 0.4)
    model.components_ = 100 * model.components_
    assert rounded_rbm.rounded_rbm(model._layer, model, 128, 0.4) is None


@pytest.mark.parametrize("engine", ["reference", "mkl", "cuda"])
def test_every_engine_scores_and_draws_alike(engine):
    runnable(engine)
    model, rows = random_rbm(6, 4), all_states(6)

    def results():
        sampled = model.sample(20, n_steps=3, means=True, random_state=0)
        return [model.score_samples(rows), model.free_energy(rows), model.reconstruction_error(rows), sampled]

    expected, _ = results(), model.set_params(engine=engine)
    for found, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert model._encoding_pass().engine_class.name == engine and model.gibbs(rows[0]).shape == (6,)


def test_annealing_depends_on_the_weights_alone():
    model = random_rbm(30, 25)
    twin = RBM.from_weights(model.components_, model.intercept_hidden_, model.intercept_visible_, precision="float32")
    found, expected = (each.log_partition(n_temperatures=200, random_state=1) for each in (model, twin))
    assert found == pytest.approx(expected, abs=1e-6)


def two_far_modes(tilt=0.02):
    """All on, or all off. A Gibbs chain never goes from one to the other."""
    return RBM.from_weights(np.full((8, 40), 1.5), np.full(8, -30.0), np.full(40, -6.0 + tilt), precision="float32")


def test_the_stated_error_covers_short_runs_on_far_modes():
    model = two_far_modes()
    runs = [model.log_partition("ais", n_temperatures=400, return_error=True, random_state=n) for n in range(20)]
    assert sum(abs(estimate - model.log_partition()) < 3 * error < 1.5 for estimate, error in runs) >= 19


def test_tempering_gives_far_modes_their_true_shares():
    model = two_far_modes()
    hidden = all_states(8)
    energies = hidden @ model.intercept_hidden_
    energies += np.logaddexp(0, hidden @ model.components_ + model.intercept_visible_).sum(1)
    share = np.exp(logsumexp(energies[hidden.sum(1) > 4]) - logsumexp(energies))
    rows = model.sample(500, n_temperatures=8, random_state=0)
    assert (rows.mean(1) > 0.5).mean() == pytest.approx(share, abs=0.06)


def test_annealing_finds_a_narrow_mode_that_outweighs_the_rest():
    """It has the first half of the hidden units on, and the others off."""
    signs = np.repeat([1.0, -1.0], 6)
    weights = np.outer(2 * signs, np.ones(40))
    model = RBM.from_weights(weights, np.where(signs > 0, -9.0, 0), np.full(40, -10.0), precision="float32")
    assert model.log_partition() > 20  # the all-off mode has 6 log 2
    estimate, error = model.log_partition("ais", n_temperatures=2000, return_error=True)
    assert abs(estimate - model.log_partition()) < 3 * error + 1e-3 < 1
