"""The affine map that brings the user's values into the units' range, as a model stores it."""

from dataclasses import dataclass

import numpy as np

PIXEL_MAX = 255
FAR_OUTSIDE = 10  # Outliers get this far from the units' range, but most rows do only if their unit is another.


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

    def doubt_about(self, rows: np.ndarray, largest: float = 1.0) -> str | None:
        """Why `rows` seem to be in other units than the data that this was chosen for, if they do.

        `largest` is the size that the scaled training data reached.
        """
        if not np.isfinite(rows).all():
            return None  # They are refused, which says more.
        if (reach := np.sort(np.abs(self.apply(rows)).max(1))[(len(rows) - 1) // 2]) > FAR_OUTSIDE * largest:
            return f"has rows that scale to about {reach:.3g}, but the model learned from values up to {largest:.3g}"
        if (self.factor == 1 / PIXEL_MAX).all() and rows.min() >= 0 and rows.max() <= 1 and (rows % 1).any():
            return f"has fractions of 1, but the model learned from 0 to {PIXEL_MAX} and divides by {PIXEL_MAX} itself"
        return None
