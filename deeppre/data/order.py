"""The order in which an epoch visits the rows: a function of the seed, the epoch, the batch size and the data's shape.

The data is cut into equal lanes, and every batch is laid out like the data: its first rows come from the first lane,
and so on. A file sorted by class thus gives each batch its share of every class, and whoever trains on one part of
every batch needs one part of the data, the same in every epoch.

An epoch is cut into windows of whole batches, which fit in memory. A window gets a block, which a file reads quickly,
from each stretch of each lane. Each place in a batch then has a run of the window's rows, one for each batch. All
places go through their runs by one random cycle, which each enters at a random point of its own. So the rows at any two
places are independent, as after a shuffle, with no draw for each row.

The lanes that fill an epoch's short last batch are the same in every epoch, so their rows weigh more. Where that batch
is one of few, the data is simply shuffled, and every part keeps all of it.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from deeppre.parts import WHOLE, Part

BLOCK_VALUES = 2**16
MAX_BLOCK_ROWS = 4096
BLOCKS_PER_WINDOW = 256  # also the most lanes
WINDOW_VALUES = 2**24  # bounds the window of very wide data
FEW_BATCHES, EVEN_ROWS = 64, 4  # a short batch with this many rows for each lane draws evenly enough

Random: TypeAlias = np.random.Generator | None  # None where rows keep their order


class Window(NamedTuple):
    """The blocks of `lengths` rows from rows `starts` (ascending), laid end to end and then visited in `order`."""

    starts: np.ndarray
    lengths: np.ndarray
    order: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        """Of its rows, as they are laid."""
        ends = self.lengths.cumsum()
        return np.arange(ends[-1]) + (self.starts + self.lengths - ends).repeat(self.lengths)


def window_rows(width: int) -> int:
    return max(1, min(WINDOW_VALUES // width, BLOCKS_PER_WINDOW * min(max(1, BLOCK_VALUES // width), MAX_BLOCK_ROWS)))


def _would_be_lopsided(shape: tuple[int, int], batch_size: int, shuffle: bool) -> bool:
    full, rest = divmod(shape[0], batch_size)
    is_uneven = 0 < rest < EVEN_ROWS * min(batch_size, BLOCKS_PER_WINDOW)
    return shuffle and is_uneven and full < FEW_BATCHES and shape[0] <= window_rows(shape[1])


def largest_share(shape: tuple[int, int], batch_size: int, shuffle: bool, part: Part) -> float:
    """Of the rows, that any part like this one reads: it may have only some of its first and last lanes."""
    lanes = min(batch_size, BLOCKS_PER_WINDOW)
    return 1 if _would_be_lopsided(shape, batch_size, shuffle) else min(1, (-(-lanes // part.among) + 1) / lanes)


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
        self._n_windows = 1 if shape[0] <= most_rows else -(-steps // max(1, most_rows // size))
        self._n_lanes = lanes = min(size, BLOCKS_PER_WINDOW)
        self._plain = self._n_windows == 1 and _would_be_lopsided(shape, size, shuffle)
        self._lanes = own = (WHOLE if self._plain else part).around(lanes)
        # The places that the part may get, in a whole batch and in the short one.
        self._places = [
            slice(own.start * n // lanes, own.stop * n // lanes) if shuffle else part.around(n)
            for n in (size, self._rest)
        ]

    @property
    def own_rows(self) -> np.ndarray:
        """The numbers, ascending, of the rows that the part may get."""
        whole, short = self._places
        if self.shuffle:
            return np.arange(self._full * whole.start + short.start, self._full * whole.stop + short.stop)
        batches = np.arange(self._full)[:, None] * self._size + np.arange(whole.start, whole.stop)
        return np.append(batches, self._full * self._size + np.arange(short.start, short.stop))

    @property
    def window_rows(self) -> int:
        return int(self._lengths.sum(0).max())

    @property
    def block_rows(self) -> int:
        return -(-self.window_rows // len(self._lengths))

    def windows(self, seed: int, epochs: range) -> Iterator[tuple[int, Window]]:
        """Each with its epoch."""
        for epoch in epochs:
            for window in self._windows(self._generator(seed, epoch)):
                yield epoch, window

    def wholes(self, seed: int, epochs: range) -> Iterator[np.ndarray]:
        """Each epoch's sequence as row numbers, for data that is all in memory."""
        for epoch in epochs:
            windows = self._windows(self._generator(seed, epoch))
            yield np.concatenate([window.numbers.take(window.order) for window in windows])

    def _generator(self, seed: int, epoch: int) -> Random:
        """The seed's own stream, before any jump, is left to the first weights."""
        return np.random.Generator(np.random.PCG64(seed).jumped(epoch + 1)) if self.shuffle else None

    def _windows(self, random: Random) -> Iterator[Window]:
        starts = self._deal(random)
        for n, count in enumerate(np.diff(self._window_starts).tolist()):
            order = self._arrange(count, random)
            if self._lengths[:, n].any():
                yield Window(starts[:, n], self._lengths[:, n], order)
            else:  # a short batch with nothing in this part, so any row will do
                yield Window(np.zeros(1, np.int64), np.ones(1, np.int64), order)

    def _arrange(self, count: int, random: Random) -> np.ndarray:
        """The order of a window of `count` rows. All parts draw alike."""
        if self._plain and random:
            return random.permutation(count)
        order, (batches, rest) = np.zeros(count, np.int64), divmod(count, self._size)
        whole = order[: batches * self._size].reshape(batches, self._size)[:, self._places[0]]
        short = order[batches * self._size :][self._places[1]]
        if random is None:
            whole[...] = np.arange(whole.size).reshape(whole.shape)
            short[...] = np.arange(whole.size, whole.size + len(short))
            return order
        runs = np.arange(whole.shape[1]) * batches  # where each place's begins
        if rest:  # a lane's rows for the short batch lie after its runs
            wide, narrow = self._widths
            short[...] = np.arange(len(short)) + (wide.cumsum() * batches).repeat(narrow)
            runs += (narrow.cumsum() - narrow).repeat(wide)
        if batches > 1:
            cycle = random.permutation(batches)
            entries = random.bit_generator.random_raw(self._size)[self._places[0]] % batches
            from_each_entry = np.lib.stride_tricks.sliding_window_view(np.append(cycle, cycle), batches)
            np.add(from_each_entry[entries].T, runs, out=whole)
        else:
            whole[...] = runs
        if rest:
            self._exchange(random, whole, short)
        return order

    def _exchange(self, random: np.random.Generator, whole: np.ndarray, short: np.ndarray) -> None:
        """Swap the short batch's rows with others of their lanes, or it would have the same ones in every epoch."""
        wide, narrow = self._widths
        draws = (random.random(self._n_lanes)[self._lanes] * (counts := wide * len(whole) + narrow)).astype(np.int64)
        lanes = np.arange(len(narrow)).repeat(narrow)
        in_a_row = draws[lanes] + np.arange(self._places[1].start, self._places[1].stop)  # so no two are the same
        batches, places = np.divmod(in_a_row % counts[lanes], wide[lanes])
        moves = batches < len(whole)
        others = batches[moves], (places + (wide.cumsum() - wide)[lanes])[moves]
        short[moves], whole[others] = whole[others], short[moves]

    def _deal(self, random: Random) -> np.ndarray:
        """The first row of each block: the windows take a stretch's blocks in a random order."""
        lengths = self._lengths
        if random is None or self._n_windows == 1:
            return (lengths.T.cumsum().reshape(lengths.T.shape) - lengths.T).T
        in_turn = np.arange(self._n_windows)[None].repeat(BLOCKS_PER_WINDOW, 0)
        takers = random.permuted(in_turn, axis=1)[self._lanes.start * self._stretches :][: len(lengths)]
        taken = np.arange(len(lengths))[:, None], takers
        dealt, starts = lengths[taken], np.empty_like(lengths)
        starts[taken] = dealt.cumsum().reshape(dealt.shape) - dealt
        return starts

    @cached_property
    def _widths(self) -> np.ndarray:
        """How many places each lane has in a whole batch and in the short one. Without shuffling there is one lane."""
        if not self.shuffle:
            return np.array([[places.stop - places.start] for places in self._places])
        edges = np.array([[self._size], [self._rest]]) * np.arange(self._lanes.start, self._lanes.stop + 1)
        edges //= self._n_lanes
        return edges[:, 1:] - edges[:, :-1]

    @cached_property
    def _window_starts(self) -> np.ndarray:
        """In an epoch's sequence, and its end."""
        steps = np.arange(self._n_windows + 1) * (self._full + bool(self._rest)) // self._n_windows
        return np.minimum(steps * self._size, self._full * self._size + self._rest)

    @cached_property
    def _stretches(self) -> int:
        """Of each lane."""
        most_batches = int(np.diff(self._window_starts // self._size).max())
        return min(BLOCKS_PER_WINDOW // (self._n_lanes if self.shuffle else 1), most_batches)

    @cached_property
    def _lengths(self) -> np.ndarray:
        """Of the blocks: (lanes x stretches, windows)."""
        wide, narrow = self._widths
        batches_before = self._window_starts // self._size
        shares = np.diff((batches_before + np.arange(self._stretches)[:, None]) // self._stretches)
        lengths = wide[:, None, None] * shares  # the stretches' shares add up to a window's batches
        lengths[:, -1, -1] += narrow
        return lengths.reshape(-1, self._n_windows)
