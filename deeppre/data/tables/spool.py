"""Collects rows of unknown number: in memory at first, and in a file with no name once they outgrow it."""

import tempfile
from contextlib import ExitStack
from typing import IO

import numpy as np

from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.memory import available_memory
from deeppre.data.raw import RawDataset
from deeppre.errors import UsageError

MAX_RESIDENT_BYTES = 2**28


class Spool(ExitStack):
    """Takes float64 blocks of up to `block_rows` rows. Closing it removes the file."""

    def __init__(self, name: str, width: int, block_rows: int) -> None:
        super().__init__()
        self._name = name
        budget = min(MAX_RESIDENT_BYTES, available_memory() // 4)
        self._block_rows = block_rows
        self._rows = np.empty((max(block_rows, budget // (8 * width)), width))  # Pages cost nothing until written.
        self._held = self._written = 0
        self._file: IO[bytes] | None = None

    def append(self, block: np.ndarray) -> None:
        if self._held + len(block) > len(self._rows):
            self._write()
            self._shrink(self._block_rows)
        self._rows[self._held : self._held + len(block)] = block
        self._held += len(block)

    def dataset(self) -> Dataset:
        if self._file is None:
            self._shrink(self._held)
            return ArrayDataset(self._rows, self._name)
        self._write()
        self._shrink(0)
        return RawDataset(self._file, 0, (self._written, self._rows.shape[1]), self._rows.dtype, self._name)

    def _shrink(self, n_rows: int) -> None:
        self._rows.resize((n_rows, self._rows.shape[1]), refcheck=False)  # No view of it has been handed out.

    def _write(self) -> None:
        try:
            self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._file.write(self._rows[: self._held].data)
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"{self._name} needs a temporary file in {tempfile.gettempdir()}, but writing failed "
                f"({error.strerror}). Free some space, or set TMPDIR to a folder on a larger disk."
            ) from error
        self._written, self._held = self._written + self._held, 0
