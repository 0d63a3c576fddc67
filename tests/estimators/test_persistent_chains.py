"""Persistent chains give a usable density by default, and a warning where other options make them collapse."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits

from deeppre import RBM
from deeppre.errors import HealthWarning

CONSTANT_RATE = {"optimizer": "adam", "learning_rate": 0.004, "rate_schedule": "constant", "batch_size": 64}
FALLING_RATE = {"learning_rate": 0.002, "rate_schedule": "linear"}


@pytest.fixture(scope="module")
def mnist():
    with np.load(Path(__file__).parents[2] / "data/mnist-500.npz") as sample:
        images = sample["images"].reshape(500, -1) / 255
    return np.random.default_rng(0).random(images.shape) < images


@pytest.fixture(scope="module")
def dense():
    """Training and test rows, half on, whose columns are as strongly correlated as the pixels of a photograph."""
    random = np.random.default_rng(0)
    loadings = random.normal(size=(8, 150)) / np.arange(1, 9)[:, None]
    rows = random.normal(size=(4500, 8)) @ loadings + random.normal(scale=0.3, size=(4500, 150)) > 0
    return rows[:4000], rows[4000:]


def healthy_fit(rows, n_components, seed=0, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", HealthWarning)
        return RBM(n_components, persistent=True, random_state=seed, n_jobs=1, **options).fit(rows)


def coverage(rbm, rows):
    """The samples' variance, as a share of the data's."""
    return rbm.sample(200, n_steps=1000, random_state=0).var(axis=0).sum() / rows.var(axis=0).sum()


def test_samples_cover_the_digits(mnist):
    assert coverage(healthy_fit(mnist, 64), mnist) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_dense_correlated_rows_get_a_usable_density(dense, seed):
    train, test = dense
    rbm = healthy_fit(train, 20, seed)
    assert rbm.log_likelihood(test).mean() > -56
    assert coverage(rbm, train) > 0.8


def test_small_digits_get_a_usable_density():
    bits = load_digits().data > 7
    assert healthy_fit(bits[:1400], 16).log_likelihood(bits[1400:]).mean() > -19


@pytest.mark.parametrize("advice", [{}, CONSTANT_RATE | FALLING_RATE], ids=["defaults", "falling rate"])
def test_collapsed_chains_are_reported_and_the_advice_helps(dense, advice):
    train, test = dense
    with pytest.warns(HealthWarning, match="collapsed chains.*at their defaults.*linear schedule and a lower"):
        collapsed = RBM(20, persistent=True, random_state=1, n_jobs=1, **CONSTANT_RATE).fit(train)
    advised = healthy_fit(train, 20, seed=1, **advice)
    assert advised.log_likelihood(test).mean() > collapsed.log_likelihood(test).mean() + 5
    assert coverage(advised, train) > coverage(collapsed, train) + 0.2


def test_partial_fit_goes_on_from_fit():
    bits = load_digits().data > 7
    rbm = healthy_fit(bits, 16)
    before, steps = rbm.log_likelihood(bits).mean(), rbm.n_steps_
    rbm.partial_fit(bits)
    assert rbm.n_steps_ > steps
    assert rbm.log_likelihood(bits).mean() > before - 1


def test_tempering_learns_the_weights_of_modes_that_plain_chains_cannot_leave():
    random = np.random.default_rng(0)
    rows = (random.random((4, 48)) < 0.5)[random.integers(4, size=2000)] ^ (random.random((2000, 48)) < 0.01)
    options = {"max_steps": 1500, "n_chains": 32, "random_state": 0}
    plain, tempered = (RBM(8, n_temperatures=count, **options).fit(rows) for count in (1, 8))
    assert tempered.h_samples_.shape == (32, 8) and tempered.settings_["persistent"]
    assert tempered.log_likelihood(rows).mean() > max(-4.6, plain.log_likelihood(rows).mean())


@pytest.mark.alone
@pytest.mark.parametrize("chains", [{"gibbs_steps": 30}, {"n_temperatures": 3}], ids=str)
def test_chains_between_updates_resume_to_the_same_bits(chains, tmp_path):
    def interrupt(record):
        if record["step"] > 30:
            raise KeyboardInterrupt

    bits, options = load_digits().data > 7, {"n_iter": 5, "batch_size": 100, "random_state": 0, **chains}
    with pytest.raises(KeyboardInterrupt):
        RBM(16, checkpoint=tmp_path / "c", checkpoint_seconds=0, callback=interrupt, **options).fit(bits)
    resumed = RBM(16, checkpoint=tmp_path / "c", resume=True, n_jobs=1, **options).fit(bits)
    assert np.array_equal(resumed.components_, RBM(16, n_jobs=3, **options).fit(bits).components_)


def test_rows_count_by_their_weights_and_those_without_any_not_at_all():
    rows = np.eye(3, dtype=bool).repeat(2, axis=1).repeat(200, axis=0)
    weights = np.repeat([3, 1, 0], 200)
    model = RBM(4, n_temperatures=4, max_steps=1000, random_state=0).fit(rows, sample_weight=weights)
    np.testing.assert_allclose(np.exp(model.log_likelihood(rows[::200])), [0.75, 0.25, 0], atol=0.06)
    without = clone(model).fit(rows[:400], sample_weight=weights[:400])
    assert np.array_equal(model.components_, without.components_)
