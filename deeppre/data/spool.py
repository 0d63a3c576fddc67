"""Rows that deeppre makes or copies: in memory if they fit a budget, and otherwise in a temporary file.

The files lie in TMPDIR and have no name, so the system removes them however the process ends.
"""

import math
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import IO

import numpy as np
import psutil
from numpy.typing import DTypeLike

from deeppre.cpus import MAX_PYTHON_THREADS, host_share
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.memory import available_memory, fits_in_memory
from deeppre.data.raw import RawDataset
from deeppre.errors import UsageError

MAX_RESIDENT_BYTES, STREAMED_CODE_BYTES = 2**28, 2**27
PIECE_BYTES = 2**22
SPARE = 2  # A copy that only saves time needs this many times its size to be free.


class NoRoomError(UsageError):
    """A temporary file cannot be made, or cannot grow."""


class Spool:
    """Collects rows in order. Closing it removes the file, unless `dataset` has taken that.

    With a `budget`, in bytes of memory, `expected` is the number of rows. Without one it is only a guess.
    """

    def __init__(
        self, name: str, sample_shape: tuple[int, ...], dtype: DTypeLike, expected: int = 0, budget: int | None = None
    ) -> None:
        row_bytes = max(1, math.prod(sample_shape) * np.dtype(dtype).itemsize)
        self._name, self._shape, self._expected_bytes = name, sample_shape, expected * row_bytes
        room = min(MAX_RESIDENT_BYTES, available_memory() // 4) if budget is None else min(budget, self._expected_bytes)
        # Pages cost nothing until they are written. Rows that will not fit anyway go to the file as they come.
        self._rows = np.empty((room // row_bytes if self._expected_bytes <= room else 0, *sample_shape), dtype)
        self._held = self._written = 0
        self._file: IO[bytes] | None = None

    def extend(self, count: int) -> np.ndarray:
        """The next `count` rows, for the caller to fill and then forget."""
        if self._held + count > len(self._rows):
            has_outgrown_memory = self._file is None
            self._write()
            if has_outgrown_memory or count > len(self._rows):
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


def collected(
    pieces: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype, name: str, budget: int | None = None
) -> Dataset:
    """Consecutive pieces of samples, flat or not, as one dataset of this shape."""
    with closing(Spool(name, shape[1:], dtype, shape[0], budget)) as spool:
        for piece in pieces:
            spool.extend(len(piece)).reshape(piece.shape)[...] = piece
        return spool.dataset()


def copied(source: Dataset, budget: int | None = None, dtype: np.dtype | None = None) -> Dataset:
    """A plain copy that stands for `source`. Closing it leaves that open."""
    dtype = dtype or source.dtype
    with closing(Spool(f"a copy of {source.name}", source.sample_shape, dtype, len(source), budget)) as spool:
        # A source that computes its rows shares each piece among its threads.
        step = piece_rows(source.shape, dtype) * (MAX_PYTHON_THREADS if source.is_computed else 1)
        for start in range(0, len(source), step):
            source.read_into(spool.extend(min(step, len(source) - start)).reshape(-1, source.shape[1]), start)
        copy = spool.dataset().described_as(source)
    copy.row_hashes = source.row_hashes if dtype == source.dtype else None
    return copy


def copied_if_it_pays(dataset: Dataset, memory: int | None) -> Dataset:
    """For training, which reads the data many times, so that a patch is cut and a gzip chunk decoded only once.

    Without ample room, or if it runs out as under a quota, the data stays as it is. Closing the result leaves it open.
    """
    if dataset.is_computed and memory is None and _bytes_of(dataset) <= _share_of_memory():
        return copied(dataset, _bytes_of(dataset))
    if dataset.rows_stored_together > 1 and (memory is None or not _is_in_memory()):
        with suppress(NoRoomError):
            wanted = SPARE * host_share().local_ranks * _bytes_of(dataset)
            temporary_file(wanted, dataset.name).close()  # which raises if there is no such room
            return copied(dataset, budget=0)
    return dataset.borrowed()


def code_budget(source: Dataset, memory: int | None = None) -> int:
    """The bytes that the codes of `source` may take in memory. A run that streams its data stays small."""
    if memory is not None:
        return memory
    return _share_of_memory() if source.in_place() else min(_share_of_memory(), STREAMED_CODE_BYTES)


def piece_rows(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """How many samples of an array are copied at a time."""
    return max(1, PIECE_BYTES // (math.prod(shape[1:]) * dtype.itemsize))


def _share_of_memory() -> int:
    return available_memory() // 4 // host_share().local_ranks


def _bytes_of(dataset: Dataset) -> int:
    return math.prod(dataset.shape) * dataset.dtype.itemsize


def temporary_file(n_bytes: int, name: str) -> IO[bytes]:
    """An empty one, if there is room for `n_bytes`."""
    try:
        free = shutil.disk_usage(tempfile.gettempdir()).free
        # A file system in memory may offer more than a container can have, and filling it gets the process killed.
        if not fits_in_memory(n_bytes) and _is_in_memory():
            free = min(free, available_memory())
        if n_bytes > free:
            raise no_room(f"it takes {n_bytes / 1e6:,.0f} MB and only {free / 1e6:,.0f} MB are free", name)
        return tempfile.TemporaryFile(buffering=0)
    except OSError as error:
        raise no_room(f"none can be made ({error.strerror})", name) from error


def write_values(file: IO[bytes], values: np.ndarray, name: str) -> None:
    remaining = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except OSError as error:
        raise no_room(f"writing failed ({error.strerror})", name) from error


def _is_in_memory() -> bool:
    for mount in psutil.disk_partitions(all=True):
        with suppress(OSError):  # another user's
            if mount.fstype == "tmpfs" and os.stat(mount.mountpoint).st_dev == os.stat(tempfile.gettempdir()).st_dev:
                return True
    return False


def no_room(cause: str, name: str) -> NoRoomError:
    return NoRoomError(
        f"{name} needs a temporary file in {tempfile.tempdir or 'TMPDIR'}, but {cause}. "
        "Free some space, or set TMPDIR to a folder on a larger disk."
    )
