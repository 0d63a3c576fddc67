"""The reader of tables: delimited text, ARFF and Parquet files, and DataFrames.

A `TableSource` gives a table's columns as Arrow batches. `reading.read_table` settles their meaning as a
`TableEncoding`, or takes it from the one that training settled, and makes the features.
"""

from io import BufferedReader
from pathlib import Path

from deeppre.data.dataset import Dataset
from deeppre.data.selection import Selection
from deeppre.data.tables.delimited import TextSource
from deeppre.data.tables.parquet import ParquetSource, is_parquet
from deeppre.data.tables.reading import read_table
from deeppre.data.tables.text import is_text
from deeppre.errors import UsageError


def recognises(path: Path, file: BufferedReader) -> bool:
    return is_parquet(file) or is_text(path)


def read(path: Path, selection: Selection) -> Dataset:
    selection.refuse(path, "a table, which holds no arrays to pick from", "key")
    if selection.samples == "last":
        raise UsageError(f"{path} is a table, whose samples are its rows. Leave out samples, or transpose the table.")
    with path.open("rb") as file:
        source = ParquetSource(path, selection) if is_parquet(file) else TextSource(path, selection)
    return read_table(source, selection)
