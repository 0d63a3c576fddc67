"""Settles, from the training table, what each column means: a number, a category, or nothing to learn from."""

import re
import unicodedata
from collections import Counter

import numpy as np

from deeppre.data.tables.cells import Cells, blocks
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.labels import are_text
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import FORMATTED_NUMBER, MISSING
from deeppre.errors import UsageError

MAX_CATEGORIES = 10_000
MAX_FEATURES = 100_000
MAX_CLASSES = 30
MIN_ROWS_TO_JUDGE = 20  # In fewer rows, values are all different by chance.
SAMPLE_CELLS = 2**21  # Medians are exact up to this size of table, and come from a random sample beyond.
MIN_SAMPLE_ROWS = 1000
COUNTER_NAME = re.compile(r"#|i|n|no\.?|nr\.?|idx|(row|s|sr|sl|serial)[ _.]*(no|num|number|names?)?\.?", re.IGNORECASE)
DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[-/. ][A-Za-z]{3,9}[-/. ](\d\d){1,2}"
DATE = re.compile(rf"({DAY}|\d\d?:\d\d(:\d\d)?)([T ].*)?")


def infer_encoding(source: TableSource, cells: Cells, label: int | None, kept: set[int]) -> TableEncoding:
    features, categories = [], {}
    for position in cells.columns:
        reason = None if position in kept else _reason_to_leave_out(source, cells, position)
        if reason:
            source.notes.append(f"Column {source.column(position)} is left out, because {reason}.")
            continue
        features.append(position)
        if position in cells.vocabularies:
            categories[position] = _categories(source, position, cells.vocabularies[position].counts)
    require_features(source, features)
    if len(features) - len(categories) + sum(map(len, categories.values())) > MAX_FEATURES:
        widest = sorted(categories, key=lambda position: -len(categories[position]))
        raise UsageError(
            f"One-hot encoding gives {source.name} more than {MAX_FEATURES:,} features. Leave out some of its widest "
            f"columns with --drop (drop= in Python): {source.listing(widest)}."
        )
    if categories:
        source.notes.append(f"One-hot encoded: column {source.listing(categories)}.")
    samples = _sample_columns(cells)
    _note_possible_labels(source, samples, features, categories, label, kept)
    fills = {p: float(np.median(samples[p])) if len(samples[p]) else 0.0 for p in features if p not in categories}
    return TableEncoding(
        source.width,
        source.names,
        tuple(features),
        categories,
        label,
        fills,
        text_labels=are_text(cells.label_texts),
        header=source.header,
        number_format=source.number_format,
    )


def require_features(source: TableSource, features: list[int]) -> None:
    if not features:
        raise UsageError(" ".join([f"{source.name} has no column left to use as a feature.", *source.notes]))


def not_a_number(source: TableSource, position: int, word: str) -> UsageError:
    if FORMATTED_NUMBER.fullmatch(word):
        remedy = "Save it without units, name the decimal mark with --decimal (decimal= in Python)"
        return source.refusal(position, word, f"is not a plain number. {remedy}")
    return source.refusal(position, word, "stands where a number is expected. Mend it, empty it")


def sorted_categories(source: TableSource, position: int, texts: set[str]) -> tuple[str, ...]:
    """Every spelling of a gap is one category, the empty one."""
    if len(texts) > MAX_CATEGORIES:
        raise UsageError(
            f"Column {source.column(position)} of {source.name} has more than {MAX_CATEGORIES:,} categories. "
            "Group the rare ones, or leave it out with --drop (drop= in Python)."
        )
    return tuple(sorted({"" if text.lower() in MISSING else text for text in texts}))


def _are_formatted_numbers(words: list[str]) -> bool:
    return 2 * sum(bool(FORMATTED_NUMBER.fullmatch(word)) for word in words) > len(words)


def _reason_to_leave_out(source: TableSource, cells: Cells, position: int) -> str | None:
    if position in source.declared:
        return None
    if position not in cells.vocabularies:
        if cells.gaps[position] == len(cells.rows):
            return "it is empty"
        is_counter = position == 0 and (not source.names or COUNTER_NAME.fullmatch(source.names[0]))
        return "it counts the rows" if is_counter and len(cells.columns) > 1 and _counts_rows(cells) else None
    counts = cells.vocabularies[position].counts
    words, numbers = source.words_and_numbers(counts)
    if not numbers and all(map(DATE.fullmatch, words)):
        return "it holds dates or times"
    is_distinct = counts.total() >= MIN_ROWS_TO_JUDGE and len(counts) >= 0.9 * counts.total()
    if is_distinct and len(words) > len(numbers) and not _are_formatted_numbers(words):
        return "nearly every row has its own value, as with an identifier"
    return None


def _counts_rows(cells: Cells) -> bool:
    """Whether the first column counts from 0 or 1."""
    expected = float(cells.rows.read(0, 1)[0, 0])
    if len(cells.rows) < MIN_ROWS_TO_JUDGE or expected not in (0, 1):
        return False
    for block in blocks(cells.rows):
        if not np.array_equal(block[:, 0], expected + np.arange(len(block))):
            return False
        expected += len(block)
    return True


def _categories(source: TableSource, position: int, counts: Counter[str]) -> tuple[str, ...]:
    """Those of a column that is not only numbers, unless it looks meant to be."""
    if position in source.declared:
        sorted_categories(source, position, set(source.declared[position]))  # which holds them to the limit
        return source.declared[position]
    words, numbers = source.words_and_numbers(counts)
    if _are_formatted_numbers(words):
        raise not_a_number(source, position, next(filter(FORMATTED_NUMBER.fullmatch, words)))
    if numbers:
        n_words, n_numbers = sum(counts[word] for word in words), sum(counts[text] for text in numbers)
        are_levels = len(numbers) <= MAX_CLASSES and n_words >= max(3, counts.total() / 10)  # as in 2, 4 and 5more
        if n_words <= n_numbers and not are_levels:
            raise not_a_number(source, position, words[0])
        source.notes.append(f"Column {source.column(position)} mixes numbers and words. All are read as categories.")
    seen: dict[str, str] = {}
    for word in sorted(words):
        twin = seen.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)
        if twin != word:
            source.notes.append(f"In column {source.column(position)}, {twin!r} and {word!r} are different categories.")
            break
    return sorted_categories(source, position, set(counts))


def _sample_columns(cells: Cells) -> dict[int, np.ndarray]:
    """Each column's finite values: all, or a random choice of them that is the same for the same table."""
    wanted = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // len(cells.columns))
    random = np.random.default_rng(0)
    parts: dict[int, list[np.ndarray]] = {position: [] for position in cells.columns}
    for block in blocks(cells.rows):
        draws = random.random(len(block))
        common = block[draws * len(cells.rows) < wanted]
        for position, index in cells.columns.items():
            if cells.gaps[position]:  # A column that is mostly gaps needs more of the rows.
                values = block[draws * (len(cells.rows) - cells.gaps[position]) < wanted, index]
                parts[position].append(values[~np.isnan(values)])
            else:
                parts[position].append(common[:, index])
    columns = {position: np.concatenate(own, dtype=np.float64) for position, own in parts.items()}
    return {position: values[np.isfinite(values)] for position, values in columns.items()}


def _note_possible_labels(
    source: TableSource,
    samples: dict[int, np.ndarray],
    features: list[int],
    categories: dict[int, tuple[str, ...]],
    label: int | None,
    kept: set[int],
) -> None:
    """A label without a telling name stays a feature, since dropping a real feature would lose data."""
    if len(features) < 2:
        return
    suspects = {features[0], features[-1]} if label is None else set()
    last_words = [position for position in features[-2:] if position in categories]
    if len(last_words) == 1 and (label is None or len(features) > 4 * len(categories)):
        suspects.update(last_words)  # Words that end a run of numbers, perhaps before a weight or a score.
    found = []
    for position in sorted(suspects - kept):
        values, counts = np.unique(samples[position], return_counts=True)
        if not 1 < len(values) <= len(samples[position]) / 2 or (values % 1).any():
            continue
        is_balanced = counts.max() - counts.min() <= 2 < counts.min()  # such as ten pictures each of forty people
        if len(values) <= MAX_CLASSES or position in categories or is_balanced:
            found.append(position)
    if found:
        source.notes.append(
            f"Used as a feature, but may be a label: column {source.listing(found)}. "
            "Say which it is with --label or --keep (label= or keep= in open_data)."
        )
