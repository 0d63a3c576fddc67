"""The reader of tables: delimited text, ARFF and Parquet files, and DataFrames.

A `TableSource` gives a table's columns as Arrow batches. `reading.read_table` settles their meaning as a
`TableEncoding`, or takes it from the one that training settled, and makes the features.
"""

import re
from io import BufferedReader
from pathlib import Path

from deeppre.data.dataset import Dataset
from deeppre.data.selection import Selection
from deeppre.data.tables.delimited import TextSource
from deeppre.data.tables.parquet import ParquetSource, is_parquet
from deeppre.data.tables.reading import read_table
from deeppre.data.tables.text import TextFile
from deeppre.errors import UsageError

NOT_A_TABLE = re.compile(rb'\A\s*(\{\s*"|\[\s*[\[{]|<[?!]|<html|%PDF)|[\0-\x08]')


def recognises(path: Path, file: BufferedReader) -> bool:
    return is_parquet(file) or not NOT_A_TABLE.search(next(TextFile(path).blocks(4096), [b""])[0])


def read(path: Path, selection: Selection) -> Dataset:
    selection.refuse(path, "a table, which holds no arrays to pick from", "key")
    if selection.samples == "last":
        raise UsageError(f"{path} is a table, whose samples are its rows. Leave out samples, or transpose the table.")
    with path.open("rb") as file:
        source = ParquetSource(path, selection) if is_parquet(file) else TextSource(path, selection)
    return read_table(source, selection)
