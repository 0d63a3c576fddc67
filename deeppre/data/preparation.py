"""What is done to a raw patch before a model sees it, and how that is undone."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from deeppre.errors import UsageError

CLIP_DEVIATIONS = 3


@dataclass(frozen=True, eq=False)
class PatchPreparation:
    """In order: a patch loses its own mean and contrast, then `centre`; is whitened; is squashed to [0.1, 0.9].

    Attributes
    ----------
    sample_shape : (side, side) or (side, side, 3)
    remove_mean : whether a patch loses its own mean
    deviation : three of these are squashed to 0.4 and more is clipped; None for no squash
    dtype : of prepared rows: "float32", or "uint8" for squashed values times 255
    centre : (features,) or None; float64 where it is taken from values that float32 would round
    whitening : (features, features) float32 or None
    whole_pixels : whether the images held whole numbers
    contrast_floor : a patch is divided by the root of its own variance plus this; None if it is not divided
    """

    sample_shape: tuple[int, ...]
    remove_mean: bool
    deviation: float | None
    dtype: str = "float32"
    centre: np.ndarray | None = None
    whitening: np.ndarray | None = None
    whole_pixels: bool = False
    contrast_floor: float | None = None

    def fields(self) -> dict[str, Any]:
        """The part that JSON can hold."""
        names = "sample_shape", "remove_mean", "deviation", "dtype", "whole_pixels"
        contrast = {} if self.contrast_floor is None else {"contrast_floor": self.contrast_floor}
        return {name: getattr(self, name) for name in names} | contrast

    def arrays(self) -> dict[str, np.ndarray]:
        """The rest."""
        return {name: array for name in ("centre", "whitening") if (array := getattr(self, name)) is not None}

    @classmethod
    def restore(cls, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "PatchPreparation":
        return cls(**{**fields, **arrays, "sample_shape": tuple(fields["sample_shape"])})

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PatchPreparation)
            and self.fields() == other.fields()
            and self.arrays().keys() == other.arrays().keys()
            and all(np.array_equal(array, other.arrays()[name]) for name, array in self.arrays().items())
        )

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """Rows in `dtype`, from patches in the images' own units, flat or not."""
        rows = self._rows(raw)
        # Faint detail on a large offset keeps its digits: the offset goes before the values become float32.
        values = rows.astype(np.result_type(rows, np.float32))
        if self.remove_mean:
            values -= np.einsum("ij->i", values)[:, None] / values.shape[1]
        if self.contrast_floor is not None:
            values /= self._contrasts(values)
        if self.centre is not None:
            values = values - self.centre
        values = values.astype(np.float32, copy=False)
        if self.whitening is not None:
            values = values @ self.whitening
        if self.deviation is not None:
            values *= np.float32(self.gain)
            values += self.middle
            values.clip(*self.limits, out=values)
        return values.astype(self.dtype, copy=False)

    def invert(self, rows: np.ndarray, raw: np.ndarray | None = None) -> np.ndarray:
        """Back to the images' units, in float64. Means and contrasts are put back only from the `raw` patches."""
        values = self._rows(rows).astype(np.float64)
        if self.deviation is not None:
            values = (values - (127.5 if self.dtype == "uint8" else 0.5)) / self.gain
        if self.whitening is not None:
            values = values @ self._colouring
        if self.centre is not None:
            values += self.centre
        if self.contrast_floor is not None and raw is not None:
            values *= self._contrasts(self._rows(raw).astype(np.float64))
        if self.remove_mean and raw is not None:
            values += self._rows(raw).mean(1, keepdims=True, dtype=np.float64)
        return values

    @property
    def changes_nothing(self) -> bool:
        return not self.remove_mean and self.deviation is self.contrast_floor is None and not self.arrays()

    @property
    def middle(self) -> float:
        """For bytes it is 127.5, plus the half that turns truncation into rounding."""
        return 0.0 if self.deviation is None else 128.0 if self.dtype == "uint8" else 0.5

    @property
    def limits(self) -> tuple[float, float]:
        """For bytes, those nearest to 0.1 and 0.9 of 255 from the inside."""
        return (26, 229) if self.dtype == "uint8" else (0.1, 0.9)

    @property
    def gain(self) -> float:
        if self.deviation is None:
            return 1.0
        return 0.4 * (255 if self.dtype == "uint8" else 1) / (CLIP_DEVIATIONS * self.deviation)

    @functools.cached_property
    def _colouring(self) -> np.ndarray:
        return np.linalg.inv(np.asarray(self.whitening, np.float64))

    def _contrasts(self, rows: np.ndarray) -> np.ndarray:
        return np.sqrt(rows.var(1, keepdims=True) + self.contrast_floor)  # type: ignore[no-any-return]

    def _rows(self, patches: np.ndarray) -> np.ndarray:
        patches, width = np.asarray(patches), math.prod(self.sample_shape)
        if patches.ndim < 2 or math.prod(patches.shape[1:]) != width:
            raise UsageError(f"Give rows of {width} values, or patches of {self.sample_shape}, not {patches.shape}.")
        return patches.reshape(len(patches), width)
