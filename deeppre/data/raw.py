"""Rows that lie one after another in a binary file, and temporary files of that kind."""

import math
import os
import shutil
import tempfile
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


class TemporaryDataset(RawDataset):
    """A file with no name, which the system removes however the process ends."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
        require_disk(math.prod(shape) * dtype.itemsize, name)
        super().__init__(tempfile.TemporaryFile(buffering=0), 0, shape, dtype, name)  # noqa: SIM115
        self.on_close = self.file.close

    def write(self, start: int, rows: np.ndarray) -> None:
        """Store `rows` from row `start` on."""
        remaining = np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data
        try:
            self.file.seek(start * self.shape[1] * self.dtype.itemsize)
            while remaining:
                remaining = remaining[self.file.write(remaining) :]
        except OSError as error:
            raise no_room(f"writing failed ({error.strerror})", self.name) from error


def require_disk(n_bytes: int, name: str) -> None:
    if n_bytes > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise no_room(f"it takes {n_bytes / 1e6:,.0f} MB and only {free / 1e6:,.0f} MB are free", name)


def no_room(cause: str, name: str) -> UsageError:
    return UsageError(
        f"{name} needs a temporary file in {tempfile.gettempdir()}, but {cause}. "
        "Free some space, or set TMPDIR to a folder on a larger disk."
    )
