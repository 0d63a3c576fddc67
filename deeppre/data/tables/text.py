"""The lines and records of a text file, gzipped or not."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from deeppre.data.formats.binary import GZIP_MAGIC, unzipped
from deeppre.errors import UsageError

WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
MAX_LINE = 2**21
WHITESPACE = " "
HASH_COMMENT = re.compile(r"\s*#(\s|#|$)")  # "#ff0000" and "#N/A" are values.
NOT_A_TABLE = re.compile(r'\A\s*(\{\s*"|\[\s*[\[{]|<[?!]|<html|%PDF)|[\0-\x08]')

Line = tuple[int, str]  # counted from 1


class Record(NamedTuple):
    line: int
    fields: list[str]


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
            stream = unzipped(file)
            encoding = "utf-16" if stream.peek(2).startswith(WIDE_MARKS) else "utf-8-sig"
            with io.TextIOWrapper(stream, encoding, "backslashreplace") as text:
                yield text
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{path} is truncated or damaged ({error}). Copy or write it again.") from error


def is_text(path: Path) -> bool:
    with open_text(path) as text:
        return not NOT_A_TABLE.search(text.read(4096))


def is_plain(path: Path) -> bool:
    """Whether DuckDB can be given the file as it is."""
    with path.open("rb") as file:
        return not file.read(2).startswith((GZIP_MAGIC, *WIDE_MARKS))


def lines(path: Path) -> Iterator[Line]:
    with open_text(path) as text:
        for count, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
            if len(line) == MAX_LINE or "\0" in line:
                raise UsageError(
                    f"Line {count} of {path} holds zero bytes or is longer than {MAX_LINE:,} characters. "
                    "If the file is damaged, copy it again; if it is that wide, save it as .npy or HDF5."
                )
            yield count, line.rstrip("\x1a")  # DOS ends a file with it.


def records(path: Path, numbered: Iterable[Line], dialect: Dialect, skipped: list[int]) -> Iterator[Record]:
    """The stripped fields of each row that holds anything, with the line on which the row starts.

    Lines of separators alone are added to `skipped`.
    """
    taken: list[int] = []

    def feed() -> Iterator[str]:
        for count, line in numbered:
            taken.append(count)
            yield line.replace("\t", " ").replace("\u00a0", " ").strip() if dialect.separator == WHITESPACE else line

    reader = csv.reader(
        feed(),
        delimiter=dialect.separator,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for row in reader:
            if any(fields := list(map(str.strip, row))):
                yield Record(taken[0], fields)
            elif len(fields) > 1:
                skipped.append(taken[0])
            taken.clear()
    except csv.Error as error:
        raise UsageError(
            f"Line {taken[0]} of {path} has a quote that does not close at the end of its field ({error}). "
            "Mend that line; if the file is truncated, copy it again."
        ) from error
