"""What every kind of table looks like before its columns have a meaning."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deeppre.data.selection import Selection
from deeppre.data.tables.values import NumberFormat, as_text, normalized
from deeppre.errors import UsageError

MAX_COLUMNS = 20_000
MAX_LISTED = 12
HEAD_ROWS = 200


class TableSource(ABC):
    """Rows that can be read any number of times. Columns go by their positions.

    Attributes
    ----------
    names : the header, if there is one
    declared : the categories of those columns for which the source lists them
    index : the columns that hold a frame's index
    row_names : by name, the levels of an index that is no column
    numeric : the columns that are stored as numbers
    nested : the columns of lists, records or bytes
    keeps_every_column : whether names and values never set a column aside, as scikit-learn expects of numbers alone
    header : what the user said about a text table's first row
    number_format : how a text table writes numbers, if that is known
    """

    def __init__(self, name: str, width: int, names: Sequence[str] | None) -> None:
        self.name, self.width = name, width
        self.names = None if names is None else tuple(names)
        self.declared: dict[int, tuple[str, ...]] = {}
        self.index: set[int] = set()
        self.row_names: dict[str, Any] = {}
        self.numeric: set[int] = set()
        self.nested: set[int] = set()
        self.keeps_every_column = False
        self.header: bool | None = None
        self.number_format: NumberFormat | None = None
        self.notes: list[str] = []

    @abstractmethod
    def batches(self, positions: list[int], numeric: Collection[int] = ()) -> Iterator[pa.RecordBatch]:
        """These columns. Text stays as it was typed, except that the `numeric` ones may come as numbers."""

    def head(self, positions: list[int]) -> dict[int, set[str]]:
        """The fields in the first rows, for those of these columns that are not stored as numbers."""
        positions = [position for position in positions if position not in self.numeric]
        columns = next(self.batches(positions)).slice(0, HEAD_ROWS).columns if positions else []
        return {p: set(as_text(column).to_pylist()) for p, column in zip(positions, columns, strict=True)}

    def find_number_format(self, positions: list[int], selection: Selection) -> NumberFormat | None:
        """How these columns write their numbers, if they are text and anything shows it."""
        return None

    def words_and_numbers(self, fields: Iterable[str]) -> tuple[list[str], list[str]]:
        """Which of these fields are which, as this table writes numbers. The rest are gaps."""
        texts = pa.array(list(fields), pa.string())
        numbers, words = (self.number_format or NumberFormat()).parse(texts)
        return words.to_pylist(), texts.filter(numbers.is_valid()).to_pylist()

    def array(self, positions: list[int]) -> np.ndarray | None:
        """These columns, if they are numbers and in memory already."""
        return None

    def identifiers(self, positions: list[int]) -> Iterator[pa.RecordBatch]:
        """The index and these columns, as `Dataset.identifiers` gives them."""
        names = list(self.row_names)
        for position in positions:
            name = self.names[position] if self.names else ""
            if position in self.index and (not name or name.startswith("__index_level_")):
                name = "index"
            names.append(name or f"x{position}")
        start = 0
        for batch in self.batches(positions or [0]):
            levels = [pa.array(level[start : start + len(batch)]) for level in self.row_names.values()]
            yield pa.record_batch([*levels, *batch.columns[: len(positions)]], names)
            start += len(batch)

    def closing_notes(self) -> list[str]:
        """What only reading all the rows has shown."""
        return []

    def place(self, row: int) -> str:
        """What the user calls a row."""
        return f"row {row}"

    def column(self, position: int) -> str:
        """What messages call a column, which is also how options name it."""
        return repr(self.names[position]) if self.names and self.names[position] else str(position)

    def listing(self, positions: Iterable[int]) -> str:
        columns = [self.column(position) for position in positions]
        more = len(columns) - MAX_LISTED
        return ", ".join(columns[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")

    def find(self, column: str | int, option: str) -> int:
        """The position of a column given by name, by position, or as "first" or "last". A name wins."""
        if self.names and column in self.names:
            if self.names.count(column) > 1:
                raise UsageError(f"{self.name} has several columns named {column!r}. Give --{option} a position.")
            return self.names.index(column)
        position = str({"first": 0, "last": -1}.get(str(column), column))
        if position.removeprefix("-").isdecimal() and -self.width <= int(position) < self.width:
            return int(position) % self.width
        known = f"one of {self.listing(range(self.width))}, or " if self.names else ""
        raise UsageError(
            f"{self.name} has no column {column!r}. Give --{option} ({option}= in Python) {known}"
            f"a position from 0 to {self.width - 1}, 'first' or 'last'."
        )

    def refusal(self, position: int, field: str, problem: str) -> UsageError:
        """Names the first row in which the column holds `field`, which is found by reading it again."""
        row = 0
        for batch in self.batches([position]):
            text = as_text(batch[0])
            if spellings := [each for each in text.unique().to_pylist() if normalized(each) == normalized(field)]:
                row += pc.index(text, spellings[0]).as_py()
                break
            row += len(batch)
        value = repr(field[:60]) if field else "a gap"
        return UsageError(
            f"In {self.name}, {self.place(row)}, column {self.column(position)}: {value} {problem}, "
            "or leave the column out with --drop (drop= in Python)."
        )


def batch_rows(width: int) -> int:
    """Enough to make the work a column outweigh the call. No power of two, at which columns would share cache sets."""
    return max(2000, 1_000_000 // width)


def require_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UsageError(
            f"{name} has {width:,} columns, and a table may have {MAX_COLUMNS:,}. Save it as .npy or HDF5."
        )
