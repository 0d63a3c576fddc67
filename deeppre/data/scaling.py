"""The affine map that brings the user's values into the units' range, and how it is chosen."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from deeppre.data.checks import first_outside
from deeppre.data.dataset import Dataset
from deeppre.data.statistics import Statistics
from deeppre.errors import UsageError

PIXEL_MAX = 255
RANGE_TOLERANCE = 1e-6
# A column that spans only this many steps of its own type holds rounding noise, which must not be magnified.
NOISE_STEPS = 4
# Keeps every factor within float32.
MIN_SPAN = 1e-30
# A deviation within this factor of the one wanted is as good.
NEAR = 1.5
SHARES_TOLERANCE = 0.02  # a few documents may be empty
SMALL = 0.05  # a column that stays below this is no fraction
FEWEST_PIXELS, BRIGHT = 64, 240  # of a flattened image; a value that is close to white

Alike = Literal["deviation", "range", "unit"]  # what all columns have in common once they are scaled


@dataclass(frozen=True, eq=False)
class Scaling:
    """`scaled = x * factor + offset`, with one float64 factor and offset a column."""

    factor: np.ndarray
    offset: np.ndarray

    @classmethod
    def identity(cls, width: int) -> "Scaling":
        return cls(np.ones(width), np.zeros(width))

    @property
    def is_identity(self) -> bool:
        return bool((self.factor == 1).all() and not self.offset.any())

    def apply(self, x: np.ndarray) -> np.ndarray:
        """From the user's units, in float64."""
        return x * self.factor + self.offset

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        """Back to the user's units, in float64."""
        return (scaled - self.offset) / self.factor


def choose_scaling(dataset: Dataset, statistics: Statistics, mode: str) -> Scaling:
    """Leave fractions alone. "auto" scales other data into [0, 1], and "none" refuses what lies outside."""
    if mode not in ("auto", "none"):
        raise UsageError(f"scaling must be 'auto' or 'none', not {mode!r}.")
    low, high = statistics.low, statistics.high
    if _are_fractions(dataset, statistics) or (mode == "none" and lies_in_unit_interval(statistics)):
        return Scaling.identity(len(low))
    if mode == "none":
        raise UsageError(
            f"{first_outside(dataset, -RANGE_TOLERANCE, 1 + RANGE_TOLERANCE)}, outside the units' range [0, 1]. "
            "Scale the data yourself, or set scaling to 'auto'."
        )
    if shares_a_unit(dataset, statistics):
        low, high = np.minimum(low, 0), np.maximum(high, PIXEL_MAX)
    factor = 1 / _spans(low, high, _noise(dataset, statistics))
    return Scaling(factor, 0 - low * factor)  # -low would make an offset of -0.0


def scaling_for_unbounded(dataset: Dataset, statistics: Statistics, deviation: float, alike: Alike) -> Scaling:
    """To a mean of 0 and, on average, this deviation. Data that is about there already is left alone."""
    found, noise = np.sqrt(statistics.variance), _noise(dataset, statistics)
    spans, varies = _spans(statistics.low, statistics.high, noise), statistics.high - statistics.low > noise
    if not varies.any():
        return Scaling(np.ones(len(spans)), -statistics.mean)
    usual = (
        np.full(len(spans), np.sqrt(np.mean(found**2)))
        if alike == "unit"
        else np.where(varies, found, spans * deviation)
    )
    if np.abs(np.log(usual / deviation)).max() < np.log(NEAR) and np.abs(statistics.mean).max() < deviation:
        return Scaling.identity(len(spans))
    if alike == "range":
        usual = spans * np.sqrt(np.mean((found / spans) ** 2))
    return Scaling(deviation / usual, -statistics.mean * deviation / usual)


def stretching(statistics: Statistics) -> Scaling:
    """Each column's range to the middle of [0, 1], by one factor that makes the widest fill it."""
    factor = np.full(len(statistics.low), 1 / (statistics.high - statistics.low).max())
    return Scaling(factor, 0.5 - (statistics.low + statistics.high) / 2 * factor)


def _spans(low: np.ndarray, high: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A constant column spans 1, or its own size if that is less, so that a change in it shows in any unit."""
    size = np.abs(low)
    return np.where(
        high - low > noise, high - low, np.maximum(high - low, np.where((size > MIN_SPAN) & (size < 1), size, 1))
    )


def _noise(dataset: Dataset, statistics: Statistics) -> np.ndarray:
    """The span of each column up to which it counts as constant."""
    size = np.maximum(np.abs(statistics.low), np.abs(statistics.high))
    return np.maximum(NOISE_STEPS * np.finfo(np.result_type(dataset.row_dtype, np.float32)).eps * size, MIN_SPAN)


def shares_a_unit(dataset: Dataset, statistics: Statistics) -> bool:
    """Whether the columns are pixels or fractions, so that a dim one must stay dim."""
    return (
        _are_fractions(dataset, statistics) or dataset.row_dtype == np.uint8 or _looks_like_pixels(dataset, statistics)
    )


def lies_in_unit_interval(statistics: Statistics) -> bool:
    return bool(statistics.low.min() >= -RANGE_TOLERANCE and statistics.high.max() <= 1 + RANGE_TOLERANCE)


def are_shares(statistics: Statistics) -> bool:
    """Whether rows add up to 1, as word frequencies do."""
    return lies_in_unit_interval(statistics) and abs(statistics.mean.sum() - 1) < SHARES_TOLERANCE


def _are_fractions(dataset: Dataset, statistics: Statistics) -> bool:
    """Not measurements in a small unit: one column that stays near 0 gives those away, or in wide data most do."""
    if not lies_in_unit_interval(statistics):
        return False
    highs = statistics.high[statistics.high - statistics.low > _noise(dataset, statistics)]
    if not len(highs) or len(dataset.sample_shape) > 1 or dataset.preparation or are_shares(statistics):
        return True
    return bool((highs.min() if dataset.shape[1] < FEWEST_PIXELS else np.median(highs)) >= SMALL)


def _looks_like_pixels(dataset: Dataset, statistics: Statistics) -> bool:
    """8-bit images in a wider type: many columns, of which nearly all stay within a byte and a quarter reach white."""
    if len(dataset.sample_shape) == 1 and dataset.shape[1] < FEWEST_PIXELS:
        return False
    within = (statistics.low >= 0) & (statistics.high <= PIXEL_MAX)
    return bool(within.mean() >= 0.98 and (within & (statistics.high >= BRIGHT)).mean() >= 0.25)
