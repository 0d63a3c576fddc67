"""Persistent chains give a usable density by default, and a warning where other options make them collapse."""

import warnings
from pathlib import Path

import numpy as np
import pytest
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
