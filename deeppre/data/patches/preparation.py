"""What is done to a raw patch before a model sees it, and how that is undone."""

import functools
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from deeppre.blas import one_blas_thread
from deeppre.cpus import MAX_PYTHON_THREADS
from deeppre.data.checks import require_finite
from deeppre.data.dataset import Dataset
from deeppre.data.pool import mapped
from deeppre.errors import UsageError

CLIP_DEVIATIONS = 3
# A block stays in the cache while it is prepared.
BLOCK_VALUES = 2**17
MIN_WHITENED_ROWS = 1024  # BLAS packs the whitening matrix anew for each block.
FEWEST_SHARED_BLOCKS, MOST_SHARED_BLOCKS = 2, 16  # that a thread takes at a time
# About how many patches the deviation is measured on, and the covariance.
DEVIATION_ROWS, COVARIANCE_ROWS = 2**14, 2**18
FIT_BLOCK_ROWS, FIT_TASKS = 1024, 8
ORIGIN_ROWS = 64  # Sums are of the distances from their mean, which keeps digits.


@dataclass(frozen=True, eq=False)
class PatchPreparation:
    """In order: a patch loses its own mean, then `centre`; is whitened; is squashed to [0.1, 0.9].

    Attributes
    ----------
    sample_shape : (side, side) or (side, side, 3)
    remove_mean : whether a patch loses its own mean
    deviation : three of these are squashed to 0.4 and more is clipped; None for no squash
    dtype : of prepared rows: "float32", or "uint8" for squashed values times 255
    centre : (features,) or None; float64 where it is taken from values that float32 would round
    whitening : (features, features) float32 or None
    whole_pixels : whether the images held whole numbers
    """

    sample_shape: tuple[int, ...]
    remove_mean: bool
    deviation: float | None
    dtype: str = "float32"
    centre: np.ndarray | None = None
    whitening: np.ndarray | None = None
    whole_pixels: bool = False

    def fields(self) -> dict[str, Any]:
        """The part that JSON can hold."""
        names = "sample_shape", "remove_mean", "deviation", "dtype", "whole_pixels"
        return {name: getattr(self, name) for name in names}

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
        out = np.empty(rows.shape, self.dtype)
        self.apply_into(out, rows)
        return out

    def apply_into(self, out: np.ndarray, rows: np.ndarray) -> None:
        work = out if out.dtype == self.dtype == np.float32 else np.empty(out.shape, np.float32)
        as_bytes = self.dtype == "uint8"
        gain = np.float32(self.gain)
        shift: Any = self.middle
        centred = work if self.whitening is None else np.empty_like(work)
        # Faint detail on a large offset keeps its digits: the offset goes before the values become float32.
        if not self.remove_mean and self.centre is not None:
            np.subtract(rows, self.centre, out=centred)
        elif self.remove_mean and rows.dtype != np.uint8:
            np.subtract(rows, rows.mean(1, keepdims=True, dtype=np.result_type(rows, np.float32)), out=centred)
        else:
            centred[...] = rows
            if self.remove_mean:
                means = np.einsum("ij->i", centred)[:, None] / np.float64(centred.shape[1])
                if self.whitening is None and self.deviation is not None:
                    shift = (shift - gain * means).astype(np.float32)
                else:
                    centred -= means.astype(np.float32)
        if self.remove_mean and self.centre is not None:
            centred -= self.centre
        if self.whitening is not None:
            np.matmul(centred, self.whitening, out=work)
        if self.deviation is not None:
            work *= gain
            work += shift
            work.clip(*self.limits, out=work)
        if work is not out:
            out[...] = work.astype(np.uint8) if as_bytes and out.dtype != np.uint8 else work

    def invert(self, rows: np.ndarray, raw: np.ndarray | None = None) -> np.ndarray:
        """Back to the images' units, in float64. Removed means are put back only if the `raw` patches are given."""
        values = self._rows(rows).astype(np.float64)
        if self.deviation is not None:
            values = (values - (127.5 if self.dtype == "uint8" else 0.5)) / self.gain
        if self.whitening is not None:
            values = values @ self._colouring
        if self.centre is not None:
            values += self.centre
        if self.remove_mean and raw is not None:
            values += self._rows(raw).mean(1, keepdims=True, dtype=np.float64)
        return values

    @property
    def changes_nothing(self) -> bool:
        return not self.remove_mean and self.deviation is None and not self.arrays()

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

    def _rows(self, patches: np.ndarray) -> np.ndarray:
        patches, width = np.asarray(patches), math.prod(self.sample_shape)
        if patches.ndim < 2 or math.prod(patches.shape[1:]) != width:
            raise UsageError(f"Give rows of {width} values, or patches of {self.sample_shape}, not {patches.shape}.")
        return patches.reshape(len(patches), width)


class PreparedDataset(Dataset):
    """Raw patches, prepared as they are read. Closing it closes them."""

    def __init__(self, raw: Dataset, preparation: PatchPreparation, threads: int = 1) -> None:
        super().__init__((len(raw), *preparation.sample_shape), np.dtype(preparation.dtype), raw.name)
        self.preparation, self.labels, self.on_close = preparation, raw.labels, raw.close
        self.notes = list(raw.notes)
        self.rows_stored_together, self.reads_in_parallel = raw.rows_stored_together, raw.reads_in_parallel
        self._raw, self._apply_into, self._threads = raw, preparation.apply_into, min(threads, MAX_PYTHON_THREADS)
        self._block_rows = max(BLOCK_VALUES // raw.shape[1], 1 if preparation.whitening is None else MIN_WHITENED_ROWS)

    def source_row(self, row: int) -> int:
        return self._raw.source_row(row)

    def read_into(self, out: np.ndarray, start: int) -> None:
        def prepare(firsts: range) -> None:
            for first in firsts:
                self._prepare(out[first : first + self._block_rows], start + first)

        firsts = range(0, len(out), self._block_rows)
        share = max(FEWEST_SHARED_BLOCKS, min(MOST_SHARED_BLOCKS, -(-len(firsts) // self._threads)))
        list(mapped(prepare, [firsts[at : at + share] for at in range(0, len(firsts), share)], self._threads))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        is_shared = self._threads > 1 and len(self) > FEWEST_SHARED_BLOCKS * self._block_rows
        with one_blas_thread() if is_shared and whitens(self) else nullcontext():
            return super().__array__(dtype, copy)

    def _prepare(self, out: np.ndarray, start: int) -> None:
        rows = self._raw.read(start, start + len(out))
        require_finite(self._raw, start, rows)  # Clipping would hide an infinity.
        self._apply_into(out, rows)


def whitens(dataset: Dataset) -> bool:
    return dataset.preparation is not None and dataset.preparation.whitening is not None


def fit_preparation(
    raw: Dataset, remove_mean: bool, squash: bool, epsilon: float | None, dtype: str, threads: int
) -> PatchPreparation:
    """One pass over blocks spread through `raw`. `epsilon`, a share of the mean variance, asks for ZCA whitening."""
    plain = PatchPreparation(raw.sample_shape, remove_mean, None, dtype, whole_pixels=raw.dtype.kind != "f")
    if not squash and epsilon is None:
        return plain
    is_wide = not remove_mean and raw.row_dtype == np.float64
    level = raw.read(0, 1).mean(keepdims=True)[0] if is_wide else np.zeros(1, np.float32)
    levelled = replace(plain, dtype="float32", centre=level if is_wide else None)
    # A threaded BLAS would make the last digits depend on the number of cores.
    with nullcontext() if epsilon is None else one_blas_thread():
        mean, spread = _moments(raw, levelled, epsilon is not None, threads)
        variance = float(np.trace(spread) if spread.ndim == 2 else spread.sum()) / len(mean)
        if not variance > 1e-12 * float(np.mean(mean**2)):
            raise UsageError(f"The {raw.name} are all alike, so they have no scale. Give images with some contrast.")
        if epsilon is None:
            centre = None if remove_mean else np.full(len(mean), mean.mean(), np.float32) + level
            return replace(plain, deviation=math.sqrt(variance + mean.var()), centre=centre)
        values, vectors = np.linalg.eigh(spread)
        values = values.clip(0)  # Removing the means leaves one at zero, which rounding may push below.
        gains = (values + epsilon * variance) ** -0.5
        whitening = ((vectors * gains) @ vectors.T).astype(np.float32)
    deviation = math.sqrt(np.mean(values * gains**2)) if squash else None
    return replace(plain, deviation=deviation, centre=mean.astype(np.float32) + level, whitening=whitening)


def _moments(raw: Dataset, plain: PatchPreparation, covariance: bool, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The features' means, and their covariance or only their variances. Sums run in an order that the shape fixes."""
    width = raw.shape[1]
    wanted = COVARIANCE_ROWS if covariance else DEVIATION_ROWS
    block_rows = FIT_BLOCK_ROWS if covariance else max(1, BLOCK_VALUES // width)
    starts = range(0, len(raw), max(block_rows, block_rows * len(raw) // wanted))
    origin = plain.apply(raw.read(0, ORIGIN_ROWS)).mean(0, dtype=np.float64).astype(np.float32)

    def sums(task: int) -> tuple[int, np.ndarray, np.ndarray]:
        count, total, squares = 0, np.zeros(width), np.zeros((width, width) if covariance else width)
        for start in starts[task::FIT_TASKS]:
            rows = plain.apply(raw.read(start, start + block_rows))
            rows -= origin
            count += len(rows)
            total += rows.sum(0)
            squares += rows.T @ rows if covariance else np.einsum("ij,ij->j", rows, rows)
        return count, total, squares

    parts = mapped(sums, range(min(FIT_TASKS, len(starts))), threads)
    count, total, squares = functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]), parts)
    mean = total / count
    return origin + mean, squares / count - (np.outer(mean, mean) if covariance else mean**2)
