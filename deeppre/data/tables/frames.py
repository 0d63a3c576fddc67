"""Reads a pandas DataFrame by the same rules as a file."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from deeppre.data.dataset import NUMERIC_KINDS, ArrayDataset, Dataset
from deeppre.data.selection import Selection
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.reading import read_table
from deeppre.data.tables.source import TableSource, batch_rows
from deeppre.data.tables.values import normalized

NESTED = list | dict | bytes | np.ndarray


def read_frame(frame: Any, encoding: TableEncoding | None) -> Dataset:
    is_complex = any(dtype.kind == "c" for dtype in frame.dtypes)
    if is_complex or 0 in frame.shape:
        return ArrayDataset(frame.to_numpy(complex if is_complex else np.float64), "X")  # which refuses both
    return read_table(FrameSource(frame), Selection(encoding=encoding))


class FrameSource(TableSource):
    def __init__(self, frame: Any) -> None:
        names = frame.columns.tolist()
        super().__init__("X", len(names), names if all(isinstance(name, str) for name in names) else None)
        self._frame, dtypes = frame, frame.dtypes.tolist()
        self.numeric = {position for position, dtype in enumerate(dtypes) if dtype.kind in NUMERIC_KINDS}
        if len(self.numeric) == self.width:
            is_plain = len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype)  # Then pandas need not copy it.
            self.array = frame.to_numpy() if is_plain else frame.to_numpy(np.float64, na_value=np.nan)
        for position, dtype in enumerate(dtypes):
            if dtype == "category":
                categories = _to_arrow(dtype.categories).cast(pa.string()).to_pylist()
                self.declared[position] = tuple(dict.fromkeys(map(normalized, categories)))
            elif dtype.kind == "O" and any(isinstance(x, NESTED) for x in frame.iloc[:, position]):
                self.nested.add(position)
        index = frame.index
        if index.names != [None] or not np.array_equal(index, np.arange(len(frame))):
            for level, name in enumerate(index.names):
                unnamed = "index" if index.nlevels == 1 else f"level_{level}"
                self.row_names[unnamed if name is None else str(name)] = _to_arrow(index.get_level_values(level))

    def batches(self, positions: list[int], numeric: Collection[int] = ()) -> Iterator[pa.RecordBatch]:
        step = batch_rows(len(positions))
        for start in range(0, len(self._frame), step):
            part = self._frame.iloc[start : start + step, positions]
            yield pa.record_batch([_to_arrow(column) for _, column in part.items()], list(map(str, positions)))


def _to_arrow(values: Any) -> pa.Array:
    """Numbers and times keep their type. The rest, which may mix types, becomes text."""
    if values.dtype == "category":
        return _to_arrow(values.dtype.categories).take(pa.array(values.array.codes, mask=values.array.codes < 0))
    if hasattr(values.array, "to_dense"):
        return pa.array(values.array.to_dense())
    array = pa.array(values if values.dtype.kind in NUMERIC_KINDS + "M" else values.astype("string"))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
