"""Finds where a text table starts, and whether its first row holds names."""

import re
from collections import Counter
from itertools import takewhile

import numpy as np

from deeppre.data.selection import Selection
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.text import TextRow, filled_width, ragged
from deeppre.data.tables.values import is_word, normalized, number
from deeppre.errors import UsageError

CONVINCING_COUNT = 8  # This many numbers do not count 1, 2, 3, ... by chance.
ROWS_COMPARED = 50


def split_head(
    name: str, head: list[TextRow], selection: Selection, notes: list[str]
) -> tuple[list[str] | None, list[TextRow]]:
    """The names, if any, and the rows of data. Titles above them are noted."""
    length = Counter(len(row.fields) for row in reversed(head)).most_common(1)[0][0]
    width = max(filled_width(row.fields) for row in head if len(row.fields) == length)

    def is_misfit(row: TextRow) -> bool:
        return len(row.fields) < width or filled_width(row.fields) > length

    def may_be_title(row: TextRow) -> bool:
        return is_misfit(row) or (is_word(row.fields[0]) and 2 * filled_width(row.fields) <= width)

    titles = list(takewhile(may_be_title, head))
    rows = head[len(titles) :]
    names = None
    if selection.header is not False and titles and _names_all_but_an_index(titles[-1].fields, rows):
        names = ["", *titles.pop().fields]
    elif selection.header or (selection.header is None and _is_header(name, rows, selection.encoding, notes)):
        names, rows = rows[0].fields, rows[1:]
    elif titles and not is_misfit(titles[-1]) and is_word(rows[0].fields[0]):
        # Above other words and with no header between, a word with gaps after it may be a row like the others.
        line, (word, *_) = titles[-1]
        if selection.header is None and not any(row.fields[0] == word or may_be_title(row) for row in rows):
            raise UsageError(
                f"Line {line} of {name} may be a title or a row with gaps. Remove a title; for a row, give "
                "--no-header (header=False in Python)."
            )
        titles = list(takewhile(is_misfit, head))
        rows = head[len(titles) :]
    for title in titles:
        may_be_header = not names and title.line == rows[0].line - 1 and filled_width(title.fields) > 1
        if may_be_header or not any(map(is_word, title.fields)):
            raise ragged(name, title, length)
    if titles:
        notes.append(f"Skipped as a title: {len(titles)} line(s) from line {titles[0].line} on.")
    return names and [normalized(names[0].lstrip("# ") or names[0]), *map(normalized, names[1:])], rows


def names_in_comment(above: list[str], width: int) -> list[str] | None:
    """NumPy writes the header as a comment, with whatever separator the user typed."""
    comment = "".join(above).strip().rpartition("\n")[2]
    for separator in "[,;\t|]", r"\s+":
        names = [name.strip("\"' ") for name in re.split(separator, comment.lstrip("# "))]
        if comment.startswith("#") and len(names) == width and any(map(is_word, names)):
            return names
    return None


def _names_all_but_an_index(above: list[str], rows: list[TextRow]) -> bool:
    """R's header has no field for its row names."""
    first = [row.fields[0] for row in rows]
    is_index = first == [str(count + 1) for count in range(len(rows))] or all(map(is_word, first))
    fits = 1 < len(above) == len(rows[0].fields) - 1 and all(map(is_word, above))
    return fits and is_index and len(set(first)) == len(first) > 1 and not all(map(is_word, rows[0].fields[1:]))


def _is_header(name: str, rows: list[TextRow], encoding: TableEncoding | None, notes: list[str]) -> bool:
    line, first = rows[0]
    if encoding and (known := _known_from_training(first, encoding)) is not None:
        return known
    below = [row.fields for row in rows[1:ROWS_COMPARED] if len(row.fields) >= filled_width(first)]
    if not below:
        return encoding is None and all(number(field) is None for field in first)

    over_numbers, numbers, recurring, new_words = [], [], [], []
    for field, *column in zip(first, *below, strict=False):
        values = [_finite(each) for each in (field, *column)]
        if np.isfinite(values[1:]).sum() >= max(1, sum(map(is_word, column))):
            if is_word(field):
                over_numbers.append(field)
            elif np.isfinite(values[0]):
                numbers.append(values)
        elif is_word(field) and field in column:
            recurring.append(field)
        elif is_word(field):
            new_words.append(column)

    if len(over_numbers) > len(numbers) + len(recurring):
        return True
    if numbers and not recurring and _look_like_names(np.array(numbers).T):
        top = np.array(numbers)[:, 0]
        counts_columns = len(top) >= CONVINCING_COUNT and top[0] in (0, 1) and _step(top) == 1
        is_clear = counts_columns or bool(over_numbers) or not first[0]
        reason = "its numbers are unlike those below"
    elif over_numbers:
        is_clear, reason = False, f"it has {over_numbers[0]!r} above numbers, but is otherwise like the rows below"
    elif len(new_words) > len(recurring) and all(map(is_word, first[1:])) and number(first[0]) is None:
        has_categories = any(2 * len(set(column)) <= len(column) for column in new_words)
        is_clear, reason = has_categories and not (recurring or encoding), "it holds words that do not come again"
    else:
        return False
    if not is_clear:
        raise UsageError(
            f"Line {line} of {name} may be a header or data: {reason}. "
            "Say which with --header or --no-header (header= in Python)."
        )
    notes.append(f"Line {line} is read as a header, because {reason}. If it is data, give --no-header.")
    return True


def _known_from_training(first: list[str], encoding: TableEncoding) -> bool | None:
    fields = {normalized(field).casefold() for field in first}
    if encoding.names:
        names = [name.casefold() for name in encoding.names]
        if all(names[position] in fields for position in encoding.features):
            return True
        if 2 * len(set(filter(is_word, fields)).intersection(names)) > len(first):
            return True  # though it lacks some, which a later message names
    words = {normalized(field) for field in first if is_word(field)}
    if any(words.intersection(categories) for categories in encoding.categories.values()):
        return False
    return False if encoding.header is False and not words else None


def _finite(field: str) -> float:
    value = number(field)
    return np.nan if value is None or not np.isfinite(float(value)) else float(value)


def _look_like_names(rows: np.ndarray) -> bool:
    """Whether the first of these rows of numbers may be positions, years, wavelengths or codes. Gaps are NaN."""
    top, below = rows[0], rows[1:]
    if len(set(top)) < 0.8 * len(top):
        return False
    step = _step(top)
    is_even = bool(step) and (len(top) > 3 or (len(top) == 3 and step == 1))
    if is_even and np.mean([_step(row) == step for row in below]) < 0.25:
        return True
    if len(below) < 3:
        return False
    is_ordered = len(top) > 1 and abs(np.sign(np.diff(top)).sum()) == len(top) - 1
    low, high = np.nanmin(below, axis=0), np.nanmax(below, axis=0)
    margin = (high - low) * (1 + 100 / len(below) ** 2)  # A few rows show little of a column's range.
    is_far = (margin > 0) & ((top < low - margin) | (top > high + margin))
    is_alone_whole = (top == top.round()) & (np.mean(below == below.round(), axis=0) < 0.1)
    return bool(np.mean(is_alone_whole | (is_far & is_ordered)) > 0.5)


def _step(values: np.ndarray) -> float | None:
    """By which they go up or down, allowing for a slip or a label among them."""
    steps = Counter(np.diff(values).round(6).tolist())
    return next((step for step, count in steps.items() if count >= 0.75 * steps.total()), None)
