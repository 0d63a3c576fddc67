"""Each column's range, mean and variance, from one pass over the data."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from deeppre.data.checks import is_finite, not_finite_error
from deeppre.data.dataset import Dataset
from deeppre.data.scan import hash_block, scan
from deeppre.parts import WHOLE, Part

if TYPE_CHECKING:
    from deeppre.data.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of `count` rows. The rest are float64 vectors with one entry a column; the variance divides by `count`."""

    count: int
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def merge(self, other: "Statistics") -> "Statistics":
        """The statistics of both sets of rows together."""
        count = self.count + other.count
        share = other.count / count
        step = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Statistics(count, low, high, self.mean + share * step, variance)

    def scaled(self, scaling: "Scaling") -> "Statistics":
        """The statistics of the same rows after `scaling`."""
        ends = scaling.apply(self.low), scaling.apply(self.high)
        variance = self.variance * scaling.factor**2
        return Statistics(self.count, np.minimum(*ends), np.maximum(*ends), scaling.apply(self.mean), variance)


def measure(dataset: Dataset, threads: int = 1) -> Statistics:
    """Read the data once. Raises UsageError at the first value that is not finite or does not fit float32."""
    return cast(Statistics, measure_part(dataset, threads, WHOLE))


def measure_part(dataset: Dataset, threads: int, part: Part) -> Statistics | None:
    """Of about that part of the rows, or None if that is too few to be worth reading. All parts merge to the whole."""
    if dataset.row_hashes is None:
        return scan(dataset, functools.partial(_measure_block, dataset), Statistics.merge, threads, part)

    def summarise(start: int, rows: np.ndarray) -> tuple[Statistics, int]:
        return _measure_block(dataset, start, rows), hash_block(start, rows)

    def merge(one: tuple[Statistics, int], other: tuple[Statistics, int]) -> tuple[Statistics, int]:
        return one[0].merge(other[0]), one[1] ^ other[1]

    statistics, dataset.row_hashes[part] = scan(dataset, summarise, merge, threads, part) or (None, 0)
    return statistics


def _measure_block(dataset: Dataset, start: int, rows: np.ndarray) -> Statistics:
    from deeppre.engines.native.columns import column_sums  # which loads LLVM

    first, low, high, total, squares = found = column_sums(rows)
    if not is_finite(found[1:3]) or np.isnan(total).any():
        raise not_finite_error(dataset, start)
    mean = total / len(rows)
    return Statistics(len(rows), low, high, first + mean, np.maximum(squares / len(rows) - mean**2, 0))
