"""The reader of tables: delimited text, ARFF and Parquet. Its parts are imported only for a table."""

from io import BufferedReader
from pathlib import Path

from deeppre.data.dataset import Dataset
from deeppre.data.selection import Selection
from deeppre.errors import UsageError


def recognises(path: Path, file: BufferedReader) -> bool:
    from deeppre.data.tables import parquet, text

    return parquet.is_parquet(file) or text.is_text(path)


def read(path: Path, selection: Selection) -> Dataset:
    from deeppre.data.tables import parquet
    from deeppre.data.tables.convert import convert
    from deeppre.data.tables.database import Database
    from deeppre.data.tables.delimited import open_delimited

    selection.refuse(path, "a table, which holds no arrays to pick from", "key")
    if selection.samples == "last":
        raise UsageError(f"{path} is a table, whose samples are its rows. Leave out samples, or transpose the table.")
    with path.open("rb") as file:
        opener = parquet.open_parquet if parquet.is_parquet(file) else open_delimited
    with Database() as database:
        return convert(opener(path, selection, database), selection)
