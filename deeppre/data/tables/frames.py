"""Reads a pandas DataFrame by the same rules as a file."""

from typing import Any

import numpy as np

from deeppre.data.dataset import NUMERIC_KINDS, ArrayDataset, Dataset
from deeppre.data.selection import Selection
from deeppre.data.tables.convert import convert
from deeppre.data.tables.database import Database
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.meaning import is_identifier_name, label_columns
from deeppre.data.tables.table import Table, require_width
from deeppre.data.tables.values import category
from deeppre.errors import UsageError


def read_frame(frame: Any, encoding: TableEncoding | None) -> Dataset:
    """A frame of numbers alone keeps all its columns, and is not copied where pandas can avoid it."""
    names = tuple(frame.columns.tolist())
    table = Table("X", len(names), names if all(isinstance(name, str) for name in names) else None, [])
    kinds = [dtype.kind for dtype in frame.dtypes]
    if "c" in kinds or 0 in frame.shape:
        return ArrayDataset(frame.to_numpy(complex if "c" in kinds else np.float64), "X")  # which refuses both
    if set(kinds) <= set(NUMERIC_KINDS) and not (encoding and encoding.categories):
        return _numbers(frame, table, encoding)
    import pyarrow

    require_width("X", table.width)
    columns = {}
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.name == "category":
            table.declared[position] = tuple(dict.fromkeys(category(str(c).strip()) for c in column.cat.categories))
        if column.dtype.kind in NUMERIC_KINDS:
            columns[f"c{position}"] = pyarrow.array(column.to_numpy(np.float64, na_value=np.nan))
        else:
            if column.dtype == object and column.map(lambda value: isinstance(value, list | dict | np.ndarray)).any():
                raise UsageError(f"Column {table.column(position)} of X holds lists. Give each value its own column.")
            columns[f"c{position}"] = pyarrow.array(column.astype("string"))
    with Database() as database:
        table.readings = [database.connection.from_arrow(pyarrow.table(columns))]
        return convert(table, Selection(encoding=encoding))


def _numbers(frame: Any, table: Table, encoding: TableEncoding | None) -> Dataset:
    labels = None
    if encoding is None:
        encoding = TableEncoding(table.width, table.names, tuple(range(table.width)))
        identifiers = [p for p, name in enumerate(table.names or ()) if is_identifier_name(name)]
        if suspects := sorted(label_columns(table) + identifiers):
            table.notes.append(f"Used as features, though named like a label or identifier: {table.listing(suspects)}.")
    else:
        features, label, _ = encoding.locate(table, set())
        labels = None if label is None else frame.iloc[:, label].to_numpy()
        frame = frame if features == list(range(table.width)) else frame.iloc[:, features]
    dtypes = set(frame.dtypes)
    is_uniform = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)
    dataset = ArrayDataset(frame.to_numpy() if is_uniform else frame.to_numpy(np.float64, na_value=np.nan), "X")
    dataset.labels, dataset.notes, dataset.encoding = labels, table.notes, encoding
    return dataset
