"""Settles, from the training table, what each column means: a number, a category, or nothing to learn from."""

import math
import re
import unicodedata
from collections.abc import Collection

import numpy as np

from deeppre.data.tables.cells import Cells
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import FORMATTED_NUMBER, GAPS, MISSING
from deeppre.errors import UsageError

MAX_CATEGORIES = 10_000
MAX_FEATURES = 100_000
MAX_CLASSES = 30
MIN_ROWS_TO_JUDGE = 20  # In fewer rows, values are all different by chance.
SAMPLE_CELLS = 2**20  # Medians are exact up to this size of table, and come from a random sample beyond.
MIN_SAMPLE_ROWS = 2500
COUNTER_NAME = re.compile(r"#|i|n|no\.?|nr\.?|idx|(row|s|sr|sl|serial)[ _.]*(no|num|number|names?)?\.?", re.IGNORECASE)
DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[-/. ][A-Za-z]{3,9}[-/. ](\d\d){1,2}"
DATE = re.compile(rf"({DAY}|\d\d?:\d\d(:\d\d)?)([T ].*)?")


def infer_encoding(source: TableSource, cells: Cells, label: int | None, kept: set[int]) -> TableEncoding:
    samples = _sample_columns(cells)
    features, categories, fills = [], {}, {}
    for position in cells.columns:
        if position not in kept and (reason := _reason_to_leave_out(source, cells, position)):
            source.notes.append(f"Column {source.listing(position)} is left out, because {reason}.")
            continue
        features.append(position)
        if position in cells.texts:
            categories[position] = _categories(source, cells, position)
        else:
            fills[position] = float(np.median(samples[position])) if len(samples[position]) else 0.0
    if len(fills) + sum(map(len, categories.values())) > MAX_FEATURES:
        widest = sorted(categories, key=lambda position: -len(categories[position]))
        raise UsageError(
            f"One-hot encoding gives {source.name} more than {MAX_FEATURES:,} features. Leave out some of its widest "
            f"columns with --drop (drop= in Python): {source.listing(*widest)}."
        )
    if categories:
        source.notes.append(f"One-hot encoded: column {source.listing(*categories)}.")
    ends = {features[0], features[-1]} if len(features) > 1 else set()
    if ends and features[-2] in categories and features[-1] not in categories:  # A weight may follow the label.
        ends.add(features[-2])
    if label is not None:  # then only its neighbour may be the real one
        ends &= {label - 1} & categories.keys()
    if suspects := [position for position in sorted(ends - kept) if _may_be_classes(samples[position])]:
        source.notes.append(
            f"Used as a feature, but may be a label: column {source.listing(*suspects)}. "
            "Say which it is with --label or --keep (label= or keep= in open_data)."
        )
    return TableEncoding(source.width, source.names, tuple(features), categories, label, fills)


def _may_be_classes(sample: np.ndarray) -> bool:
    values, counts = np.unique(sample, return_counts=True)
    if not 1 < len(values) <= len(sample) / 2 or (values % 1).any():
        return False
    return len(values) <= MAX_CLASSES or counts.max() == counts.min()  # such as ten pictures each of forty people


def _reason_to_leave_out(source: TableSource, cells: Cells, position: int) -> str | None:
    if position in source.declared:
        return None
    if position not in cells.texts:
        if cells.gaps[cells.columns[position]] == len(cells.rows):
            return "it is empty"
        is_counter = position == 0 and (not source.names or COUNTER_NAME.fullmatch(source.names[0]))
        return "it counts the rows" if is_counter and len(cells.columns) > 1 and _counts_rows(cells) else None
    counts = cells.texts[position]
    if all(DATE.fullmatch(text) or text.lower() in GAPS for text in counts):
        return "it holds dates or times"
    is_distinct = counts.total() >= MIN_ROWS_TO_JUDGE and len(counts) >= 0.9 * counts.total()
    if is_distinct and 2 * sum(not FORMATTED_NUMBER.fullmatch(text) for text in counts) > len(counts):
        return "nearly every row has its own value, as with an identifier"
    return None


def _counts_rows(cells: Cells) -> bool:
    """Whether the first column counts from 0 or 1."""
    first, last = next(cells.blocks())[:, 0], cells.rows.read(len(cells.rows) - 1, len(cells.rows))[0, 0]
    is_even = (np.diff(first) == 1).all() and last == first[0] + len(cells.rows) - 1
    return bool(len(cells.rows) >= MIN_ROWS_TO_JUDGE and first[0] in (0, 1) and is_even)


def _categories(source: TableSource, cells: Cells, position: int) -> tuple[str, ...]:
    """Those of a column that is not only numbers, unless it looks meant to be."""
    if position in source.declared:
        sorted_categories(source, position, source.declared[position])  # which holds them to the limit
        return source.declared[position]
    counts = cells.texts[position]
    words = source.words(counts)
    formatted = list(filter(FORMATTED_NUMBER.fullmatch, words))
    if 2 * len(formatted) > len(words):
        raise not_a_number(source, position, formatted[0])
    if numbers := {text for text in counts if text.lower() not in GAPS}.difference(words):
        n_words, n_numbers = sum(counts[word] for word in words), sum(counts[text] for text in numbers)
        are_levels = len(numbers) <= MAX_CLASSES and n_words >= max(3, counts.total() / 10)  # as in 2, 4 and 5more
        if n_words <= n_numbers and not are_levels:
            raise not_a_number(source, position, words[0])
        source.notes.append(f"Column {source.listing(position)} mixes numbers and words. All are read as categories.")
    seen: dict[str, str] = {}
    for word in sorted(words):
        twin = seen.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)
        if twin != word:
            source.notes.append(f"In column {source.listing(position)}, {twin!r} and {word!r} are two categories.")
            break
    if len(gaps := sorted(text for text in counts if text.lower() in MISSING)) > 1:
        source.notes.append(f"In column {source.listing(position)}, {gaps[0]!r} and {gaps[1]!r} are both read as gaps.")
    return sorted_categories(source, position, counts)


def sorted_categories(source: TableSource, position: int, texts: Collection[str]) -> tuple[str, ...]:
    """Every spelling of a gap is one category, the empty one."""
    if len(texts) > MAX_CATEGORIES:
        raise UsageError(
            f"Column {source.listing(position)} of {source.name} has more than {MAX_CATEGORIES:,} categories. "
            "Group the rare ones, or leave it out with --drop (drop= in Python)."
        )
    return tuple(sorted({"" if text.lower() in MISSING else text for text in texts}))


def not_a_number(source: TableSource, position: int, word: str) -> UsageError:
    if FORMATTED_NUMBER.fullmatch(word):
        remedy = "Save it without units, name the decimal mark with --decimal (decimal= in Python)"
        return source.refusal(position, word, f"is not a plain number. {remedy}")
    return source.refusal(position, word, "stands where a number is expected. Mend it, empty it")


def _sample_columns(cells: Cells) -> dict[int, np.ndarray]:
    """Each column's finite values: all, or a random choice of them that is the same for the same table."""
    wanted = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // len(cells.columns))
    shares = wanted / np.maximum(1, len(cells.rows) - cells.gaps)  # A column of many gaps needs more of the rows.
    random = np.random.default_rng(0)
    parts: dict[int, list[np.ndarray]] = {position: [] for position in cells.columns}
    for block in cells.blocks():
        order = random.permutation(len(block))
        for position, index in cells.columns.items():
            values = block[order[: math.ceil(shares[index] * len(block))], index]
            parts[position].append(values[np.isfinite(values)])
    return {position: np.concatenate(own, dtype=np.float64) for position, own in parts.items()}
