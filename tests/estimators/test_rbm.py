import numpy as np
import pytest
from engine_jobs import make_rows
from scipy.special import logsumexp
from sklearn.neural_network import BernoulliRBM

from deeppre import RBM

BITS = make_rows(600, 12) > 0.5


def test_a_script_for_bernoulli_rbm_learns_as_much():
    options = {"n_components": 8, "learning_rate": 0.1, "batch_size": 10, "n_iter": 20, "random_state": 0}
    ours, theirs = (kind(**options).fit(BITS).score_samples(BITS).mean() for kind in (RBM, BernoulliRBM))
    assert 1.1 * theirs < ours < 0


def test_h_samples_are_the_persistent_chains():
    ours, theirs = RBM(8, n_iter=1, batch_size=10, persistent=True).fit(BITS), BernoulliRBM(8, n_iter=1).fit(BITS)
    assert ours.h_samples_.shape == theirs.h_samples_.shape and set(ours.h_samples_.flat) == {0, 1}
    with pytest.raises(AttributeError, match="persistent=True"):
        _ = RBM(8, n_iter=1).fit(BITS).h_samples_


def test_free_energy_sums_out_the_hidden_units():
    model = RBM(3, n_iter=5, random_state=0).fit(BITS)
    hidden = np.indices((2, 2, 2)).reshape(3, -1)
    joint = (BITS @ model.components_.T + model.intercept_hidden_) @ hidden + (BITS @ model.intercept_visible_)[:, None]
    np.testing.assert_allclose(model.free_energy(BITS), -logsumexp(joint, axis=1), atol=1e-4)


def test_free_energy_does_not_overflow():
    model = RBM(1, n_iter=1).fit([[0], [1]])
    model.components_, model.intercept_hidden_, model.intercept_visible_ = [[1000]], [0], [0]
    assert model.free_energy([[1]]) == [-1000]


def test_gibbs_draws_anew_near_the_data_and_touches_nothing_else():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    model, twin = (RBM(8, n_iter=30, random_state=0).fit(BITS) for _ in range(2))
    first, second = model.gibbs(BITS), model.gibbs(BITS)
    assert first.dtype == bool and (first != second).any() and (first == BITS).mean() > 0.8
    np.testing.assert_array_equal(twin.gibbs(BITS), first)
    np.testing.assert_array_equal(twin.components_, model.components_)
    RBM(2, n_iter=1).fit(BITS)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
