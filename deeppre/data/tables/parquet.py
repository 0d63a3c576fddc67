"""Opens a Parquet table."""

import os
from io import BufferedReader
from pathlib import Path
from typing import Any

from deeppre.data.selection import Selection
from deeppre.data.tables.database import Database, cause
from deeppre.data.tables.numbers import Numbers
from deeppre.data.tables.table import Table, require_width
from deeppre.errors import UsageError

BATCH_CELLS = 2**23
NESTED = {"list", "array", "struct", "map", "union", "blob"}


def is_parquet(file: BufferedReader) -> bool:
    start = file.read(5)
    return start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable()  # not a column "PAR1"


def open_parquet(path: Path, selection: Selection, database: Database) -> Table:
    selection.refuse(path, "a Parquet file, which names its columns", "header")
    return _open_numbers(path, database) or _open_any(path, selection, database)


def _open_numbers(path: Path, database: Database) -> Table | None:
    """If Arrow can open it, and finds numbers alone."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(database.enter_context(pyarrow.OSFile(os.fsencode(path))), pre_buffer=False)
        schema = file.schema_arrow
        names, kinds = tuple(schema.names), set(schema.types)
    except (OSError, ValueError, pyarrow.ArrowException):
        return None
    if not all(pyarrow.types.is_integer(kind) or kind in (pyarrow.float32(), pyarrow.float64()) for kind in kinds):
        return None
    require_width(str(path), len(names))
    batch_rows = max(1, BATCH_CELLS // max(1, len(names)))
    numbers = Numbers(lambda: ([batch] for batch in file.iter_batches(batch_rows)))
    return Table(str(path), len(names), names, [numbers], n_rows=file.metadata.num_rows)


def _open_any(path: Path, selection: Selection, database: Database) -> Table:
    import duckdb

    try:
        stored = database.connection.read_parquet(database.address(path), hive_partitioning=False)
    except duckdb.Error as error:
        raise UsageError(f"{path} is truncated or damaged ({cause(error)}). Copy or write it again.") from error
    require_width(str(path), len(stored.columns))
    columns = (f"CAST(#{p + 1} AS {_read_as(kind)}) AS c{p}" for p, kind in enumerate(stored.types))
    table = Table(str(path), len(stored.columns), tuple(stored.columns), [stored.project(", ".join(columns))])
    dropped = {table.find(column, "drop") for column in selection.drop}
    dropped |= set(selection.encoding.locate(table, dropped)[2] if selection.encoding else ())
    if nested := [p for p, kind in enumerate(stored.types) if kind.id in NESTED and p not in dropped]:
        raise UsageError(
            f"{path} holds lists, records or bytes in column {table.listing(nested)}. "
            "Give each value a column of its own, or leave it out with --drop (drop= in Python)."
        )
    return table


def _read_as(kind: Any) -> str:
    is_number = kind.id in ("float", "double", "decimal", "boolean") or kind.id.endswith(("int", "integer"))
    return "DOUBLE" if is_number else "VARCHAR"
