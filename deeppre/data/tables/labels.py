"""A column of labels as an array."""

import re

import numpy as np

from deeppre.data.tables.values import GAPS, is_word, number

BLANK = ("", "?")  # Among words, others such as "NA" or "none" may well be classes.
PADDED = re.compile(r"0\d")


def are_text(texts: list[str]) -> bool:
    """Whether labels must stay as typed: some are words, or as numbers they would lose digits or merge."""
    present = [text for text in texts if text.lower() not in GAPS]
    values = [value for text in present if (value := number(text)) is not None]
    if len(values) < len(present) or any(map(PADDED.match, present)):
        return True
    if all(value == value.to_integral() for value in values):
        return any(abs(value) >= 2**63 for value in values)
    return len(set(map(float, values))) < len(present)


def label_array(texts: list[str], codes: np.ndarray, as_text: bool) -> np.ndarray:
    """Strings, integers or floats. If any label is blank, the array holds objects, with None for those."""
    values: list[object]
    if as_text or any(map(is_word, texts)):
        values = [None if text in BLANK else text for text in texts]
    else:
        numbers = [number(text) for text in texts]
        are_whole = all(value is None or (value == value.to_integral() and abs(value) < 2**63) for value in numbers)
        convert = int if are_whole else float
        values = [None if value is None else convert(value) for value in numbers]
    return np.asarray(np.array(values)[codes])
