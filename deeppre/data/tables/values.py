"""What a field holds: a number, a gap or a word."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
GAPS = MISSING | {"-", "--", ".", "none", "missing"}  # These are gaps among numbers, but categories among words.
TRUTHS = {"true": "1", "false": "0"}
NUMBER = re.compile(r"[-+]?(\d+[.,]\d+|\d+\.?|[.,]\d+)(e[-+]?\d{1,4})?|[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
# Thousands separators, currencies, percentages, accountants' brackets, a typographer's minus, Fortran's exponent.
FORMATTED_NUMBER = re.compile(r"[-+\u2212(\s$€£¥']*[.,]?\d[\d\s.,'\u2019]*([dDeE][-+\u2212]?\d+)?[-)%\s$€£¥]*")


@lru_cache(maxsize=4096)
def number(field: str) -> Decimal | None:
    """The exact value of a field with either decimal mark, or None."""
    field = TRUTHS.get(field.lower(), field)
    return Decimal(field.replace(",", ".")) if NUMBER.fullmatch(field) else None


def is_word(field: str) -> bool:
    return number(field) is None and field.lower() not in GAPS


def normalized(field: str) -> str:
    """Without padding, and with each accent and space written in one way."""
    return unicodedata.normalize("NFC", field.strip()).replace("\u00a0", " ")


def holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def holds_objects(kind: pa.DataType) -> bool:
    """Whether a column's values are lists, records or bytes, which have no text."""
    return bool(pa.types.is_nested(kind)) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType)


def as_text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null("")


def parse_numbers(column: pa.Array, decimal: str, thousands: str) -> tuple[pa.Array, pa.Array]:
    """A column's numbers as float64, with null for the rest; and the words among that rest."""
    if holds_numbers(column.type):
        return column.cast(pa.float64(), safe=False), pa.nulls(0)
    typed = as_text(column)
    text = pc.utf8_lower(pc.utf8_trim_whitespace(typed))
    for truth, digit in TRUTHS.items():
        text = pc.if_else(pc.equal(text, truth), digit, text)
    whole = rf"(\d+|[1-9]\d?\d?([{thousands}]\d\d\d)+)" if thousands else r"\d+"
    pattern = rf"^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    is_number, is_gap = pc.match_substring_regex(text, pattern), pc.is_in(text, pa.array(list(GAPS)))
    digits = pc.if_else(is_number, pc.replace_substring(text, thousands, "") if thousands else text, None)
    numbers = pc.replace_substring(digits, decimal, ".").cast(pa.float64())
    return numbers, typed.filter(pc.invert(pc.or_(is_number, is_gap)))
