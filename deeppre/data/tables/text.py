"""A file of delimited text, which Arrow parses a block of lines on each thread."""

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deeppre.cpus import available_cpus
from deeppre.data.tables.values import GAPS
from deeppre.errors import UsageError
from deeppre.threads import map_ahead

BLOCK_BYTES = 2**22
MAX_LINE = 2**21
MAX_FIELD_LINES = 1000
COMMENT = r"#([ #].*)?|sep=."  # The latter is Excel's. "#ff0000" and "#N/A" are values.
GAP_SPELLINGS = sorted({spell(gap) for gap in GAPS for spell in (str.lower, str.upper, str.title)} | {"NaN"})


class Row(NamedTuple):
    line: int  # on which it starts, counted from 1
    fields: list[str]


@dataclass(frozen=True)
class TextFile:
    path: Path
    separator: str = ","  # A space stands for any run of spaces and tabs.
    quote: str = '"'
    escape: str | None = None  # None where a quote inside quotes is doubled
    comment: str = COMMENT
    first_line: int = 1
    surplus: int = 0  # separators at the end of each line

    def blocks(self, size: int) -> Iterator[list[bytes]]:
        """About `size` bytes at a time, in parts, up to a line end outside quotes."""
        try:
            with self.path.open("rb") as file:
                stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
                if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    stream = io.BufferedReader(pa.transcoding_input_stream(pa.input_stream(stream), "utf-16", "utf-8"))
                while start := stream.read(size):
                    parts = [start.removeprefix(codecs.BOM_UTF8), stream.readline(MAX_LINE)]
                    quotes = sum(map(self._count_quotes, parts))
                    while quotes % 2 and len(parts) < MAX_FIELD_LINES:  # An odd quote may also be a mark of inches.
                        parts.append(stream.readline(MAX_LINE))
                        quotes += self._count_quotes(parts[-1])
                    if MAX_LINE in map(len, parts[1:]):
                        raise UsageError(
                            f"{self.path} has no line feed in {MAX_LINE:,} bytes. Save it with Unix or Windows line "
                            "ends or, if it is that wide, as .npy or HDF5."
                        )
                    yield parts
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise UsageError(f"{self.path} is truncated or damaged ({error}). Copy or write it again.") from error

    def _count_quotes(self, text: bytes) -> int:
        quote = ord(self.quote)
        return int(np.count_nonzero(np.frombuffer(text, np.uint8) == quote)) if quote in text else 0

    def tidied(self, parts: list[bytes]) -> pa.Array:
        """The same lines in the form that Arrow parses, as one string with a line feed in front."""
        content = b"".join([b"\n", *parts]).rstrip(b"\x1a")  # DOS ends a file with it.
        if b"\0" in content:
            raise UsageError(f"{self.path} holds zero bytes. If it is damaged, copy it again.")
        try:
            text = pa.array([content], pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:  # Bytes that are not UTF-8 become escapes, so words that differ stay different.
            text = pa.array([content.decode(errors="backslashreplace")], pa.string())
        rules = [(r"\r\n?", "\n"), (rf"(?m)\n[ \t]*([ \t]|{self.comment})$", "\n")]
        if self.separator == " ":
            rules += [(r"[ \t\xa0]{2,}|[\t\xa0]", " "), ("(?m)^ | $", "")]
        elif self.quote.encode() in content and _holds(text, f" {self.quote}|{self.quote} "):
            rules.append((rf"([{self.separator}\n]) *({self._quoted}) *", r"\1\2"))
        if self.surplus:
            rules.append(("(?m)" + f'[{self.separator}] *(?:"")?' * self.surplus + "$", ""))
        for pattern, replacement in rules:
            if _holds(text, pattern):
                text = pc.replace_substring_regex(text, pattern, replacement)
        return text

    @property
    def _quoted(self) -> str:
        """The pattern of a field in quotes."""
        quote = self.quote
        inside = rf"[^{quote}\\]|\\." if self.escape else f"[^{quote}]|{quote}{quote}"
        return f"{quote}(?:{inside})*{quote}"

    def lines(self) -> Iterator[str]:
        for parts in self.blocks(2**16):
            yield from io.StringIO(self.tidied(parts)[0].as_py()[1:])

    def rows(self) -> Iterator[Row]:
        """The rows that are not empty, whatever their lengths: slowly, to look at the first few or to find a fault."""
        lines, line = islice(self.lines(), self.first_line - 1, None), self.first_line
        reader = csv.reader(lines, delimiter=self.separator, quotechar=self.quote, escapechar=self.escape, strict=True)
        try:
            for fields in reader:
                if "".join(fields).strip(" \t-"):
                    yield Row(line, list(map(str.strip, fields)))
                line = self.first_line + reader.line_num
        except csv.Error as error:
            raise UsageError(
                f"Line {line} of {self.path} has a quote that does not close at the end of its field ({error}). "
                "Mend that line; if the file is truncated, copy it again."
            ) from error

    def require_width(self, rows: Iterable[Row], width: int) -> None:
        for line, fields in rows:
            if len(fields) != width:
                raise UsageError(
                    f"Line {line} of {self.path} has {len(fields)} field(s), but the table has {width} column(s). "
                    "Mend or remove that line; if the file is truncated, copy it again."
                )

    def batches(self, types: list[pa.DataType], decimal: str, notes: list[str]) -> Iterator[pa.RecordBatch]:
        """All the columns. A block in which any field is not of its column's type comes as text."""
        names = list(map(str, range(len(types))))
        reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, quote_char=self.quote, escape_char=self.escape or False
        )
        typed = pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)), null_values=GAP_SPELLINGS, decimal_point=decimal
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        empty_row = rf'(?m)\n(""|[{self.separator} \t-])+$'
        field = rf"({self._quoted}|[^{self.quote}{self.separator}\n][^{self.separator}\n]*)?"
        well_quoted = rf"^([{self.separator}\n]{field})*$"

        def parse(numbered: tuple[int, list[bytes]]) -> list[pa.RecordBatch]:
            count, parts = numbered
            text = self.tidied(parts)
            if count == 0:
                text = pc.replace_substring_regex(text, r"\n.*", "", max_replacements=self.first_line - 1)
            if _holds(text, empty_row):
                text = pc.replace_substring_regex(text, empty_row, "\n")
                notes.append("Rows without any value are skipped.")
            # Arrow would let an open quote swallow the rows below it.
            if any(self.quote.encode() in part for part in parts) and not _holds(text, well_quoted):
                raise pa.ArrowInvalid("a quote does not close")
            content = text[0].as_buffer()
            try:
                return list(pyarrow.csv.read_csv(content, reading, parsing, typed).to_batches())
            except pa.ArrowInvalid:
                return list(pyarrow.csv.read_csv(content, reading, parsing, as_text).to_batches())

        try:
            for batches in map_ahead(parse, enumerate(self.blocks(BLOCK_BYTES)), available_cpus()):
                yield from filter(len, batches)
        except pa.ArrowInvalid as error:  # Arrow does not know the line.
            self.require_width(self.rows(), len(types))
            raise UsageError(f"{self.path} cannot be parsed ({error}). Save it again as plain CSV.") from error


def _holds(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern)[0].as_py())
