"""Asks DuckDB how a text table is separated and quoted, and checks the answer against the numbers in it."""

import csv
import re
from pathlib import Path

from deeppre.data.tables.database import Database
from deeppre.data.tables.text import WHITESPACE, Dialect, Record
from deeppre.data.tables.values import NUMBER
from deeppre.errors import UsageError

SAMPLE_LINES = 20
SEPARATORS = ",;\t|"
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def sniff(head: list[str], database: Database) -> Dialect:
    """From the last lines of `head`, which are the least likely to be titles."""
    sample = head[-SAMPLE_LINES:]
    text = "".join(sample)
    marks = [mark for mark in f"{SEPARATORS}\"'\\" if mark in text]
    if len(marks) < 2 and set(marks) <= set(SEPARATORS):  # DuckDB would have nothing to choose from
        return Dialect(_checked(",", sample, '"'))
    import duckdb

    copy = database.new_file()
    copy.write_text(text, "utf-8")
    query = (
        "SELECT Delimiter, Quote, Escape FROM sniff_csv(?, header = false, all_varchar = true, ignore_errors = true)"
    )
    try:
        [(separator, quote, escape)] = database.connection.execute(query, [database.address(copy)]).fetchall()
    except duckdb.Error:
        separator, quote, escape = ",", "", ""
    quote = "'" if quote == "'" else '"'
    return Dialect(_checked(separator, sample, quote), quote, "\\" if escape == "\\" else None)


def _checked(sniffed: str, sample: list[str], quote: str) -> str:
    """DuckDB knows no runs of spaces, and can take a decimal comma for the separator."""

    def split(separator: str) -> list[list[str]]:
        rows = (
            next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, quotechar=quote)) for line in sample
        )
        return [[field.strip() for field in row] for row in rows]

    def digits_in_numbers(rows: list[list[str]]) -> int:
        return len(re.sub(r"\D", "", "".join(field for row in rows for field in row if NUMBER.fullmatch(field))))

    text = "".join(sample)
    splits = {separator: split(separator) for separator in dict.fromkeys(sniffed + SEPARATORS) if separator in text}
    splits = {separator: rows for separator, rows in splits.items() if 2 * sum(len(r) > 1 for r in rows) >= len(rows)}
    if not splits:
        return WHITESPACE
    best = max(splits, key=lambda separator: len(splits) > 1 and digits_in_numbers(splits[separator]))
    spaced = [line.split() for line in sample]
    only_numbers = all(len(row) > 1 and all(map(NUMBER.fullmatch, row)) for row in spaced[len(spaced) > 1 :])
    is_ragged = len({len(row) for row in splits[best]}) > 1
    is_aligned = best == "\t" and is_ragged and len({len(row) for row in spaced}) == 1
    return WHITESPACE if is_aligned or (best == "," and only_numbers) else best


def has_decimal_comma(path: Path, rows: list[Record], dialect: Dialect, notes: list[str]) -> bool:
    with_commas = [row for row in rows if "," in "".join(row.fields)]
    marked = [(line, field) for line, row in with_commas for field in row if "," in field and NUMBER.fullmatch(field)]
    if not marked or any("." in field and NUMBER.fullmatch(field) for _, fields in rows for field in fields):
        return False
    if all(THOUSANDS.fullmatch(field) for _, field in marked):
        line, field = marked[0]
        if dialect.separator != ";":
            raise UsageError(
                f"Line {line} of {path} holds {field!r}, whose comma may mark decimals or thousands. "
                "Save the table with decimal points and no thousands separators."
            )
        notes.append(f"Commas are read as decimal marks, as in {field!r} on line {line}.")
    return True
