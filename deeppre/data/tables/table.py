"""What every kind of table looks like before its columns have a meaning."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from deeppre.errors import UsageError

MAX_COLUMNS = 20_000
MAX_LISTED = 12


@dataclass
class Table:
    """Rows that have not been read yet.

    Attributes
    ----------
    names : the header, if there is one
    readings : `Numbers`, or DuckDB relations with columns c0, c1, ... of DOUBLE or VARCHAR. Each is tried if the one
        before fails.
    place : what the user calls a row, given its index
    declared : the categories of those columns, by position, for which the source lists them
    n_rows : how many rows there are, or 0 if the source does not say
    from_text : whether it is a text file, such as a spreadsheet saves
    """

    name: str
    width: int
    names: tuple[str, ...] | None
    readings: Iterable[Any]
    place: Callable[[int], str] = "row {}".format
    decimal_comma: bool = False
    declared: dict[int, tuple[str, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    n_rows: int = 0
    from_text: bool = False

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


def require_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UsageError(
            f"{name} has {width:,} columns, and a table may have {MAX_COLUMNS:,}. Save it as .npy or HDF5."
        )
