"""The order in which an epoch visits the rows: a function of the seed, the epoch, the batch size and the data's shape.

The data is cut into equal lanes, and every batch is laid out like the data: its first rows come from the first lane,
and so on. A file sorted by class thus gives each batch its share of every class, and whoever trains on one part of
every batch needs one part of the data, the same in every epoch.

An epoch is cut into windows of whole batches, which fit in memory. A window gets a block, which a file reads quickly,
from each stretch of each lane, and the rows that it has of a lane are shuffled.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from deeppre.parts import WHOLE, Part

BLOCK_VALUES = 2**16
MAX_BLOCK_ROWS = 4096
BLOCKS_PER_WINDOW = 256  # also the most lanes
WINDOW_VALUES = 2**24  # bounds the window of very wide data
# Rows are shuffled by sorting words that hold a lane, random bits and a place in the window.
LANE_SHIFT, RANDOM_BITS, PLACE_BITS = 56, np.uint64(0x00FFFFFF00000000), np.uint64(0xFFFFFFFF)
FEW_ROWS, EPOCHS_AT_ONCE = 2**16, 16


class Window(NamedTuple):
    """The blocks of `lengths` rows from rows `starts` (ascending), laid end to end and then visited in `order`."""

    starts: np.ndarray
    lengths: np.ndarray
    order: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        """Of its rows, as they are laid."""
        return row_numbers(self.starts, self.lengths)


def row_numbers(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    ends = lengths.cumsum()
    return np.arange(ends[-1]) + (starts + lengths - ends).repeat(lengths)


def window_rows(width: int) -> int:
    return max(1, min(WINDOW_VALUES // width, BLOCKS_PER_WINDOW * min(max(1, BLOCK_VALUES // width), MAX_BLOCK_ROWS)))


def largest_share(batch_size: int, part: Part) -> float:
    """Of the rows, that any part like this one reads: it may have only some of its first and last lanes."""
    lanes = min(batch_size, BLOCKS_PER_WINDOW)
    return min(1, (-(-lanes // part.among) + 1) / lanes)


class RowOrder:
    """With a `part`, rows are numbered among `own_rows`, and an order is right only in that part of each batch."""

    def __init__(
        self, shape: tuple[int, int], batch_size: int, shuffle: bool, most_rows: int | None = None, part: Part = WHOLE
    ) -> None:
        """A window kept to `most_rows` gets shorter blocks before it gets fewer, so that it stays as well mixed."""
        self.shuffle = shuffle
        self._size = size = min(batch_size, shape[0])
        self._full, self._rest = divmod(shape[0], size)
        steps, most_rows = self._full + bool(self._rest), most_rows or window_rows(shape[1])
        self.n_windows = 1 if shape[0] <= most_rows else -(-steps // max(1, most_rows // size))
        batches = np.minimum(np.arange(self.n_windows + 1) * steps // self.n_windows, self._full)  # whole ones, so far
        self._batches = np.diff(batches)

        # The places that each lane has in a whole batch and in the short one. Without shuffling, the part is one lane.
        lanes = min(size, BLOCKS_PER_WINDOW)
        self._lanes = own = part.around(lanes)
        if shuffle:
            self._edges = [np.arange(own.start, own.stop + 1) * n // lanes for n in (size, self._rest)]
        else:
            self._edges = [np.array([part.around(n).start, part.around(n).stop]) for n in (size, self._rest)]
        wide, short = self._widths = [np.diff(edges) for edges in self._edges]
        self._stretches = min(BLOCKS_PER_WINDOW // (lanes if shuffle else 1), int(self._batches.max()))
        shares = np.diff(
            (batches + np.arange(self._stretches)[:, None]) // self._stretches
        )  # they add up to `_batches`
        self._lengths = wide[:, None, None] * shares  # lanes, stretches, windows
        self._lengths[:, -1, -1] += short
        self._lengths = self._lengths.reshape(-1, self.n_windows)
        self.window_rows = int(self._lengths.sum(0).max())
        self.block_rows = -(-self.window_rows // len(self._lengths))
        self._forms: dict[tuple[int, bool], tuple[np.ndarray, np.ndarray, int]] = {}

    @property
    def own_rows(self) -> np.ndarray:
        """The numbers, ascending, of the rows that the part may get."""
        (first, first_short), (wide, short) = (e[0] for e in self._edges), (w.sum() for w in self._widths)
        if self.shuffle:
            return self._full * first + first_short + np.arange(self._full * wide + short)
        starts = np.arange(self._full + 1) * self._size + np.repeat([first, first_short], [self._full, 1])
        return row_numbers(starts, np.repeat([wide, short], [self._full, 1]))

    def windows(self, seed: int, epoch: int) -> Iterator[Window]:
        random = _random(seed, epoch)
        starts = self._deal(random)
        for n, batches in enumerate(self._batches.tolist()):
            if self._lengths[:, n].any():
                (order,) = self._orders([random], batches, self._rest * (n == self.n_windows - 1))
                yield Window(starts[:, n], self._lengths[:, n], order)
            else:  # a short batch with nothing in this part, so any row will do
                yield Window(np.zeros(1, np.int64), np.ones(1, np.int64), np.zeros(self._rest, np.int64))

    def wholes(self, seed: int, epochs: range) -> Iterator[np.ndarray]:
        """Each epoch's sequence as row numbers, for data that is all in memory. Short ones are made together."""
        together = max(1, min(EPOCHS_AT_ONCE, FEW_ROWS // (self._full * self._size)))
        if self.n_windows == 1:
            for first in range(0, len(epochs), together):
                randoms = [_random(seed, epoch) for epoch in epochs[first : first + together]]
                yield from self._orders(randoms, self._full, self._rest)
        else:
            for epoch in epochs:
                yield np.concatenate([window.numbers.take(window.order) for window in self.windows(seed, epoch)])

    def _orders(self, randoms: list[np.random.PCG64], batches: int, rest: int) -> np.ndarray:
        """Of a window with this many whole batches and `rest` rows more: a row for each generator."""
        words, places, before = self._form(batches, bool(rest))
        if not self.shuffle or (self._full, self._rest) == (1, 0):  # or there is only one batch to be in
            return places[None].repeat(len(randoms), 0)
        keys, after = np.empty((len(randoms), len(words)), np.uint64), len(places) - before - len(words)
        for own, random in zip(keys, randoms, strict=True):  # the other parts' draws are skipped
            own[...] = (random.advance(before) if before else random).random_raw(len(words))
            if after:
                random.advance(after)
        keys &= RANDOM_BITS
        keys |= words
        keys.sort()
        keys &= PLACE_BITS
        return keys.view(np.int64).take(places, axis=1)

    def _deal(self, random: np.random.PCG64) -> np.ndarray:
        """The first row of each block: the windows take a stretch's blocks in a random order."""
        lengths = self._lengths
        if not self.shuffle or self.n_windows == 1:
            return (lengths.T.cumsum().reshape(lengths.T.shape) - lengths.T).T
        own = slice(self._lanes.start * self._stretches, self._lanes.stop * self._stretches)
        in_turn = np.broadcast_to(np.arange(self.n_windows), (BLOCKS_PER_WINDOW, self.n_windows))
        takers = np.random.Generator(random).permuted(in_turn, axis=1)[own]
        dealt, starts = np.take_along_axis(lengths, takers, 1), np.empty_like(lengths)
        np.put_along_axis(starts, takers, dealt.cumsum().reshape(dealt.shape) - dealt, 1)
        return starts

    def _form(self, batches: int, short: bool) -> tuple[np.ndarray, np.ndarray, int]:
        """A window's words for sorting; which row, lane by lane, each place takes; and the rows of earlier parts."""
        if (batches, short) not in self._forms:
            wide, narrow = self._widths[0], self._widths[1] * short
            counts = wide * batches + narrow
            firsts = counts.cumsum() - counts
            places = np.zeros(batches * self._size + self._rest * short, np.int64)
            whole, last = places[: batches * self._size].reshape(batches, self._size), places[batches * self._size :]
            own, own_short = (slice(edges[0], edges[-1]) for edges in self._edges)
            whole[:, own] = row_numbers(firsts, wide) + np.arange(batches)[:, None] * wide.repeat(wide)
            last[own_short] = row_numbers(firsts + batches * wide, narrow)
            words = np.arange(len(counts), dtype=np.uint64).repeat(counts) << LANE_SHIFT
            before = int(batches * own.start + short * own_short.start)
            self._forms[batches, short] = words | np.arange(len(words), dtype=np.uint64), places, before
        return self._forms[batches, short]


def _random(seed: int, epoch: int) -> np.random.PCG64:
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(epoch,)))


_kept_order = lru_cache(8)(RowOrder)


def row_order(shape: tuple[int, int], batch_size: int, shuffle: bool, most_rows: int, part: Part) -> RowOrder:
    """Laying out a few rows takes longer than training on them, and `partial_fit` does so again and again."""
    return (_kept_order if shape[0] <= FEW_ROWS else RowOrder)(shape, batch_size, shuffle, most_rows, part)
