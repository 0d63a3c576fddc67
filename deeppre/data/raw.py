"""Rows that lie one after another in a binary file."""

import os
from typing import IO

import numpy as np

from deeppre.data.casting import cast_into
from deeppre.data.checks import changed_error
from deeppre.data.dataset import Dataset
from deeppre.errors import UsageError


class RawDataset(Dataset):
    """C-ordered values from byte `offset` of an open file. Read, not mapped, so it adds nothing to resident memory."""

    def __init__(self, file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
        super().__init__(shape, dtype, name)
        self.file, self.offset = file, offset

    def read_into(self, out: np.ndarray, start: int) -> None:
        self._read_from(self.file, out, start)

    def _read_from(self, file: IO[bytes], out: np.ndarray, start: int) -> None:
        stored = out if out.dtype == self.stored_dtype else np.empty(out.shape, self.stored_dtype)
        remaining = stored.reshape(-1).view(np.uint8).data
        position = self.offset + start * self.shape[1] * self.stored_dtype.itemsize
        while remaining:
            count = os.preadv(file.fileno(), [remaining[: 2**30]], position)  # Threads share no file position.
            if count == 0:
                raise UsageError(f"{self.name} was cut short while it was being read. Restore it and run again.")
            remaining, position = remaining[count:], position + count
        cast_into(out, stored)  # NumPy skips the copy when they are one


class ReopenedDataset(RawDataset):
    """The rows of `rows`, whose file may be closed: it is opened for each read, so that a set can have any number."""

    def __init__(self, rows: RawDataset) -> None:
        super().__init__(rows.file, rows.offset, (len(rows), *rows.sample_shape), rows.stored_dtype, rows.name)
        self._path, self._modified = os.path.abspath(rows.file.name), os.fstat(rows.file.fileno()).st_mtime_ns

    def read_into(self, out: np.ndarray, start: int) -> None:
        try:
            with open(self._path, "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_mtime_ns != self._modified:
                    raise changed_error(self.name)
                self._read_from(file, out, start)
        except FileNotFoundError as error:
            raise changed_error(self.name) from error
