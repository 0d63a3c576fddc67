from dataclasses import astuple

import numpy as np
import pytest

from deeppre.data import Scaling, as_dataset, measure, require_finite
from deeppre.errors import UsageError


def assert_describes(statistics, array):
    exact = array.astype(np.float64)
    assert statistics.count == len(array)
    np.testing.assert_array_equal(statistics.low, exact.min(0), strict=True)
    np.testing.assert_array_equal(statistics.high, exact.max(0), strict=True)
    assert (np.abs(statistics.mean - exact.mean(0)) <= 1e-5 * exact.std(0)).all()
    np.testing.assert_allclose(statistics.variance, exact.var(0), rtol=2e-5)


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (300_000, 5), (20_000, 64), (2500, 1025)])
@pytest.mark.parametrize(
    ("dtype", "offset", "spread"),
    [("f4", 0, 1), ("f4", 1000, 1e-3), ("f8", 1e9, 10), ("f4", 0, 1e30), ("f4", 0, 1e-30), ("u1", 128, 20)],
)
def test_accuracy(shape, dtype, offset, spread):
    array = (offset + spread * np.random.default_rng(0).standard_normal(shape)).astype(dtype)
    assert_describes(measure(as_dataset(array), 2), array)


@pytest.mark.parametrize("width", [4, 70])
def test_same_bits_for_any_storage_and_thread_count(small_pieces, stored, width):
    array = np.random.default_rng(0).random((203, width), np.float32)
    expected = astuple(measure(as_dataset(array), 1))
    for threads in 1, 3:
        np.testing.assert_equal(astuple(measure(stored(array), threads)), expected)


def test_merging_and_scaling():
    array = np.random.default_rng(0).random((50, 2))
    merged = measure(as_dataset(array[:7]), 1).merge(measure(as_dataset(array[7:]), 1))
    assert_describes(merged, array)
    scaling = Scaling(np.array([3.0, -2.0]), np.array([1.0, 5.0]))
    assert_describes(merged.scaled(scaling), array * [3, -2] + [1, 5])


@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (-np.inf, "-inf"), (1e300, r"1e\+300")])
@pytest.mark.filterwarnings("error")
def test_the_first_bad_value_is_named(small_pieces, stored, value, shown):
    array = np.ones((103, 4))
    array[102, 1] = value
    with pytest.raises(UsageError, match=f"{shown} at row 102, column 1"):
        measure(stored(array), 3)
    array[40, 3] = array[41, 0] = value
    with pytest.raises(UsageError, match=f"{shown} at row 40, column 3"):
        measure(stored(array), 3)


def test_a_piece_can_be_checked_alone():
    array = np.array([[0, 1], [np.nan, 0]], np.float32)
    require_finite(as_dataset(array), 0, array[:1])
    with pytest.raises(UsageError, match="NaN at row 1, column 0"):
        require_finite(as_dataset(array), 1, array[1:])


def test_large_data_whose_classes_alternate_is_measured_exactly():
    rows = np.random.default_rng(0).integers(1, 100, (20_000, 1024), np.uint8)
    rows[np.arange(20_000) // 512 % 2 == 1] += 150
    assert_describes(measure(as_dataset(rows), 2), rows)
