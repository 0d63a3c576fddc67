"""A column of labels as an array."""

import csv
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from deeppre.data.tables.values import is_word, normalized, number
from deeppre.errors import UsageError

BLANK = ("", "?")  # Among words, others such as "NA" or "none" may well be classes.
PADDED = re.compile(r"0\d")


def are_text(parts: list[pa.DictionaryArray]) -> bool:
    """Whether labels must stay as typed: some are words, or as numbers they would lose digits or merge."""
    texts = {normalized(text) for part in parts for text in part.dictionary.to_pylist()}
    values = [value for text in texts if (value := number(text)) is not None]
    if any(map(is_word, texts)) or any(map(PADDED.match, texts)):
        return True
    if all(value == value.to_integral() for value in values):
        return any(abs(value) >= 2**63 for value in values)
    return len(set(map(float, values))) < len(values)


def label_array(parts: list[pa.DictionaryArray], as_text: bool) -> np.ndarray:
    """Strings, integers or floats. If any label is blank, the array holds objects, with None for those."""
    column = pa.chunked_array(parts).combine_chunks()
    texts = list(map(normalized, column.dictionary.to_pylist()))
    values: list[object]
    if as_text or any(map(is_word, texts)):
        values = [None if text in BLANK else text for text in texts]
    else:
        numbers = list(map(number, texts))
        are_whole = all(value is None or (value == value.to_integral() and abs(value) < 2**63) for value in numbers)
        convert = int if are_whole else float
        values = [None if value is None else convert(value) for value in numbers]
    return np.asarray(np.array(values)[column.indices.to_numpy()])


def column_of_lines(path: Path, lines: list[str], n_rows: int | None) -> np.ndarray:
    """As `label_array`. A blank line is a gap, and a first word a header, only where `n_rows` asks for that."""
    if path.suffix.lower() in (".csv", ".tsv"):
        rows = list(csv.reader(lines, delimiter="\t" if path.suffix.lower() == ".tsv" else ","))
        if max(map(len, rows), default=0) > 1:
            raise UsageError(
                f"{path} has several columns. Give a file with one value for every row of the data, in its order, or "
                "make them a column of the data."
            )
        is_row, texts = list(map(bool, rows)), [row[0].strip() if row else "" for row in rows]
    else:
        texts = [line.strip() for line in lines]
        is_row = list(map(bool, texts))
    values = [text for text, keep in zip(texts, is_row, strict=True) if keep]
    may_have_header = bool(values) and is_word(values[0]) and values.count(values[0]) == 1
    has_header = may_have_header and len(values) > 1 and not any(map(is_word, values[1:]))  # a word over numbers
    for candidate in values, texts:
        if n_rows is not None and len(candidate) - n_rows in (has_header, may_have_header):
            values = candidate[len(candidate) - n_rows :]
            break
    column = [pa.array(values, pa.string()).dictionary_encode()]
    return label_array(column, are_text(column))
