"""Collects rows of unknown number: in memory at first, and in a file with no name once they outgrow it."""

import math
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.memory import SURELY_FITS, available_memory
from deeppre.data.raw import RawDataset
from deeppre.data.temporary import temporary_file, write_at

MAX_RESIDENT_BYTES = 2**28


class Spool:
    """`expected` is a guess at the number of rows. Closing it removes the file, unless `dataset` has taken that."""

    def __init__(self, name: str, sample_shape: tuple[int, ...], dtype: DTypeLike, expected: int = 0) -> None:
        self._name, self._shape, self._expected = name, sample_shape, expected
        self._rows = np.empty((0, *sample_shape), dtype)
        self._row_bytes = math.prod(sample_shape) * self._rows.itemsize
        self._held = self._written = 0
        self._file: IO[bytes] | None = None

    def extend(self, count: int) -> np.ndarray:
        """The next `count` rows, for the caller to fill and then forget."""
        if self._held + count > len(self._rows):
            self._make_room(count)
        self._held += count
        return self._rows[self._held - count : self._held]

    def dataset(self) -> Dataset:
        if self._file is None:
            self._rows.resize((self._held, *self._shape), refcheck=False)  # No view of it is used again.
            return ArrayDataset(self._rows, self._name)
        self._write()
        dataset = RawDataset(self._file, 0, (self._written, *self._shape), self._rows.dtype, self._name)
        dataset.on_close, self._file = self._file.close, None
        return dataset

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _make_room(self, count: int) -> None:
        needed = max(self._held + count, self._expected)
        room = few = min(SURELY_FITS, MAX_RESIDENT_BYTES) // self._row_bytes
        if self._file is None and needed > few:
            room = min(MAX_RESIDENT_BYTES, available_memory() // 4) // self._row_bytes
        if self._file is not None or needed > room:
            self._write()
            room = max(count, few)
        elif not self._held:  # The first rows, or the guess, may well be all.
            room = needed
        if room != len(self._rows):
            held, self._rows = self._rows[: self._held], np.empty((room, *self._shape), self._rows.dtype)
            self._rows[: self._held] = held  # Pages cost nothing until they are written.

    def _write(self) -> None:
        if self._file is None:
            self._file = temporary_file(self._expected * self._row_bytes, self._name)
        write_at(self._file, self._written * self._row_bytes, self._rows[: self._held], self._name)
        self._written, self._held = self._written + self._held, 0
