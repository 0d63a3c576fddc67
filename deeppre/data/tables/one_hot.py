"""Turns a table's cells into features as they are read."""

from dataclasses import dataclass

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.tables.cells import block_rows


@dataclass(frozen=True)
class Lookup:
    """For one categorical column: its sorted cells as int64, and each one's category, or -1 for none."""

    cells: np.ndarray
    slots: np.ndarray
    width: int


class OneHotDataset(Dataset):
    """The `columns` of `cells` in order, each as it is or, if it has a lookup, as one feature a category."""

    def __init__(self, cells: Dataset, columns: list[int], lookups: dict[int, Lookup]) -> None:
        self._runs: list[list[int]] = []  # first feature, first column, length: neighbours are copied together
        self._lookups = []
        width = 0
        for column in columns:
            if column in lookups:
                self._lookups.append((width, column, lookups[column]))
            elif self._runs and (run := self._runs[-1]) and (run[0] + run[2], run[1] + run[2]) == (width, column):
                run[2] += 1
            else:
                self._runs.append([width, column, 1])
            width += lookups[column].width if column in lookups else 1
        super().__init__((len(cells), width), cells.dtype, cells.name)
        self._cells = cells

    def read_into(self, out: np.ndarray, start: int) -> None:
        step = block_rows(self._cells.shape[1])
        for first in range(0, len(out), step):
            part = out[first : first + step]
            block = self._cells.read(start + first, start + first + len(part))
            if self._lookups:
                part[...] = 0
            for feature, column, length in self._runs:
                part[:, feature : feature + length] = block[:, column : column + length]
            for feature, column, lookup in self._lookups:
                slots = lookup.slots[np.searchsorted(lookup.cells, block[:, column].view(np.int64))]
                rows = np.flatnonzero(slots >= 0)
                part[rows, feature + slots[rows]] = 1
