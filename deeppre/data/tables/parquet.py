"""A Parquet file, read by Arrow."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from deeppre.data.selection import Selection
from deeppre.data.tables.source import TableSource, batch_rows, require_width
from deeppre.data.tables.values import holds_numbers, holds_objects
from deeppre.errors import UsageError

BUFFER_BYTES = 2**16  # a column; without a buffer Arrow reads whole row groups


def is_parquet(file: BufferedReader) -> bool:
    start = file.read(5)
    return start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable()  # not a column "PAR1"


class ParquetSource(TableSource):
    def __init__(self, path: Path, selection: Selection) -> None:
        selection.refuse(path, "a Parquet file, which names its columns and stores numbers", "header", "decimal")
        self._path = path.absolute()
        with self._open() as file:
            schema, n_rows = file.schema_arrow, file.metadata.num_rows
        super().__init__(str(path), len(schema), schema.names)
        require_width(self.name, self.width)
        if not n_rows:
            raise UsageError(f"{path} has no rows of data.")
        if len(set(schema.names)) < len(schema):
            raise UsageError(f"{path} has several columns of one name. Write it again with different names.")
        self._names = schema.names
        self.numeric = {p for p, kind in enumerate(schema.types) if holds_numbers(kind)}
        self.nested = {p for p, kind in enumerate(schema.types) if holds_objects(kind)}
        for index in (schema.pandas_metadata or {}).get("index_columns", ()):
            if index in schema.names:
                self.index.add(schema.names.index(index))
            elif isinstance(index, dict):  # pandas keeps an evenly spaced index in the metadata alone.
                rows = range(index["start"], index["stop"], index["step"])
                if len(rows) == n_rows and (index["name"] is not None or rows != range(n_rows)):
                    self.row_names = {str(index["name"] or "index"): rows}

    @contextmanager
    def _open(self) -> Iterator[ParquetFile]:
        try:
            with pa.OSFile(os.fsencode(self._path)) as file:
                yield ParquetFile(file, pre_buffer=False, buffer_size=BUFFER_BYTES)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise UsageError(f"{self._path} is truncated or damaged ({error}). Copy or write it again.") from error

    def batches(self, positions: list[int], numeric: Collection[int] = ()) -> Iterator[pa.RecordBatch]:
        names = [self._names[position] for position in positions]
        with self._open() as file:
            for batch in file.iter_batches(batch_rows(len(names)), columns=names):
                yield batch.select(names)
