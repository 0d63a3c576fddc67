"""One pass over all the rows, a block at a time, on several threads."""

import functools
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import xxhash

from deeppre.data.dataset import Dataset
from deeppre.parts import Part
from deeppre.threads import map_ahead

# A block is long enough that threads seldom need the interpreter's lock, and a thread takes a few blocks at a time.
# Both sizes follow from the shape alone, so a result does not depend on the thread count or the storage.
BLOCK_VALUES, BLOCKS_PER_TASK = 2**19, 4
# A block is whole pieces. Checkpoints hold a hash of the pieces, so their size belongs to that format.
PIECE_VALUES, MIN_PIECE_ROWS = 2**17, 128

Summary = TypeVar("Summary")


def scan(
    dataset: Dataset,
    summarise: Callable[[int, np.ndarray], Summary],
    merge: Callable[[Summary, Summary], Summary],
    threads: int,
    part: Part,
) -> Summary | None:
    """Of about that part of the rows, or None if that has no block. `summarise` gets a block's start and its rows."""
    piece_rows = _piece_rows(dataset.shape[1])
    block_rows = min(len(dataset), piece_rows * max(1, BLOCK_VALUES // (piece_rows * dataset.shape[1])))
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


def _piece_rows(width: int) -> int:
    return max(MIN_PIECE_ROWS, PIECE_VALUES // width)


def hash_block(start: int, rows: np.ndarray) -> int:
    height = _piece_rows(rows.shape[1])
    hashes = (hash_piece(start + first, rows[first : first + height]) for first in range(0, len(rows), height))
    return functools.reduce(operator.xor, hashes)


def hash_piece(start: int, rows: np.ndarray) -> int:
    """The start goes into it, so that pieces can be joined in any order and still not change places unnoticed."""
    state = xxhash.xxh3_128(f"{start} {rows.dtype.str} {rows.shape}".encode())
    state.update(np.ascontiguousarray(rows).data)  # which lets other threads run
    return int(state.intdigest())
