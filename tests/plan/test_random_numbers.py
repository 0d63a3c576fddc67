"""The draws are fixed, so these tests cannot flicker; each bound is about five standard errors."""

import numpy as np
import pytest
from scipy import stats

from deeppre.engines.reference import draw
from deeppre.plan.graph import RANDOM_OPS, Node
from deeppre.plan.random_numbers import LOWEST, step_keys

SIDE = 256
each_kind = pytest.mark.parametrize("op", RANDOM_OPS)


def draws(op, seed=0, step=1, stream=0, first_row=0, shape=(SIDE, SIDE)):
    """Moved to [0, 1)."""
    out = np.empty(shape, np.float32)
    draw(Node(op, (), ("rows", "units"), stream), step_keys(seed, np.array([[step]])), first_row, out)
    return out - LOWEST[op]


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 5 / np.sqrt(a.size)


@each_kind
@pytest.mark.parametrize("seed", [0, 1, 2**40 + 5])
def test_random_numbers_are_even_over_their_range(op, seed):
    values = draws(op, seed)
    assert values.min() >= 0 and values.max() < 1
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-4
    for axis in (0, 1):
        assert abs(values.mean(axis) - 0.5).max() < 5 / np.sqrt(12 * SIDE)


@each_kind
@pytest.mark.parametrize("change", [{"seed": 1}, {"seed": 2**32}, {"step": 2}, {"stream": 1}], ids=str)
def test_seeds_steps_and_streams_are_unrelated(op, change):
    assert_unrelated(draws(op), draws(op, **change))


@each_kind
def test_a_later_step_is_no_other_seed_or_stream(op):
    grids = [draws(op, *key, shape=(1, 4)).tobytes() for key in np.ndindex(8, 40, 4)]
    assert len(set(grids)) == len(grids)


@each_kind
@pytest.mark.parametrize("shift", [(1, 0), (2, 0), (16, 0), (0, 1), (0, 2), (0, 16), (1, 1)])
def test_neighbouring_rows_and_units_are_unrelated_over_many_steps(op, shift):
    """Within one step, two rows of dither differ by a constant; it is over the steps that they are independent."""
    values = np.array([draws(op, step=step, shape=(17, 17)) for step in range(1000)])
    assert_unrelated(values[:, 0, 0], values[:, shift[0], shift[1]])


@pytest.mark.parametrize("axis", [0, 1])
def test_no_two_rows_or_units_of_a_uniform_draw_are_related(axis):
    correlations = np.corrcoef(draws("uniform"), rowvar=axis == 0)[np.triu_indices(SIDE, 1)]
    assert abs(correlations).max() < 5.5 / np.sqrt(SIDE)
    assert correlations.std() == pytest.approx(1 / np.sqrt(SIDE), rel=0.05)


@each_kind
def test_a_draw_does_not_depend_on_how_the_batch_is_cut(op):
    np.testing.assert_array_equal(draws(op, first_row=100, shape=(7, 30)), draws(op)[100:107, :30])
