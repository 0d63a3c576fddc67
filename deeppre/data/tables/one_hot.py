"""Turns a table's cells into features as they are read."""

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.tables.cells import BLOCK_CELLS


class EncodedTable(Dataset):
    """The `columns` of `cells` in order, with gaps filled and categories one-hot encoded.

    `fills` has a value for each column of the cells, or is None if no column has a gap. `categories` maps a column to
    its number of features and, for each of its codes, the feature that is set, or -1 for none.
    """

    def __init__(
        self,
        cells: Dataset,
        columns: list[int],
        fills: np.ndarray | None,
        categories: dict[int, tuple[int, np.ndarray]],
    ) -> None:
        self._runs: list[list[int]] = []  # first feature, first column, length: neighbours are copied together
        self._one_hot = []
        width = 0
        for column in columns:
            if column in categories:
                count, slots = categories[column]
                self._one_hot.append((width, column, slots))
                width += count
                continue
            run = self._runs[-1] if self._runs else None
            if run and (run[0] + run[2], run[1] + run[2]) == (width, column):
                run[2] += 1
            else:
                self._runs.append([width, column, 1])
            width += 1
        super().__init__((len(cells), width), cells.dtype, cells.name)
        self._cells, self._fills = cells, fills
        self.on_close = cells.on_close

    def read_into(self, out: np.ndarray, start: int) -> None:
        step = max(1, BLOCK_CELLS // self._cells.shape[1])
        for first in range(0, len(out), step):
            part = out[first : first + step]
            block = self._cells.read(start + first, start + first + len(part))
            if self._fills is not None:
                block = np.where(np.isnan(block), self._fills, block)
            if self._one_hot:
                part[...] = 0
            for feature, column, length in self._runs:
                part[:, feature : feature + length] = block[:, column : column + length]
            for feature, column, slots in self._one_hot:
                chosen = slots[block[:, column].astype(np.intp)]
                rows = np.flatnonzero(chosen >= 0)
                part[rows, feature + chosen[rows]] = 1
