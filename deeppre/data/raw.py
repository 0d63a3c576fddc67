"""Rows that lie one after another in a binary file."""

import os
import threading
from typing import IO

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.errors import UsageError

_seek_lock = threading.Lock()


class RawDataset(Dataset):
    """C-ordered values from byte `offset` of an open file. Read, not mapped, so it adds nothing to resident memory."""

    def __init__(self, file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
        super().__init__(shape, dtype, name)
        self.file = file
        self.offset = offset
        self.reads_in_parallel = True

    def read_into(self, out: np.ndarray, start: int) -> None:
        stored = out if out.dtype == self.dtype else np.empty(out.shape, self.dtype)
        remaining = stored.reshape(-1).view(np.uint8).data
        position = self.offset + start * self.shape[1] * self.dtype.itemsize
        while remaining:
            count = self._read_at(remaining[: 2**30], position)
            if count == 0:
                raise UsageError(f"{self.name} was cut short while it was being read. Restore it and run again.")
            remaining, position = remaining[count:], position + count
        if stored is not out:
            out[...] = stored

    def _read_at(self, target: memoryview, position: int) -> int:
        if hasattr(os, "preadv"):  # Threads and forked children then share no file position.
            return os.preadv(self.file.fileno(), [target], position)
        with _seek_lock:
            self.file.seek(position)
            return self.file.readinto(target)  # type: ignore[attr-defined]
