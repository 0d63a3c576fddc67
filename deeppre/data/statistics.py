"""Each column's range, mean and variance, from one pass over the data."""

import functools
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from deeppre.cpus import MAX_PYTHON_THREADS
from deeppre.data.checks import is_finite, not_finite_error
from deeppre.data.dataset import Dataset
from deeppre.data.pool import mapped
from deeppre.parts import WHOLE, Part

if TYPE_CHECKING:
    from deeppre.data.scaling import Scaling

# A block stays in the cache for all of NumPy's passes over it, and a thread takes a few blocks at a time.
# Both sizes follow from the shape alone, so the sums do not depend on the thread count or the storage.
BLOCK_VALUES = 2**17
MIN_BLOCK_ROWS = 32
BLOCKS_PER_TASK, MIN_TASK_ROWS = 8, 1024  # each task ends in work on whole rows under the interpreter's lock
# Where an estimate will do, data of at least this many rows and values has only one block in eight summed.
LARGE_ROWS, LARGE_VALUES = 2**13, 2**24
# Below this width NumPy is faster down a column than along a row.
NARROW = 64
# Ranges whose squares float32 can sum without overflow or underflow.
FLOAT32_SPANS = (1e-15, 1e15)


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


def measure(dataset: Dataset, threads: int = 1, estimate: bool = False) -> Statistics:
    """Read the data once. Raises UsageError at the first value that is not finite or does not fit float32.

    With `estimate`, large data's mean and variance come from an eighth of its rows, spread evenly. Ranges stay exact.
    """
    return cast(Statistics, measure_part(dataset, threads, estimate, WHOLE))


def measure_part(dataset: Dataset, threads: int, estimate: bool, part: Part) -> Statistics | None:
    """Of about that part of the rows, or None if that is too few to be worth reading. All parts merge to the whole."""
    sampled = estimate and len(dataset) >= LARGE_ROWS and len(dataset) * dataset.shape[1] >= LARGE_VALUES
    block_rows = min(len(dataset), max(MIN_BLOCK_ROWS, BLOCK_VALUES // dataset.shape[1]))
    blocks = max(BLOCKS_PER_TASK, MIN_TASK_ROWS // block_rows)
    starts = range(0, len(dataset), block_rows * blocks)
    if not (starts := starts[part.of(len(starts))]):
        return None
    task = _Measurer(dataset, block_rows, blocks, max(1, blocks // 8) if sampled else blocks).measure_task
    # Threads would each decode the same stored rows again.
    threads = 1 if dataset.rows_stored_together > block_rows else min(threads, MAX_PYTHON_THREADS)
    return functools.reduce(Statistics.merge, mapped(task, starts, threads))


class _Measurer(threading.local):
    """Every thread gets buffers of its own."""

    def __init__(self, dataset: Dataset, block_rows: int, blocks: int, summed_blocks: int) -> None:
        self.dataset = dataset
        self.blocks, self.summed_blocks = blocks, summed_blocks
        self.block_rows = block_rows
        self.buffer = dataset.empty_rows(block_rows)
        narrow = dataset.shape[1] < NARROW
        self.work = np.empty(self.buffer.shape, np.result_type(dataset.row_dtype, np.float32), "F" if narrow else "C")

    def measure_task(self, start: int) -> Statistics:
        statistics = self._measure(start, self.work)
        if self.work.dtype == np.float32:
            span = statistics.high - statistics.low
            if span.max() > FLOAT32_SPANS[1] or span.min(where=span > 0, initial=1) < FLOAT32_SPANS[0]:
                return self._measure(start, np.empty_like(self.work, np.float64))
        return statistics

    @np.errstate(all="ignore")
    def _measure(self, start: int, work: np.ndarray) -> Statistics:
        count = min(self.block_rows * self.blocks, len(self.dataset) - start)
        firsts = range(start, start + count, self.block_rows)
        partial = np.empty((5, len(firsts), work.shape[1]), work.dtype)
        sizes = np.empty((len(firsts), 1))
        for block, first in enumerate(firsts):
            rows = self.dataset.read(first, first + self.block_rows, self.buffer)
            sizes[block] = len(rows)
            sums = partial[2:, block] if block < self.summed_blocks else None
            _sum_block(rows, work[: len(rows)], partial[0, block], partial[1, block], sums)
        if not is_finite(partial[:2]):
            raise not_finite_error(self.dataset, start)
        low, high = partial[0].min(0).astype(np.float64), partial[1].max(0).astype(np.float64)
        origin, total, squares = partial[2:, : self.summed_blocks].astype(np.float64)  # Each (blocks, features).
        sizes = sizes[: self.summed_blocks]
        offset = total / sizes
        means = origin - origin[0] + offset
        mean = (sizes * means).sum(0) / sizes.sum()
        variance = (squares - total * offset + sizes * (means - mean) ** 2).sum(0) / sizes.sum()
        return Statistics(count, low, high, origin[0] + mean, np.maximum(variance, 0))


def _sum_block(rows: np.ndarray, work: np.ndarray, low: np.ndarray, high: np.ndarray, sums: np.ndarray | None) -> None:
    """Sums are of the distances from the block's first row, which keeps the digits of faint data on a large offset."""
    stored = rows
    narrow = work.shape[1] < NARROW
    if narrow or (rows.dtype != work.dtype and sums is not None):
        work[...] = rows
        rows = work
    low[...] = np.minimum.reduce(rows if narrow else stored)
    high[...] = np.maximum.reduce(rows if narrow else stored)
    if sums is None:
        return
    origin, total, squares = sums
    origin[...] = rows[0]
    np.subtract(rows, origin, out=work)
    np.add.reduce(work, out=total)
    if narrow:  # These columns are long, and `reduce` adds them pairwise.
        np.add.reduce(np.square(work, out=work), out=squares)
    else:
        np.einsum("ij,ij->j", work, work, out=squares)
