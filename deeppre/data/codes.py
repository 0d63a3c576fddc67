"""Keeps one layer's codes for the layer above to train on."""

from typing import Self

import numpy as np

from deeppre.cpus import host_share
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.memory import available_memory
from deeppre.data.raw import RawDataset
from deeppre.data.temporary import temporary_file, write_values

NAME = "the codes"
STREAMED_BUDGET = 2**27


def code_budget(source: Dataset, memory: int | None = None) -> int:
    """The bytes that the codes of `source` may take in memory. A run that streams its data stays small."""
    budget = available_memory() // 4 // host_share().local_ranks if memory is None else memory
    return budget if memory is not None or source.in_place() is not None else min(budget, STREAMED_BUDGET)


class CodeStore:
    """float32 codes: in memory if they fit `budget_bytes`, else in a temporary file that closing removes."""

    def __init__(self, n_rows: int, width: int, budget_bytes: int) -> None:
        self.shape, self.in_memory = (n_rows, width), 4 * n_rows * width <= budget_bytes
        # All the codes, or the one block that is on its way to the file.
        self._codes = np.empty((n_rows if self.in_memory else 0, width), np.float32)
        self._file = None if self.in_memory else temporary_file(4 * n_rows * width, NAME)

    def destination(self, start: int, count: int) -> np.ndarray:
        """A C-contiguous array (count, width) to compute codes into and then pass to `write`, with no copy."""
        if self.in_memory:
            return self._codes[start : start + count]
        if count > len(self._codes):
            self._codes = np.empty((count, self._codes.shape[1]), self._codes.dtype)
        return self._codes[:count]

    def write(self, start: int, codes: np.ndarray) -> None:
        """Store `codes` from row `start` on."""
        if self._file is not None:
            self._file.seek(4 * start * self.shape[1])
            write_values(self._file, codes.astype(np.float32, copy=False), NAME)
        else:  # NumPy skips the copy when `codes` is this very slice.
            self._codes[start : start + len(codes)] = codes

    def dataset(self) -> Dataset:
        """The codes, once all are written. Closing this dataset or the store removes the file."""
        if self._file is None:
            return ArrayDataset(self._codes, NAME)
        codes = RawDataset(self._file, 0, self.shape, self._codes.dtype, NAME)
        codes.on_close = self._file.close
        return codes

    def close(self) -> None:
        """Remove the file, and let go of the memory."""
        self._codes = np.empty((0, self._codes.shape[1]), self._codes.dtype)
        if self._file is not None:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
