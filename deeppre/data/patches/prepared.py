"""Finds the preparation that suits raw patches, and applies it as they are read."""

import functools
import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from deeppre.blas import one_blas_thread
from deeppre.data.checks import require_finite
from deeppre.data.dataset import Dataset, DatasetView
from deeppre.data.preparation import PatchPreparation
from deeppre.errors import UsageError
from deeppre.options.patches import PatchOptions
from deeppre.threads import map_ahead

BLOCK_VALUES = 2**17  # A block stays in the cache while it is prepared.
WHITENED_ROWS = 1024  # in a block, since BLAS packs the whitening matrix anew for each
DEVIATION_ROWS, COVARIANCE_ROWS = 2**14, 2**18  # about how many patches each is measured on
FIT_TASKS = 8
# Times a patch's number of values. Fine detail is mostly noise, and the more of it there is, the more units it takes.
WHITENING_EPSILON = 1e-3
CONTRAST_FLOOR = 0.01  # of the average patch's variance. It keeps the noise of a flat patch from being magnified
ORIGIN_ROWS = 64  # Sums are of the distances from their mean, which keeps digits.


class PreparedDataset(DatasetView):
    """Raw patches, prepared as they are read. Closing it closes them."""

    def __init__(self, raw: Dataset, preparation: PatchPreparation, threads: int = 1) -> None:
        super().__init__(raw, (len(raw), *preparation.sample_shape), np.dtype(preparation.dtype))
        self.preparation, self.on_close = preparation, raw.close
        self._preparation, self._threads = preparation, threads
        # BLAS's last digits depend on the blocks, so a copy of whitened patches would have another checksum.
        self.is_computed &= preparation.whitening is None

    def read_into(self, out: np.ndarray, start: int) -> None:
        def prepare(first: int) -> None:
            rows = self.source.read(start + first, start + min(first + step, len(out)))
            require_finite(self.source, start + first, rows)  # Clipping would hide an infinity.
            out[first : first + step] = self._preparation.apply(rows)

        whitens = self._preparation.whitening is not None
        step = WHITENED_ROWS if whitens else max(1, BLOCK_VALUES // self.shape[1])
        threads = min(self._threads, len(out) // step)
        with one_blas_thread() if whitens and threads > 1 else nullcontext():
            list(map_ahead(prepare, range(0, len(out), step), threads))


def fit_preparation(raw: Dataset, options: PatchOptions, dtype: str, threads: int) -> PatchPreparation:
    """From blocks spread through `raw`."""
    remove_mean, squash = options.remove_mean, options.squash
    epsilon = (options.epsilon or WHITENING_EPSILON * raw.shape[1]) if options.whiten else None
    plain = PatchPreparation(raw.sample_shape, remove_mean, None, dtype, whole_pixels=raw.dtype.kind != "f")
    if options.normalize_contrast:
        mean, variances = _moments(raw, replace(plain, remove_mean=True, dtype="float32"), False, threads)
        if not (variance := float(np.mean(variances + mean**2))) > 0:
            raise _no_contrast(raw)
        plain = replace(plain, contrast_floor=CONTRAST_FLOOR * variance)
    if not squash and epsilon is None:
        return plain
    is_wide = not (remove_mean or options.normalize_contrast) and raw.row_dtype == np.float64
    level = raw.read(0, 1).mean(keepdims=True)[0] if is_wide else np.zeros(1, np.float32)
    levelled = replace(plain, dtype="float32", centre=level if is_wide else None)
    # A threaded BLAS would make the last digits depend on the number of cores.
    with one_blas_thread():
        mean, spread = _moments(raw, levelled, epsilon is not None, threads)
        variance = float(np.trace(spread) if spread.ndim == 2 else spread.sum()) / len(mean)
        if not variance > 1e-12 * float(np.mean(mean**2)):
            raise _no_contrast(raw)
        if epsilon is None:
            centre = None if remove_mean else np.full(len(mean), mean.mean(), np.float32) + level
            return replace(plain, deviation=math.sqrt(variance + mean.var()), centre=centre)
        values, vectors = np.linalg.eigh(spread)
        values = values.clip(0)  # Removing the means leaves one at zero, which rounding may push below.
        gains = (values + epsilon * variance) ** -0.5
        whitening = ((vectors * gains) @ vectors.T).astype(np.float32)
    deviation = math.sqrt(np.mean(values * gains**2)) if squash else None
    return replace(plain, deviation=deviation, centre=mean.astype(np.float32) + level, whitening=whitening)


def _no_contrast(raw: Dataset) -> UsageError:
    return UsageError(f"The {raw.name} are all alike, so they have no scale. Give images with some contrast.")


def _moments(raw: Dataset, plain: PatchPreparation, covariance: bool, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The features' means, and their covariance or only their variances. Sums run in an order that the shape fixes."""
    width = raw.shape[1]
    wanted = COVARIANCE_ROWS if covariance else DEVIATION_ROWS
    block_rows = WHITENED_ROWS if covariance else max(1, BLOCK_VALUES // width)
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

    parts = map_ahead(sums, range(min(FIT_TASKS, len(starts))), threads)
    count, total, squares = functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]), parts)
    mean = total / count
    return origin + mean, squares / count - (np.outer(mean, mean) if covariance else mean**2)
