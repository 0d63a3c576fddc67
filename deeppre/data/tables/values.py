"""What the text of one field is: a number, a gap or a word."""

import re
import unicodedata

TRUTHS = {"true": 1.0, "false": 0.0}
GAPS = frozenset({"", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "\\n"})
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
# Thousands separators, currencies, percentages, accountants' brackets, a typographer's minus, Fortran's exponent.
DRESSED_NUMBER = re.compile(r"[-+\u2212(\s$€£¥']*[.,]?\d[\d\s.,'\u2019]*([dDeE][-+\u2212]?\d+)?[-)%\s$€£¥]*")
DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])(\d\d?|[A-Za-z]{3})\3(\d\d|\d{4})|\d\d?:\d\d(:\d\d)?)([T ].*)?"
)


def number(field: str) -> float | None:
    """The value of a field with either decimal mark, or None."""
    return float(field.replace(",", ".")) if NUMBER.fullmatch(field) else TRUTHS.get(field.lower())


def is_gap(field: str) -> bool:
    return field.lower() in GAPS


def is_word(field: str) -> bool:
    return number(field) is None and not is_gap(field)


def spelling(value: float) -> str:
    """A number as the name of a category: 2 and 2.0 are the same one."""
    return repr(value + 0.0).removesuffix(".0")


def word(field: str) -> str:
    """Without padding, and with each accent written in one way."""
    return unicodedata.normalize("NFC", field.strip())


def category(field: str) -> str:
    value = None if "," in field else number(field)
    return word(field) if value is None else spelling(value)
