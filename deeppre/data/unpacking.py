"""A plain temporary copy of data whose rows are stored together, as in gzip chunks, so that each is decoded once."""

import itertools
import math
import threading
from bisect import bisect_left
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress

import numpy as np

from deeppre.cpus import MAX_PYTHON_THREADS, seat
from deeppre.data.dataset import Dataset
from deeppre.data.order import window_rows
from deeppre.data.pool import mapped
from deeppre.data.temporary import NoRoomError, TemporaryDataset, is_in_memory, require_room

PIECE_VALUES = 2**20  # that a thread copies at a time, or the rows that are stored together
SPARE = 2  # A copy that only saves time needs this many times its size to be free.


class Unpacked(TemporaryDataset):
    """Stands in for `source`, which closing it leaves open. `memory` caps the bytes on their way; `stop` cancels."""

    def __init__(self, source: Dataset, threads: int, memory: int | None, stop: threading.Event | None = None) -> None:
        super().__init__((len(source), *source.sample_shape), source.dtype, f"a copy of {source.name}")
        self._source = source
        with ExitStack() as on_failure:
            on_failure.enter_context(self)
            self._copy(min(threads, MAX_PYTHON_THREADS) if source.reads_in_parallel else 1, memory, stop)
            on_failure.pop_all()
        for name in "name", "labels", "notes", "encoding", "preparation":
            setattr(self, name, getattr(source, name))

    def source_row(self, row: int) -> int:
        return self._source.source_row(row)

    def _copy(self, threads: int, memory: int | None, stop: threading.Event | None) -> None:
        source, width, together = self._source, self.shape[1], self._source.rows_stored_together
        most = window_rows(width) if memory is None else min(window_rows(width), memory // width // self.dtype.itemsize)
        step = max(1, min(most - most % together or most, -(-PIECE_VALUES // (width * together)) * together))
        # Pieces end where stored ones do, whichever rows have been left out of `source`.
        cuts = range(0, source.source_row(len(source) - 1) + 1, step)
        edges = sorted({bisect_left(range(len(source)), cut, key=source.source_row) for cut in cuts} | {0, len(source)})
        writing = threading.Lock()

        def copy(span: tuple[int, int]) -> None:
            if stop and stop.is_set():
                raise CancelledError
            rows = np.empty((span[1] - span[0], width), self.dtype)
            source.read_into(rows, span[0])
            with writing:
                self.write(span[0], rows)

        list(mapped(copy, list(itertools.pairwise(edges)), min(threads, most // step)))


def unpacked_if_it_pays(
    dataset: Dataset, threads: int, memory: int | None, stop: threading.Event | None = None
) -> Dataset:
    """For training, which reads the data many times and in blocks that do not end where stored pieces do.

    Without ample room, or if it runs out as under a quota, the data stays as it is. Closing the result leaves it open.
    """
    if dataset.rows_stored_together > 1 and (memory is None or not is_in_memory()):
        with suppress(NoRoomError, FileNotFoundError):  # the second where no folder can be written to
            require_room(SPARE * seat().ranks * math.prod(dataset.shape) * dataset.dtype.itemsize, dataset.name)
            return Unpacked(dataset, threads, memory, stop)
    return dataset.borrowed()
