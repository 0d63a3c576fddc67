"""Plain temporary copies of data whose rows are stored together, as in gzip chunks, so that each is decoded once."""

import math
import os
import threading
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import IO

import numpy as np

from deeppre.cpus import host_share
from deeppre.data.dataset import Dataset, DatasetView
from deeppre.data.raw import RawDataset
from deeppre.data.temporary import NoRoomError, is_in_memory, temporary_file, write_values

PIECE_BYTES = 2**23
SPARE = 2  # A copy that only saves time needs this many times its size to be free.


def append_copy(
    file: IO[bytes], source: Dataset, memory: int | None = None, stop: threading.Event | None = None
) -> RawDataset:
    """The values of `source`, at the end of a temporary file. `memory` caps the bytes on their way; `stop` cancels."""
    offset, width = file.seek(0, os.SEEK_END), source.shape[1]
    step = max(1, min(PIECE_BYTES, memory or PIECE_BYTES) // (width * source.dtype.itemsize))
    buffer = np.empty((step, width), source.dtype)
    for start in range(0, len(source), step):
        if stop and stop.is_set():
            raise CancelledError
        rows = buffer[: len(source) - start]
        source.read_into(rows, start)
        write_values(file, rows, f"a copy of {source.name}")
    return RawDataset(file, offset, (len(source), *source.sample_shape), source.dtype, source.name)


class Unpacked(DatasetView):
    """Stands in for `source`, which closing it leaves open. `copies` times its size must be free."""

    def __init__(self, source: Dataset, memory: int | None, stop: threading.Event | None, copies: int = 1) -> None:
        super().__init__(source, (len(source), *source.sample_shape), source.dtype)
        self.rows_stored_together, self.reads_in_parallel = 1, True
        with ExitStack() as files:
            file = temporary_file(copies * math.prod(self.shape) * self.dtype.itemsize, f"a copy of {source.name}")
            self._copy = append_copy(files.enter_context(file), source, memory, stop)
            self.on_close = files.pop_all().close

    def read_into(self, out: np.ndarray, start: int) -> None:
        self._copy.read_into(out, start)


def unpacked_if_it_pays(dataset: Dataset, memory: int | None, stop: threading.Event | None = None) -> Dataset:
    """For training, which reads the data many times and in blocks that do not end where stored pieces do.

    Without ample room, or if it runs out as under a quota, the data stays as it is. Closing the result leaves it open.
    """
    if dataset.rows_stored_together > 1 and (memory is None or not is_in_memory()):
        with suppress(NoRoomError):
            return Unpacked(dataset, memory, stop, SPARE * host_share().local_ranks)
    return dataset.borrowed()
