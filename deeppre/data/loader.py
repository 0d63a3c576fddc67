"""Hands rows to an engine a chunk at a time, reading the next chunk while this one is used."""

import itertools
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple, Self, TypeVar

import numpy as np

from deeppre.cpus import available_cpus
from deeppre.data.dataset import Dataset
from deeppre.data.order import RowOrder, Window, largest_share, window_rows
from deeppre.data.split import chosen_rows
from deeppre.data.spool import copied, copied_if_it_pays
from deeppre.errors import UsageError
from deeppre.parts import WHOLE, Part
from deeppre.threads import map_ahead

# The size of the pieces in which data is read from end to end.
PIECE_VALUES = 2**23
# One thread reads about as fast as this many train.
CPUS_PER_READER = 8

Item = TypeVar("Item")


class Chunk(NamedTuple):
    """Train on `rows[order]`, batch by batch. Valid until the next chunk is asked for; never to be written to.

    `rows` is C-contiguous and of float32, float64 or uint8; `order` is int64. Only a chunk that ends an epoch can
    end in a short batch.
    """

    rows: np.ndarray
    order: np.ndarray
    epoch: int
    labels: np.ndarray | None = None  # one for each of `rows`


class Loader:
    """Every row once an epoch, in an order that depends on the seed, the epoch, the batch size and the data's shape.

    Leaving the `with` block joins the loader's thread. `wait_seconds` adds up the time spent waiting for reads.
    `memory` caps the bytes of the buffers; a cap that shrinks them changes the order. With a `part`, each batch is laid
    out like the data, only the rows for that part of it are read, and the rest of a chunk's `order` means nothing.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        shuffle: bool,
        seed: int,
        memory: int | None = None,
        labels: np.ndarray | None = None,
        part: Part | None = None,
    ) -> None:
        if batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
        self.wait_seconds = 0.0
        self._memory = memory
        batch_size, most_rows = min(batch_size, len(dataset)), window_rows(dataset.shape[1])
        if memory is not None and dataset.in_place() is None:
            share = largest_share(dataset.shape, batch_size, shuffle, part or WHOLE)
            memory = int(memory / share)  # what it allows for whole batches
            one_window = len(dataset) <= max(most_rows, batch_size)
            if (len(dataset) if one_window else 2 * max(most_rows, batch_size)) * _row_bytes(dataset) > memory:
                most_rows = _rows_within(memory, dataset, batch_size)
        self._order = RowOrder(dataset.shape, batch_size, shuffle, most_rows, part or WHOLE)
        self._seed, self._batch_size, self._mixes = seed, batch_size, shuffle and part is None
        if part and part != WHOLE:
            own = self._order.own_rows
            dataset, labels = chosen_rows(dataset, own), None if labels is None else labels[own]
        self._dataset, self._labels, self._resident = dataset, labels, dataset.in_place()
        self.streams = self._resident is None and len(dataset) > most_rows and len(dataset) > self._order.window_rows
        self._buffers: list[np.ndarray] = []
        self._stream = ExitStack()
        self._files = ExitStack()

    def chunks(self, first_epoch: int, n_epochs: int) -> Iterator[Chunk]:
        """The chunks of these epochs. A new call ends the last, and takes its buffers."""
        self._stream.close()
        epochs = range(first_epoch, first_epoch + n_epochs)
        chunks = self._from_storage(epochs) if self.streams else self._from_memory(epochs)
        return self._stream.enter_context(closing(chunks))

    def joined(self, first_epoch: int, n_epochs: int) -> Chunk:
        """These epochs as one chunk, unless it `streams`, once `chunks` has given one. Any thread may call it."""
        parts = list(self._from_memory(range(first_epoch, first_epoch + n_epochs)))
        return parts[-1]._replace(order=np.concatenate([part.order for part in parts]))

    def close(self) -> None:
        with self._files:
            self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _from_memory(self, epochs: range) -> Generator[Chunk, None, None]:
        if self._resident is None:
            began = time.perf_counter()
            self._resident = self._dataset.read(0, len(self._dataset)), None
            self.wait_seconds += time.perf_counter() - began
        rows, kept = self._resident
        labels = self._labels
        if labels is not None and kept is not None:
            labels = np.zeros((len(rows), *labels.shape[1:]), labels.dtype)
            labels[kept] = self._labels
        for epoch, laid_out in zip(epochs, self._order.wholes(self._seed, epochs), strict=True):
            order = self._mixed(laid_out, epoch)
            yield Chunk(rows, order if kept is None else kept.take(order), epoch, labels)

    def _mixed(self, order: np.ndarray, epoch: int) -> np.ndarray:
        """Unless a batch has parts, the rows within it are shuffled too, for those who learn them one by one."""
        if not self._mixes:
            return order
        within = np.random.default_rng([self._seed, epoch]).permutation(self._batch_size)
        places = (np.arange(0, len(order), self._batch_size)[:, None] + within).ravel()
        return order[places[places < len(order)]]

    def _from_storage(self, epochs: range) -> Generator[Chunk, None, None]:
        began = time.perf_counter()
        if not self._buffers:
            if self._order.shuffle:  # Tall chunks would be decoded many times in each epoch, so they must be copied.
                is_tall = self._dataset.rows_stored_together > 2 * self._order.block_rows
                copy = copied(self._dataset, budget=0) if is_tall else copied_if_it_pays(self._dataset, self._memory)
                self._dataset = self._files.enter_context(copy)
            self._buffers = [self._dataset.empty_rows(self._order.window_rows) for _ in range(2)]
        windows = zip(self._order.windows(self._seed, epochs), itertools.cycle(self._buffers))
        with closing(_prefetched(self._read(epoch, window, buffer) for (epoch, window), buffer in windows)) as chunks:
            for chunk in chunks:
                self.wait_seconds += time.perf_counter() - began
                yield chunk
                began = time.perf_counter()

    def _read(self, epoch: int, window: Window, buffer: np.ndarray) -> Chunk:
        """Runs on the loader's thread."""
        places = np.column_stack([window.starts, window.lengths, window.lengths.cumsum()])[window.lengths > 0].tolist()
        # Threads would each decode the same stored rows again.
        readers = 1 if self._dataset.rows_stored_together > 1 else max(1, available_cpus() // CPUS_PER_READER)

        def read(share: list[list[int]]) -> None:
            for start, count, end in share:
                self._dataset.read_into(buffer[end - count : end], start)

        list(map_ahead(read, [places[first::readers] for first in range(readers)], readers))
        labels = None if self._labels is None else self._labels[window.numbers]
        return Chunk(buffer[: window.lengths.sum()], self._mixed(window.order, epoch), epoch, labels)


def blocks(dataset: Dataset, memory: int | None = None) -> Generator[tuple[int, np.ndarray], None, None]:
    """All rows in order, as (start, rows) pieces typed like a chunk's. Each is valid until the next is asked for.

    A caller that may stop early wraps this in `contextlib.closing`, which joins the reading thread. `memory` caps the
    bytes of the two buffers.
    """
    resident, step = dataset.in_place(), min(len(dataset), max(1, PIECE_VALUES // dataset.shape[1]))
    if memory is not None:
        step = min(step, _rows_within(memory, dataset, 1))
    starts, buffers = range(0, len(dataset), step), itertools.cycle(dataset.empty_rows(step) for _ in range(2))
    pieces = ((start, dataset.read(start, start + step, next(buffers))) for start in starts)
    needs_no_thread = len(starts) == 1 or (resident is not None and resident[1] is None)
    return pieces if needs_no_thread else _prefetched(pieces)


def _row_bytes(dataset: Dataset) -> int:
    return dataset.shape[1] * dataset.row_dtype.itemsize


def _rows_within(memory: int, dataset: Dataset, least: int) -> int:
    """The rows that each of two buffers can have."""
    if memory < (needed := 2 * least * _row_bytes(dataset)):
        raise UsageError(
            f"Reading {dataset.name} {least} row(s) at a time takes {needed:,} bytes, but its buffers are "
            f"capped at {memory:,}. They get half of --memory: raise that, or use smaller batches."
        )
    return memory // (2 * _row_bytes(dataset))


def _prefetched(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Run an iterator on a thread, one item ahead. Its errors surface here."""
    with ThreadPoolExecutor(1, "deeppre-loader") as thread:
        ahead = thread.submit(lambda: next(items, None))
        while (item := ahead.result()) is not None:
            ahead = thread.submit(lambda: next(items, None))
            yield item
