"""A model's training data before it is scaled, and the scalings that the model can choose from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deeppre.data import Dataset, InputSchema, Scaling, Statistics, choose_scaling
from deeppre.data.categories import one_hot_sizes
from deeppre.data.scaling import (
    Alike,
    are_shares,
    lies_in_unit_interval,
    scaling_for_unbounded,
    shares_a_unit,
    stretching,
)
from deeppre.data.split import spread_sample
from deeppre.models.defaults import FAINTEST

FAINT_DEVIATION = 0.02
FEWEST_ACTIVATIONS, ALIKE = 64, 10  # columns, and the factor within which most of their deviations lie


@dataclass(frozen=True)
class RawInput:
    dataset: Dataset
    statistics: Statistics
    mode: str  # the option `scaling`
    depth: int = 0  # the number of layers below
    is_patches: bool = False  # that deeppre prepared

    @property
    def is_whitened(self) -> bool:
        return InputSchema.of(self.dataset).is_whitened

    @property
    def has_one_scale(self) -> bool:
        """Whether the columns are pixels or fractions, so that a dim one must stay dim."""
        return self._are_probabilities or shares_a_unit(self.dataset, self.statistics)

    @property
    def are_activations(self) -> bool:
        """Many columns of one kind, as another model's are. A few may be outsize; measurements differ far more."""
        least, most = np.quantile(self.statistics.variance, (0.1, 0.9))
        return len(self.statistics.variance) >= FEWEST_ACTIVATIONS and bool(most <= ALIKE**2 * least)

    @property
    def contrast(self) -> float:
        """Scaled into [0, 1], the variance over that of Bernoulli units with the same means. 0 if nothing varies."""
        scaled = self.statistics.scaled(self.unit_interval())
        noise = float((scaled.mean * (1 - scaled.mean)).sum())
        return float(scaled.variance.sum()) / noise if noise > 0 else 0.0

    @property
    def are_categories(self) -> bool:
        """Whether every column is one, and every row has one of its values. A declared column may have gaps."""
        encoding, ones = self.dataset.encoding, self.statistics.mean.sum() * self.statistics.count
        return bool(
            encoding and encoding.is_categorical and ones > len(encoding.features) * self.statistics.count - 0.5
        )

    @property
    def are_shares(self) -> bool:
        return not self.depth and are_shares(self.statistics)

    @property
    def _are_probabilities(self) -> bool:
        """Codes within [0, 1], however faint."""
        return self.depth > 0 and lies_in_unit_interval(self.statistics)

    def sample(self, count: int) -> np.ndarray:
        """Up to `count` rows, spread over the data."""
        return spread_sample(self.dataset, count)[0]

    def one_hot_sizes(self, given: int | Sequence[int] | None) -> tuple[int, ...]:
        return one_hot_sizes(self.dataset, given)

    def unscaled(self) -> Scaling:
        return Scaling.identity(self.dataset.shape[1])

    def unit_interval(self, stretch_faint: bool = False) -> Scaling:
        """Into [0, 1]. With `stretch_faint`, pixels and fractions that fill little of that range are made to."""
        scaling = choose_scaling(self.dataset, self.statistics, "none" if self._are_probabilities else self.mode)
        if stretch_faint and self.mode == "auto" and self.has_one_scale:
            deviation = np.sqrt(self.statistics.scaled(scaling).variance.mean())
            if FAINTEST < deviation < FAINT_DEVIATION:
                return stretching(self.statistics)
        return scaling

    def standardized(self, deviation: float = 1.0, alike: Alike = "deviation") -> Scaling:
        """To a mean of 0 and, on average, this deviation. Pixels, fractions and codes keep their common unit."""
        if self.mode == "none":
            return self.unscaled()
        alike = "unit" if self.has_one_scale or self.depth > 0 else alike
        return scaling_for_unbounded(self.dataset, self.statistics, deviation, alike)
