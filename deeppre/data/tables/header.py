"""Finds where a text table starts, and whether its first row holds names."""

import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

from deeppre.data.selection import Selection
from deeppre.data.tables.text import Record
from deeppre.data.tables.values import NUMBER, category, is_gap, is_word, number
from deeppre.errors import UsageError

OPTION = "Say which with --header or --no-header (header= in Python)."
CONVINCING_RUN = 8  # This many numbers do not count 1, 2, 3, ... by chance.


def split_head(
    path: Path, head: list[Record], selection: Selection, notes: list[str]
) -> tuple[list[str] | None, list[Record]]:
    """The names, if any, and the rows of data. Titles above them are noted."""
    lengths = Counter(len(fields) for _, fields in reversed(head) if len(head) < 2 or not _is_caption(fields))
    usual = lengths.most_common(1)[0][0] if lengths else len(head[-1].fields)
    filled = max(_filled(fields) for _, fields in head if len(fields) == usual)
    start = next(
        (
            index
            for index, (_, fields) in enumerate(head)
            if len(fields) >= filled and _filled(fields) <= usual and (filled == 1 or not _is_caption(fields))
        ),
        0,
    )
    titles, rows = head[:start], head[start:]
    names = None
    if selection.header is not False and titles and _names_all_but_an_index(titles[-1].fields, rows):
        names = ["", *titles.pop().fields]
    elif selection.header or (selection.header is None and _is_header(path, rows, selection, notes)):
        names, rows = rows[0].fields, rows[1:]
    for title in titles:
        words = sum(map(is_word, title.fields))
        is_data = number(title.fields[0]) is not None and not words
        may_be_header = title.line == rows[0].line - 1 and _filled(title.fields) > 1 if rows else False
        if is_data or (names is None and (may_be_header or words < _filled(title.fields))):
            raise ragged(path, title, usual)
    if titles:
        notes.append(f"Skipped as a title: {len(titles)} line(s) from line {titles[0].line} on.")
    return names, rows


def names_in_comment(comment: str, width: int) -> list[str] | None:
    """NumPy writes its header behind a #, with whatever separator the user typed."""
    for separator in "[,;\t|]", r"\s+":
        names = [name.strip("\"' ") for name in re.split(separator, comment.strip().lstrip("# "))]
        if len(names) == width and any(map(is_word, names)):
            return names
    return None


def ragged(path: Path, record: Record, width: int) -> UsageError:
    return UsageError(
        f"Line {record.line} of {path} has {len(record.fields)} field(s), but the table has {width} column(s). "
        "Mend or remove that line; if the file is truncated, copy it again."
    )


def filled_width(rows: list[list[str]]) -> int:
    """The number of columns, without those that separators at the ends of the lines make."""
    return max(map(_filled, rows))


def _filled(fields: list[str]) -> int:
    count = len(fields)
    while count and not fields[count - 1]:
        count -= 1
    return count


def _is_caption(fields: list[str]) -> bool:
    return _filled(fields) == 1 and is_word(fields[0])


def _names_all_but_an_index(above: list[str], rows: list[Record]) -> bool:
    """R's header has no field for its row names."""
    first = [fields[0] for _, fields in rows]
    is_index = first == [str(count + 1) for count in range(len(rows))] or all(map(is_word, first))
    has_numbers = any(number(field) is not None for field in rows[0].fields[1:])
    fits = 1 < len(above) == len(rows[0].fields) - 1 and all(map(is_word, above))
    return fits and has_numbers and is_index and len(set(first)) == len(first) > 1


def _is_header(path: Path, rows: list[Record], selection: Selection, notes: list[str]) -> bool:
    (line, first), below = rows[0], [fields for _, fields in rows[1:]]
    if (encoding := selection.encoding) is not None:
        if encoding.names and sorted(first) == sorted(encoding.names):
            return True
        if encoding.names and any(map(is_word, first)) and all(encoding.names[p] in first for p in encoding.features):
            return True
        if 2 * len(set(filter(is_word, first)).intersection(encoding.names or ())) > len(first) > 1:
            return True  # though it lacks some, which the encoding will name
        if {category(field) for field in first if is_word(field)} & set().union(*encoding.categories.values()):
            return False
    if not below:
        return all(number(field) is None for field in first)
    columns = [[row[position] for row in below if position < len(row)] for position in range(len(first))]
    numbers = [value for field in first if (value := number(field)) is not None]
    words = [(field, column) for field, column in zip(first, columns, strict=True) if is_word(field)]
    recurring = sum(field in column and not _is_numeric(column) for field, column in words)
    enough = len(numbers) + recurring + 1  # to outweigh those
    over_numbers = list(islice((field for field, column in words if _is_numeric(column)), enough))

    def ambiguous(reason: str) -> UsageError:
        return UsageError(f"Line {line} of {path} may be a header or data: {reason}. {OPTION}")

    def noted(reason: str) -> bool:
        notes.append(f"Line {line} is read as a header, because {reason}. If it is data, give --no-header.")
        return True

    if not recurring and _counts_up(first) and not any(map(_counts_up, below)):
        is_whole = all(value.is_integer() for row in below for field in row if (value := number(field)) is not None)
        if over_numbers or not first[0] or (len(numbers) >= CONVINCING_RUN and numbers[0] in (0, 1)):
            return noted("it numbers the columns")
        if not is_whole or (len(numbers) > 2 and numbers[0] != 1):
            raise ambiguous("its numbers count up")
        if len(numbers) > 2:
            notes.append(f"Line {line} is read as data. If it numbers the columns, give --header.")
    if over_numbers:
        if len(numbers) + recurring >= len(over_numbers):
            raise ambiguous(f"it looks like the rows below, but has {over_numbers[0]!r} above numbers")
        return True
    if numbers or 2 * recurring >= len(words):
        return False
    if not recurring and any(2 * len(set(column)) <= len(column) for _, column in words):
        return noted("none of its words comes again")
    raise ambiguous("it and the rows below hold only words")


def _is_numeric(column: list[str]) -> bool:
    if column and all(map(NUMBER.fullmatch, column[: len(column) // 2 + 1])):
        return True
    present = [field for field in column if not is_gap(field)]
    return 2 * sum(number(field) is not None for field in present) >= len(present) > 0


def _counts_up(fields: list[str]) -> bool:
    """Allows for a slip of the hand in a long run."""
    numbers = [value for field in fields if (value := number(field)) is not None]
    steps = [after - before == 1 for before, after in pairwise(numbers)]
    return (len(steps) > 1 or numbers == [0, 1]) and sum(steps) >= 0.9 * len(steps) and numbers[0].is_integer()
