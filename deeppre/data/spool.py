"""Collects rows of unknown number: in memory at first, and in a file with no name once they outgrow it."""

import math
from collections.abc import Iterable
from contextlib import closing
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.memory import available_memory
from deeppre.data.raw import RawDataset
from deeppre.data.temporary import temporary_file, write_values

MAX_RESIDENT_BYTES = 2**28


class Spool:
    """`expected` is a guess at the number of rows. Closing it removes the file, unless `dataset` has taken that."""

    def __init__(self, name: str, sample_shape: tuple[int, ...], dtype: DTypeLike, expected: int = 0) -> None:
        row_bytes = max(1, math.prod(sample_shape) * np.dtype(dtype).itemsize)
        room = min(MAX_RESIDENT_BYTES, available_memory() // 4) // row_bytes
        self._name, self._shape, self._expected_bytes = name, sample_shape, expected * row_bytes
        # Pages cost nothing until they are written. Rows that will not fit anyway go to the file as they come.
        self._rows = np.empty((room if expected <= room else 0, *sample_shape), dtype)
        self._held = self._written = 0
        self._file: IO[bytes] | None = None

    def extend(self, count: int) -> np.ndarray:
        """The next `count` rows, for the caller to fill and then forget."""
        if self._held + count > len(self._rows):
            self._write()
            if count != len(self._rows):
                self._rows = np.empty((count, *self._shape), self._rows.dtype)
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

    def _write(self) -> None:
        self._file = self._file or temporary_file(self._expected_bytes, self._name)
        write_values(self._file, self._rows[: self._held], self._name)
        self._written, self._held = self._written + self._held, 0


def collected(pieces: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype, name: str) -> Dataset:
    """Consecutive pieces of samples, flat or not, as one dataset of this shape."""
    with closing(Spool(name, shape[1:], dtype, shape[0])) as spool:
        for piece in pieces:
            spool.extend(len(piece)).reshape(piece.shape)[...] = piece
        return spool.dataset()
