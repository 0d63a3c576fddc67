"""A column of labels as an array."""

import re

import numpy as np
import pyarrow as pa

from deeppre.data.tables.values import is_word, normalized, number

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
