"""Decides what each column means: a number, a category, a label, or nothing to learn from."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np

from deeppre.data.tables.cells import MAX_CATEGORIES, OVERFLOW, Cells, too_many_categories
from deeppre.data.tables.survey import Contents
from deeppre.data.tables.table import Table
from deeppre.data.tables.values import DATE, DRESSED_NUMBER, is_gap, is_word, number
from deeppre.errors import UsageError

LABEL_NAME = re.compile(r"(class[ _]?)?labels?|class|target", re.IGNORECASE)
IDENTIFIER_NAME = re.compile(r"(?i:(.*[ _.])?id|uuid|index|unnamed: 0|__index_level_\d+__)|.*[a-z](Id|ID)")
MIN_ROWS_TO_JUDGE = 20  # In fewer rows, values are all different by chance.
MAX_CLASSES = 30
DROP = "leave the column out with --drop (drop= in Python)"


def label_columns(table: Table) -> list[int]:
    return [position for position, name in enumerate(table.names or ()) if LABEL_NAME.fullmatch(name)]


def is_identifier_name(name: str) -> bool:
    return IDENTIFIER_NAME.fullmatch(name) is not None


def identifier_columns(table: Table) -> list[int]:
    """By their names. A first column without one is the index that pandas and R write."""
    names = table.names or ()
    return [position for position, name in enumerate(names) if is_identifier_name(name) or (position, name) == (0, "")]


def counts_rows(cells: Cells) -> bool:
    """Whether the first of the cells' columns goes up by one from each row to the next."""
    first = cells.rows.read(0, 1)[0, 0]
    runs = (np.array_equal(block[:, 0], first + start + np.arange(len(block))) for start, block in cells.blocks())
    return len(cells.rows) >= MIN_ROWS_TO_JUDGE and first.is_integer() and all(runs)


def may_be_label(column: np.ndarray) -> bool:
    """Whether cells are a few words or whole numbers that keep coming back."""
    bits, counts = np.unique(column.view(np.int64), return_counts=True)
    values = bits.view(np.float64)
    is_whole = np.array_equal(values, values.round(), equal_nan=True)
    is_few = len(values) <= MAX_CLASSES or np.isnan(values).all() or _equally_common(counts)
    return is_whole and is_few and 1 < len(values) <= len(column) / 2


def _equally_common(counts: np.ndarray) -> bool:
    """As the classes of a balanced set are, such as ten pictures of each of forty people."""
    return bool(counts.max() - counts.min() <= 2 < counts.min())


def reason_to_leave_out(contents: Contents, n_rows: int) -> str | None:
    words = [word for word in contents.words if not is_gap(word) and word != OVERFLOW]
    if not words:
        return None if contents.n_numbers else "it is empty"
    if not contents.n_numbers and all(map(DATE.fullmatch, words)):
        return "it holds dates or times"
    is_distinct = contents.vocabulary.mostly_distinct or len(contents.counts) >= 0.9 * n_rows >= 0.9 * MIN_ROWS_TO_JUDGE
    if is_distinct and 2 * contents.n_numbers < n_rows and not _dressed_numbers(words):
        return "nearly every row has its own value, as with an identifier"
    return None


def categories_of(table: Table, cells: Cells, position: int, contents: Contents) -> tuple[str, ...]:
    """The categories of a column that is not only numbers, unless it looks meant to be."""
    present = set(contents.spelled().values())
    if (declared := table.declared.get(position)) is not None:
        if unknown := {text for text in present.difference(declared) if not is_gap(text)}:
            raise _refusal(table, cells, position, contents, unknown, "is not among its declared values. Mend it")
        present = set(declared)
    else:
        words = {word: count for word, count in contents.words.items() if not is_gap(word) and word != OVERFLOW}
        if dressed := _dressed_numbers(words):
            remedy = "Save plain numbers, with one kind of decimal mark and no units or thousands separators"
            raise _refusal(table, cells, position, contents, dressed, f"is not a plain number. {remedy}")
        if contents.n_numbers:
            n_words = sum(words.values())
            few_numbers = len(present) - len(contents.words) <= MAX_CLASSES
            if n_words <= contents.n_numbers and not (few_numbers and n_words >= max(3, len(cells.rows) / 10)):
                raise not_numbers(table, cells, position, contents)
            table.notes.append(f"Column {table.column(position)} mixes numbers and words. All are read as categories.")
        _note_lookalikes(table, position, sorted(words))
    if len(present) > MAX_CATEGORIES or OVERFLOW in present:
        raise too_many_categories(table, position)
    return declared or tuple(sorted(present))


def more_categories(table: Table, position: int, contents: Contents, known: tuple[str, ...]) -> tuple[str, ...]:
    """The categories of a set's earlier files, and those that this one adds."""
    if declared := table.declared.get(position):
        return tuple(dict.fromkeys(known + declared))
    categories = {*known, *contents.spelled().values()}
    if len(categories) > MAX_CATEGORIES or OVERFLOW in categories:
        raise too_many_categories(table, position)
    return known if len(categories) == len(known) else tuple(sorted(categories))


def is_of_other_kind(contents: Contents, categories: tuple[str, ...] | None) -> bool:
    """Whether a column has words and no number though training had numbers, or the reverse."""
    if categories is None:
        return not contents.n_numbers and any(map(is_word, contents.words))
    return not contents.words and all(number(category) is None for category in categories)


def not_numbers(table: Table, cells: Cells, position: int, contents: Contents) -> UsageError:
    problem = "stands where a number is expected. Fill in a number or remove the row"
    return _refusal(table, cells, position, contents, contents.words, problem)


def _note_lookalikes(table: Table, position: int, words: list[str]) -> None:
    seen: dict[str, str] = {}
    for word in words:
        if (twin := seen.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)) != word:
            table.notes.append(f"In column {table.column(position)}, {twin!r} and {word!r} are different categories.")
            return


def _dressed_numbers(words: Collection[str]) -> set[str]:
    dressed = set(filter(DRESSED_NUMBER.fullmatch, words))
    return dressed if 2 * len(dressed) > len(words) else set()


def _refusal(
    table: Table, cells: Cells, position: int, contents: Contents, texts: Collection[str], problem: str
) -> UsageError:
    row, text = contents.first_row(cells, texts)
    value = repr(text[:60]) if text else "a gap"
    return UsageError(
        f"In {table.name}, {table.place(row)}, column {table.column(position)}: {value} {problem}, or {DROP}."
    )
