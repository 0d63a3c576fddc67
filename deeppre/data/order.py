"""The order in which an epoch visits the rows: a function of the seed, the epoch and the data's shape alone.

The rows are cut into blocks, which a file reads quickly. Blocks are dealt into windows, which fit in memory, and the
rows of a window are shuffled. Every window gets one block from each stretch of the data, so that a file sorted by class
gives each window its share of every class.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

BLOCK_VALUES = 2**16
MAX_BLOCK_ROWS = 4096
BLOCKS_PER_WINDOW = 256
# Bounds the window of very wide data, whose blocks are single rows.
WINDOW_VALUES = 2**24


class Window(NamedTuple):
    """The blocks that begin at rows `starts` (ascending), laid end to end and then visited in `order`."""

    starts: np.ndarray
    order: np.ndarray


class RowOrder:
    def __init__(self, shape: tuple[int, int], shuffle: bool, seed: int, most_rows: int | None = None) -> None:
        """A window kept to `most_rows` gets shorter blocks before it gets fewer, so that it stays as well mixed."""
        self.n_rows = shape[0]
        most_rows = min(max(1, WINDOW_VALUES // shape[1]), most_rows or WINDOW_VALUES)
        most_blocks = min(BLOCKS_PER_WINDOW, most_rows)
        self.block_rows = min(max(1, BLOCK_VALUES // shape[1]), MAX_BLOCK_ROWS, self.n_rows, most_rows // most_blocks)
        n_blocks = -(-self.n_rows // self.block_rows)
        self.n_windows = -(-n_blocks // most_blocks)
        self._blocks_per_window = -(-n_blocks // self.n_windows)
        self.window_rows = self._blocks_per_window * self.block_rows
        self.shuffle = shuffle
        self._seed = seed

    def windows(self, epoch: int) -> Iterator[Window]:
        random = self._random(epoch)
        starts = np.arange(self.n_windows * self._blocks_per_window) * self.block_rows
        if self.shuffle:
            dealt = random.permuted(starts.reshape(-1, self.n_windows), axis=1).T
        else:
            dealt = starts.reshape(self.n_windows, -1)
        for hand in dealt:
            hand = hand[hand < self.n_rows]
            count = int(np.minimum(self.n_rows - hand, self.block_rows).sum())
            yield Window(hand, random.permutation(count) if self.shuffle else np.arange(count))

    def whole(self, epoch: int) -> np.ndarray:
        """The same sequence as row numbers, for data that is all in memory."""
        if not self.shuffle:
            return np.arange(self.n_rows)
        if self.n_windows == 1:
            return self._random(epoch).permutation(self.n_rows)
        within = np.arange(self.block_rows)
        return np.concatenate([np.add.outer(starts, within).ravel()[order] for starts, order in self.windows(epoch)])

    def _random(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(epoch,)))
