"""Writes one result a row, as an array or as a table that joins back to the input."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from deeppre.data.tables.values import holds_numbers, holds_objects
from deeppre.errors import UsageError
from deeppre.store.outputs import writing

ENDINGS = (".npy", ".csv", ".parquet")
OTHER_FORMATS = (".arff", ".gz", ".h5", ".hdf5", ".json", ".mat", ".npz", ".tsv", ".txt", ".xlsx")
ROW_GROUP_BYTES = 2**26
FORMULA = r"(?s)^\s*[=+\-@].|^[\t\r]"  # what a spreadsheet would evaluate
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class Rows(Protocol):
    """What results are written for: a `Dataset`, or whole images."""

    name: str
    identifiers: Callable[[], Iterator[pa.RecordBatch]] | None

    def __len__(self) -> int: ...


def require_ending(path: str | os.PathLike[str], may_be_sparse: bool = False) -> str:
    """The format that a name asks for; .npy if it asks for none. Call it before the work, to refuse early."""
    ending = Path(path).suffix.lower()
    if may_be_sparse and ending == ".npz":
        return ending
    if ending in OTHER_FORMATS:
        raise UsageError(
            f"The ending of {path} names a format in which results are not written. Give one of {', '.join(ENDINGS)}."
        )
    return ending if ending in ENDINGS else ".npy"


def write_results(
    path: str | os.PathLike[str], dataset: Rows, names: Sequence[str], blocks: Iterable[np.ndarray]
) -> None:
    """`blocks` are consecutive rows of one type, shaped (rows,) or (rows, len(names)), with one row a sample in all.

    A table starts with the dataset's identifier columns, and an array holds the results alone.
    """
    ending = require_ending(path)
    blocks = _counted(blocks, len(dataset))
    with writing(path) as file:
        if ending == ".npy":
            _write_array(file, blocks, len(dataset))
        elif ending == ".csv":
            _write_csv(file, _tables(dataset, names, blocks))
        else:
            _write_parquet(file, _tables(dataset, names, blocks))


def _counted(blocks: Iterable[np.ndarray], n_rows: int) -> Iterator[np.ndarray]:
    count = 0
    for block in blocks:
        count += len(block)
        yield block
    if count != n_rows:
        raise ValueError(f"there are {count} results for {n_rows} rows")


def _write_array(file: BinaryIO, blocks: Iterator[np.ndarray], n_rows: int) -> None:
    first = next(blocks)
    if first.dtype.kind in "OUS":  # The header needs the length of the longest label.
        labels = np.concatenate([block.copy() for block in chain([first], blocks)])
        labels = np.array(labels.tolist())
        np.save(file, labels.astype(str) if labels.dtype == object else labels)
        return
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": (n_rows, *first.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)
    for block in chain([first], blocks):
        file.write(np.ascontiguousarray(block, first.dtype).data)


def _tables(dataset: Rows, names: Sequence[str], blocks: Iterator[np.ndarray]) -> Iterator[pa.Table]:
    """Each block beside the identifiers of its rows, which come in batches of other lengths."""
    batches = dataset.identifiers() if dataset.identifiers else None
    waiting = pa.Table.from_batches([next(batches)]) if batches else pa.table({})
    header = _unique(waiting.column_names, names)
    changed = UsageError(f"{dataset.name} was changed while it was being read. Run again.")
    for block in blocks:
        while batches and len(waiting) < len(block):
            if (batch := next(batches, None)) is None:
                raise changed
            waiting = pa.concat_tables([waiting, _like(waiting.schema, batch, dataset.name)])
        columns = block.reshape(len(block), len(names)).T.copy()  # The caller may fill the block again.
        yield pa.table([*waiting.slice(0, len(block)).columns, *map(pa.array, columns)], header)
        waiting = waiting.slice(len(block))
    if batches and (len(waiting) or any(map(len, batches))):
        raise changed


def _like(schema: pa.Schema, batch: pa.RecordBatch, name: str) -> pa.Table:
    """The later files of a set may have the first one's identifiers in another order or type, or lack some."""
    table = pa.Table.from_batches([batch])
    if table.schema == schema:
        return table
    columns = dict(zip(table.column_names, table.columns, strict=True))
    try:
        return pa.table([columns.get(column, pa.nulls(len(table))) for column in schema.names], schema.names).cast(
            schema
        )
    except pa.ArrowException as error:
        raise UsageError(
            f"The files of {name} have identifiers of different types ({error}). Give them one at a time."
        ) from error


def _unique(identifiers: Sequence[str], results: Sequence[str]) -> list[str]:
    """The results keep their names. A name that is taken, in any case, gets a number: score, score_2."""
    taken: set[str] = set()
    unique = []
    for name in *results, *identifiers:
        candidate, count = name, 1
        while candidate.casefold() in taken:
            count += 1
            candidate = f"{name}_{count}"
        taken.add(candidate.casefold())
        unique.append(candidate)
    return unique[len(results) :] + unique[: len(results)]


def _write_parquet(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        group, size = [first], first.nbytes
        for table in tables:
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
            group.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(group))


def _write_csv(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    header = None
    for table in tables:
        options = csv.WriteOptions(include_header=header is None)
        if header is None:
            header = _unique([], _for_spreadsheet(pa.array(table.column_names)).to_pylist())
        csv.write_csv(pa.table(list(map(_for_spreadsheet, table.columns)), header), file, options)


def _for_spreadsheet(column: pa.Array) -> pa.Array:
    """An apostrophe goes before text that would be taken for a formula. Text such as -5 is harmless, and stays."""
    if holds_numbers(column.type):
        return column
    if holds_objects(column.type):
        column = pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    text = column.cast(pa.string())
    is_formula = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
