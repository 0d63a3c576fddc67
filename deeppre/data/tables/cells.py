"""Reads a table once, into one float64 a field: a number is itself, and a word is a NaN that carries the word's code.

So a column's meaning can be settled after its last row is seen, and a word costs 8 bytes however many categories
there are.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.spool import Spool
from deeppre.data.tables.database import cause
from deeppre.data.tables.numbers import Numbers, store
from deeppre.data.tables.table import Table
from deeppre.data.tables.values import TRUTHS, spelling, word
from deeppre.errors import UsageError

BLOCK_CELLS = 2**18
MAX_CATEGORIES = 10_000
NAN_BITS = 0x7FF8 << 48
CODE_BITS = 2**32 - 1
OVERFLOW = "\0"  # stands for every word past the limit
LAST_ROWS = 256


class Words:
    """The words of one column. Code 0, which a plain NaN carries, is the empty one."""

    def __init__(self, known: tuple[str, ...] = (), limit: float = MAX_CATEGORIES) -> None:
        self.texts = list(dict.fromkeys(["", OVERFLOW, *known]))
        self._codes = {text: code for code, text in enumerate(self.texts)}
        self._limit = limit + len(self.texts)
        self.overflowed = False
        self.mostly_distinct = False  # up to where they overflowed
        self._fields = 0

    def cells(self, words: Any) -> np.ndarray:
        """The cells of an Arrow array of strings."""
        encoded = words.fill_null("").dictionary_encode()
        bits = np.array([self._bits(word(text)) for text in encoded.dictionary.to_pylist()], np.int64)
        self._fields += len(words)
        if not self.overflowed and (excess := np.count_nonzero(bits == NAN_BITS | 1)):
            self.overflowed, self.mostly_distinct = True, bool(len(self.texts) + excess >= 0.9 * self._fields)
        return bits[encoded.indices.to_numpy()].view(np.float64)

    def _bits(self, text: str) -> int:
        if text not in self._codes:
            if (truth := TRUTHS.get(text.lower())) is not None:
                return int(np.float64(truth).view(np.int64))
            if len(self.texts) >= self._limit:
                return NAN_BITS | 1
            self._codes[text] = len(self.texts)
            self.texts.append(text)
        return NAN_BITS | self._codes[text]

    def spell(self, bits: np.ndarray) -> list[str]:
        """The text of each cell, given as int64."""
        pairs = zip(bits.view(np.float64).tolist(), (bits & CODE_BITS).tolist(), strict=True)
        known = len(self.texts)
        return [self.texts[code * (code < known)] if math.isnan(value) else spelling(value) for value, code in pairs]


@dataclass
class Cells:
    """`rows` has a column for each key of `words`, which are positions in the table."""

    rows: Dataset
    words: dict[int, Words]
    has_nan: np.ndarray  # for each column, whether it holds a word or a gap
    last_words: list[list[str]]  # the ends of the columns that may name the rows, with "" for a number

    def take(self, rows: np.ndarray, columns: list[int]) -> np.ndarray:
        resident = self.rows.in_place()
        return self.rows.take(rows)[:, columns] if resident is None else resident[0][rows[:, None], columns]

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        step = block_rows(self.rows.shape[1])
        return ((start, self.rows.read(start, start + step)) for start in range(0, len(self.rows), step))


def block_rows(width: int) -> int:
    return min(2**16, max(2048, BLOCK_CELLS // width))


def too_many_categories(table: Table, position: int) -> UsageError:
    return UsageError(
        f"Column {table.column(position)} of {table.name} has more than {MAX_CATEGORIES:,} categories. "
        "Group the rare ones, or leave it out with --drop (drop= in Python)."
    )


def read_cells(table: Table, known: dict[int, tuple[str, ...] | None], label: int | None) -> Cells:
    """Read the columns that are keys of `known`, whose values are the categories from training, if any."""
    failure: Exception | None = None
    for reading in table.readings:
        words = {p: Words(texts or (), math.inf if p == label else MAX_CATEGORIES) for p, texts in known.items()}
        ends: dict[int, deque[Any]] = {p: deque(maxlen=2) for p in (0, *islice(words, 1))}
        with closing(Spool(table.name, (len(words),), np.float64, table.n_rows)) as spool:
            try:
                if isinstance(reading, Numbers):
                    nans = reading.read_into(spool, list(words))
                else:
                    blocks = _within_limits(_blocks(reading, words, table, ends), words, known, table)
                    nans = (store(block, spool.extend(len(block))) for block in blocks)
                has_nan = reduce(np.logical_or, nans, np.zeros(len(words), bool))
            except OSError as error:
                if "interrupt" in cause(error).lower():
                    raise KeyboardInterrupt from error
                failure = error
                continue
            last_words = [[word(text or "") for end in own for text in end.to_pylist()] for own in ends.values()]
            return Cells(spool.dataset(), words, has_nan, last_words)
    raise UsageError(f"{table.name} cannot be read ({cause(failure)}). If it is damaged, copy it again.") from failure


def _within_limits(
    blocks: Iterator[np.ndarray], words: dict[int, Words], known: dict[int, Any], table: Table
) -> Iterator[np.ndarray]:
    """DuckDB's errors become OSError, as they do where Arrow passes them on."""
    import duckdb

    try:
        for block in blocks:
            for position, column in words.items():
                if column.overflowed and not column.mostly_distinct and known[position] is None:
                    raise too_many_categories(table, position)
            yield block
    except duckdb.Error as error:
        raise OSError(str(error)) from error


def _blocks(relation: Any, words: dict[int, Words], table: Table, ends: dict[int, deque[Any]]) -> Iterator[np.ndarray]:
    """Each is overwritten by the next. `ends` gets the last words of each, for those columns that it has."""
    is_text = [kind.id == "varchar" for kind in relation.types]
    outputs = []
    for position in words:
        column = f"c{position}"
        if is_text[position]:
            padless = f"trim({column}, ' \t\u00a0')"
            pointed = f"translate({padless}, ',.', '.,')" if table.decimal_comma else padless
            number = f"TRY_CAST({pointed} AS DOUBLE)"
            outputs += [f"{number} AS n{position}", f"CASE WHEN n{position} IS NULL THEN {column} END"]
        else:
            outputs.append(column)
    if is_aside := table.from_text and 0 not in words:  # An index or identifier may still name a row of totals.
        outputs.append("c0")
    buffer = np.empty((len(words), block_rows(len(words)) + 8))  # columns a power of two apart would share cache sets
    with relation.project(", ".join(outputs)).to_arrow_reader(block_rows(len(words))) as reader:
        for batch in reader:
            arrays = iter(batch.columns)
            block = buffer[:, : len(batch)]
            for cells, (position, vocabulary) in zip(block, words.items(), strict=True):
                numbers = next(arrays)
                cells[:] = numbers.to_numpy(zero_copy_only=False)
                if is_text[position]:
                    if (others := next(arrays)).null_count < len(batch):
                        np.copyto(cells, vocabulary.cells(others), where=np.isnan(cells))
                    if position in ends:
                        ends[position].append(others[-LAST_ROWS:])
            if is_aside and is_text[0]:
                ends[0].append(next(arrays)[-LAST_ROWS:])
            yield block.T
