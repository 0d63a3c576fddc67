"""What every kind of table looks like before its columns have a meaning."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import indexOf
from typing import Any

import numpy as np
import pyarrow as pa

from deeppre.data.selection import Selection
from deeppre.data.tables.values import as_text, normalized, parse_numbers
from deeppre.errors import UsageError

MAX_COLUMNS = 20_000
MAX_LISTED = 12
HEAD_ROWS = 200


class TableSource(ABC):
    """Rows that can be read any number of times. Columns go by their positions."""

    array: np.ndarray | None = None  # the whole table, if it is numbers and in memory already
    decimal, thousands = ".", ""  # the marks in numbers that are written as text

    def __init__(self, name: str, width: int, names: Sequence[str] | None) -> None:
        self.name, self.width, self.names = name, width, None if names is None else tuple(names)
        self.declared: dict[int, tuple[str, ...]] = {}  # the categories that the source lists
        self.index: set[int] = set()  # the columns that hold a frame's index
        self.row_names: dict[str, Any] = {}  # the levels of an index that is no column
        self.numeric: set[int] = set()  # the columns that are stored as numbers
        self.nested: set[int] = set()  # the columns of lists, records or bytes
        self.notes: list[str] = []

    @abstractmethod
    def batches(self, positions: list[int], numeric: Collection[int] = ()) -> Iterator[pa.RecordBatch]:
        """These columns. Text stays as it was typed, except that the `numeric` ones may come as numbers."""

    def settle_marks(self, positions: list[int], selection: Selection) -> None:  # noqa: B027
        """Finds out how these columns write their numbers, if the source is text."""

    def head(self, positions: list[int]) -> dict[int, set[str]]:
        """The fields in the first rows, for those of these columns that are not stored as numbers."""
        positions = [position for position in positions if position not in self.numeric]
        columns = next(self.batches(positions))[:HEAD_ROWS].columns if positions else []
        return {p: set(as_text(column).to_pylist()) for p, column in zip(positions, columns, strict=True)}

    def words(self, fields: Iterable[str]) -> list[str]:
        """Those that are neither numbers, as this table writes them, nor gaps."""
        return list(parse_numbers(pa.array(list(fields), pa.string()), self.decimal, self.thousands)[1].to_pylist())

    def identifiers(self, positions: list[int]) -> Iterator[pa.RecordBatch]:
        """The index and these columns, as `Dataset.identifiers` gives them."""
        names = list(self.row_names)
        for position in positions:
            name = self.names[position] if self.names else ""
            is_unnamed_index = position in self.index and (not name or name.startswith("__index_level_"))
            names.append("index" if is_unnamed_index else name or f"x{position}")
        start = 0
        for batch in self.batches(positions or [0]):
            levels = [pa.array(level[start : start + len(batch)]) for level in self.row_names.values()]
            yield pa.record_batch([*levels, *batch.columns[: len(positions)]], names)
            start += len(batch)

    def listing(self, *positions: int) -> str:
        """What messages call these columns, which is also how options name them."""
        columns = [repr(self.names[p]) if self.names and self.names[p] else str(p) for p in positions]
        more = len(columns) - MAX_LISTED
        return ", ".join(columns[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")

    def place(self, position: int, field: str) -> str:
        """Where the column first holds this field, which is found by reading it again."""
        fields = (normalized(text) for batch in self.batches([position]) for text in as_text(batch[0]).to_pylist())
        return f"row {indexOf(fields, normalized(field))}"

    def refusal(self, position: int, field: str, problem: str) -> UsageError:
        return UsageError(
            f"In {self.name}, {self.place(position, field)}, column {self.listing(position)}: {field[:60]!r} "
            f"{problem}, or leave the column out with --drop (drop= in Python)."
        )


def batch_rows(width: int) -> int:
    """Enough to make the work a column outweigh the call. No power of two, at which columns would share cache sets."""
    return max(2000, 1_000_000 // width)


def require_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UsageError(f"{name} has {width:,} columns; a table may have {MAX_COLUMNS:,}. Save it as .npy or HDF5.")
