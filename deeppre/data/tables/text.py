"""The lines and records of a text file, gzipped or not."""

import codecs
import csv
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from deeppre.data.tables.values import NUMBER
from deeppre.errors import UsageError

MAX_LINE = 2**21
MAX_FIELD_LINES = 1000
PIECE_CHARACTERS = 2**22  # which one thread parses at a time
WHITESPACE = " "
SNIFFED_LINES = 20
QUOTED = re.compile(r'(?<![^,;|\s])"[^"]*"')
NOT_A_TABLE = re.compile(r'\A\s*(\{\s*"|\[\s*[\[{]|<[?!]|<html|%PDF)|[\0-\x08]')


class TextRow(NamedTuple):
    line: int  # on which it starts, counted from 1
    fields: list[str]


class Piece(NamedTuple):
    first_line: int
    text: str


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    escape: str | None = None  # None where a quote inside quotes is doubled


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """UTF-8, or UTF-16 with its mark. Other bytes become escapes, so words that differ stay different."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", "backslashreplace") as text:
                yield text
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{path} is truncated or damaged ({error}). Copy or write it again.") from error


def is_text(path: Path) -> bool:
    with open_text(path) as text:
        return not NOT_A_TABLE.search(text.read(4096))


def lines(path: Path) -> Iterator[str]:
    for piece in pieces(path, 1, '"', 2**16):
        yield from io.StringIO(piece.text)


def pieces(path: Path, first_line: int, quote: str, size: int = PIECE_CHARACTERS) -> Iterator[Piece]:
    """The text from `first_line` on, cut at line ends that lie outside quotes."""
    with open_text(path) as file:
        for _ in range(first_line - 1):
            file.readline()
        while text := file.read(size):
            rest = [file.readline(MAX_LINE)]
            quotes = rest[0].count(quote) + (text.count(quote) if quote in text else 0)  # `in` is much the faster
            # An odd quote may also be a mark of inches, so its end is not sought for ever.
            while quotes % 2 and rest[-1] and len(rest) < MAX_FIELD_LINES:
                rest.append(file.readline(MAX_LINE))
                quotes += rest[-1].count(quote)
            is_too_long = max(map(len, rest)) == MAX_LINE
            text = "".join([text, *rest]).rstrip("\x1a")  # DOS ends a file with it.
            if is_too_long or "\0" in text:
                line = first_line + text.partition("\0")[0].count("\n")
                raise UsageError(
                    f"Line {line} of {path} holds zero bytes or is longer than {MAX_LINE:,} characters. "
                    "If the file is damaged, copy it again; if it is that wide, save it as .npy or HDF5."
                )
            yield Piece(first_line, text)
            first_line += text.count("\n")


def sniff(head: str) -> Dialect:
    """Asks DuckDB, which knows neither runs of spaces nor decimal commas."""
    import duckdb

    head = QUOTED.sub(lambda field: field[0].replace("\n", " "), head)
    sample = [f"{line}\n" for line in head.split("\n") if line.strip()][-SNIFFED_LINES:]  # far from any title
    tokens = sample[-1].split()
    if len(tokens) > 1 and "\t" not in sample[-1] and all(map(NUMBER.fullmatch, tokens)):
        return Dialect(WHITESPACE)
    text = "".join(sample)
    if any(all(separator in line for line in sample[len(sample) // 2 :]) for separator in ";\t|"):
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    query = "SELECT Delimiter, Quote, Escape FROM sniff_csv(?, header=false, all_varchar=true, ignore_errors=true)"
    settings: dict = {"autoinstall_known_extensions": False, "threads": 1}
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as copy, duckdb.connect(config=settings) as connection:
        copy.write(text)
        copy.flush()
        try:
            [(separator, quote, escape)] = connection.execute(query, [copy.name]).fetchall()
        except duckdb.Error:  # Reading it as plain CSV will name the line at fault.
            separator, quote, escape = ",", '"', ""
    if 2 * sum(separator in line for line in sample) < len(sample):
        separator = WHITESPACE
    return Dialect(separator, "'" if quote == "'" else '"', "\\" if escape == "\\" else None)


def split_rows(name: str, piece: Piece, dialect: Dialect) -> Iterator[TextRow]:
    """The stripped fields of each row that is not a blank line."""
    reader = csv.reader(
        io.StringIO(piece.text),
        delimiter=dialect.separator,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        skipinitialspace=True,
        strict=True,
    )
    line = piece.first_line
    try:
        for fields in reader:
            if fields:
                yield TextRow(line, list(map(str.strip, fields)))
            line = piece.first_line + reader.line_num
    except csv.Error as error:
        raise UsageError(
            f"Line {line} of {name} has a quote that does not close at the end of its field ({error}). "
            "Mend that line; if the file is truncated, copy it again."
        ) from error


def ragged(name: str, row: TextRow, width: int) -> UsageError:
    return UsageError(
        f"Line {row.line} of {name} has {len(row.fields)} field(s), but the table has {width} column(s). "
        "Mend or remove that line; if the file is truncated, copy it again."
    )


def filled_width(fields: list[str]) -> int:
    """Without the empty fields at the end."""
    return max((position + 1 for position, field in enumerate(fields) if field), default=0)
