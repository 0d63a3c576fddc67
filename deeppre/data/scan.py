"""One pass over all the rows, a block at a time, on several threads."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import xxhash

from deeppre.data.dataset import Dataset
from deeppre.parts import Part
from deeppre.threads import map_ahead

# A block is long enough that threads seldom need the interpreter's lock, and a thread takes a few blocks at a time.
# Both sizes follow from the shape alone, so a result does not depend on the thread count or the storage.
# Checkpoints hold a hash of these blocks, so their size belongs to that format.
BLOCK_VALUES, MIN_BLOCK_ROWS = 2**19, 128
BLOCKS_PER_TASK = 4

Summary = TypeVar("Summary")


def scan(
    dataset: Dataset,
    summarise: Callable[[int, np.ndarray], Summary],
    merge: Callable[[Summary, Summary], Summary],
    threads: int,
    part: Part,
) -> Summary | None:
    """Of about that part of the rows, or None if that has no block. `summarise` gets a block's start and its rows."""
    block_rows = min(len(dataset), max(MIN_BLOCK_ROWS, BLOCK_VALUES // dataset.shape[1]))
    starts = range(0, len(dataset), block_rows)
    tasks = [starts[first : first + BLOCKS_PER_TASK] for first in range(0, len(starts), BLOCKS_PER_TASK)]
    if not (tasks := tasks[part.of(len(tasks))]):
        return None

    def run_task(starts: range) -> Summary:
        buffer = dataset.empty_rows(block_rows)
        summaries = (summarise(start, dataset.read(start, start + block_rows, buffer)) for start in starts)
        return functools.reduce(merge, summaries)

    # Threads would each decode the same stored rows again.
    threads = 1 if dataset.rows_stored_together > block_rows else threads
    return functools.reduce(merge, map_ahead(run_task, tasks, threads))


def hash_block(start: int, rows: np.ndarray) -> int:
    """The start goes into it, so that blocks can be joined in any order and still not change places unnoticed."""
    state = xxhash.xxh3_128(f"{start} {rows.dtype.str} {rows.shape}".encode())
    state.update(np.ascontiguousarray(rows).data)  # which lets other threads run
    return int(state.intdigest())
