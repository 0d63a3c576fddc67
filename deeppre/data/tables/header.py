"""Finds where a text table starts, and whether its first row holds names."""

import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode

import numpy as np

from deeppre.data.selection import Selection
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.text import Row, TextFile
from deeppre.data.tables.values import FORMATTED_NUMBER, GAPS, is_word, normalized, number
from deeppre.errors import UsageError

ROWS_COMPARED = 50
CONVINCING_COUNT = 8  # This many numbers do not count 1, 2, 3, ... by chance.


@lru_cache(maxsize=4096)
def _is_name(field: str) -> bool:
    """Whether this is a word, and not even a formatted number such as $5."""
    return is_word(field) and not FORMATTED_NUMBER.fullmatch(field)


def split_head(
    path: Path, rows: list[Row], selection: Selection, notes: list[str]
) -> tuple[list[str] | None, list[Row]]:
    """The names, if any, and the rows of data. A title starts with a word, and is short or at least half empty."""
    if selection.header is False:
        return None, rows
    width = mode(len(row.fields) for row in reversed(rows))
    filled = max(sum(map(bool, row.fields)) for row in rows if len(row.fields) == width)

    def may_be_title(row: Row) -> bool:
        is_misfit = not filled <= len(row.fields) <= width + 1
        return _is_name(row.fields[0]) and (is_misfit or 2 * sum(map(bool, row.fields)) <= filled)

    titles = list(takewhile(may_be_title, rows))
    names, body = None, rows[len(titles) :]
    above = titles[-1].fields if titles else []
    if 1 < len(above) == width - 1 and all(above) and _starts_with_row_names(body):  # as R writes them
        names = ["", *titles.pop().fields]
    elif selection.header or _is_header(path, body, selection.encoding, notes):
        first, *others = body.pop(0).fields
        names = [first.lstrip("# ") or first, *others]
    elif any(above[1:]) or len(above) == width - 1:  # Without a header, only a lone field is taken for a title.
        return None, rows
    elif above and _is_name(body[0].fields[0]):
        raise UsageError(
            f"Line {titles[-1].line} of {path} may be a title or a row with gaps. Remove a title; for a row, give "
            "--no-header (header=False in Python)."
        )
    if titles:
        notes.append(f"Skipped as a title: {len(titles)} line(s) from line {titles[0].line} on.")
    return names, body


def names_in_comment(file: TextFile, width: int) -> list[str] | None:
    """NumPy writes the header as a comment, with whatever separator the user typed."""
    above = islice(replace(file, separator=",", comment="", surplus=0).lines(), file.first_line - 1)
    comment = "".join(above).strip().rpartition("\n")[2]
    for separator in "[,;\t|]", r"\s+":
        names = [name.strip("\"' ") for name in re.split(separator, comment.lstrip("# "))]
        if comment.startswith("#") and len(names) == width and any(map(_is_name, names)):
            return names
    return None


def _starts_with_row_names(rows: list[Row]) -> bool:
    first = [row.fields[0] for row in rows]
    is_index = len(set(first)) == len(first) and (first[0] == "1" or all(map(_is_name, first)))
    return is_index and not all(map(_is_name, rows[0].fields[1:]))


def _is_header(path: Path, rows: list[Row], encoding: TableEncoding | None, notes: list[str]) -> bool:
    """A header is unlike the rows below it, and data is like them. The user is asked about anything between."""
    line, first = rows[0].line, list(map(normalized, rows[0].fields))
    known: set[str] = set()
    if encoding:
        fields = set(map(str.casefold, first))
        if encoding.names and all(encoding.names[position].casefold() in fields for position in encoding.features):
            return True
        if first == encoding.column_names:  # as samples are written
            return True
        if encoding.header is False and not any(map(_is_name, first)):
            return False
        known = known.union(*encoding.categories.values())
    below = [row.fields for row in rows[1:ROWS_COMPARED] if len(row.fields) >= len(first) - first.count("")]
    if not below:
        return all(number(field) is None and field not in known for field in first)

    numbers, over_numbers, recurring, new_words = [], [], [], []
    for field, *column in zip(first, *below, strict=False):
        present = [each for each in column if each.lower() not in GAPS]
        if number(field) is not None:
            numbers.append([np.nan if (value := number(each)) is None else float(value) for each in (field, *column)])
        elif not _is_name(field):
            continue
        elif present and 2 * sum(map(_is_name, present)) <= len(present) and field not in known:
            over_numbers.append(field)
        elif field in column or field in known:
            recurring.append(field)
        else:
            new_words.append(column)

    if len(over_numbers) > len(numbers) + len(recurring):
        return True
    if numbers and not recurring and _are_numeric_names(np.array(numbers).T):
        top = np.array(numbers)[:, 0]
        counts_columns = len(top) >= CONVINCING_COUNT and top[0] in (0, 1) and _step(top) == 1
        is_clear = counts_columns or bool(over_numbers) or not first[0]
    elif not over_numbers and (numbers or len(new_words) <= len(recurring)):
        return False
    else:
        has_categories = any(2 * len(set(column)) <= len(column) for column in new_words)
        is_clear = has_categories and not (numbers or recurring or encoding)
    if not is_clear:
        raise UsageError(
            f"Line {line} of {path} may be a header or data. "
            "Say which with --header or --no-header (header= in Python)."
        )
    notes.append(f"Line {line} is unlike the rows below, and is read as a header. If it is data, give --no-header.")
    return True


def _are_numeric_names(rows: np.ndarray) -> bool:
    """Whether the first row alone is evenly spaced, or whole, or in order far from the rest, as years may be."""
    top, below = rows[0], rows[1:]
    if len(set(top)) < 0.8 * len(top) or not np.isfinite(top).all():
        return False
    step = _step(top)
    if step and (len(top) > 3 or (len(top), step) == (3, 1)) and np.mean([_step(row) == step for row in below]) < 0.25:
        return True
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    margin = (high - low) * (1 + 100 / len(below) ** 2)  # A few rows show little of a column's range.
    is_far = (margin > 0) & ((top < low - margin) | (top > high + margin))
    is_ordered = len(top) > 1 and abs(np.sign(np.diff(top)).sum()) == len(top) - 1
    is_alone_whole = (top == top.round()) & (np.mean(below != below.round(), axis=0) > 0.9) & (high > low)
    return len(below) >= 3 and bool(np.mean(is_alone_whole | (is_far & is_ordered)) > 0.5)


def _step(values: np.ndarray) -> float | None:
    """By which they go up or down, allowing for a slip or a label among them."""
    steps = Counter(np.diff(values).round(6).tolist())
    return next((step for step, count in steps.items() if count >= 0.75 * steps.total()), None)
