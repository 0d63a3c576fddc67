"""A CSV, TSV, whitespace or ARFF table."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from deeppre.cpus import MAX_PYTHON_THREADS
from deeppre.data.pool import map_ahead
from deeppre.data.selection import Selection
from deeppre.data.tables.arff import COMMENT, is_arff, read_declarations
from deeppre.data.tables.header import names_in_comment, split_head
from deeppre.data.tables.source import HEAD_ROWS, TableSource, require_width
from deeppre.data.tables.text import (
    WHITESPACE,
    Piece,
    TextRow,
    filled_width,
    lines,
    pieces,
    ragged,
    sniff,
    split_rows,
)
from deeppre.data.tables.values import GAPS, NUMBER, TRUTHS, NumberFormat
from deeppre.errors import UsageError

HASH_COMMENT = re.compile(r"^[ \t]*#([ #].*)?$", re.MULTILINE)  # "#ff0000" and "#N/A" are values.
THOUSANDS = re.compile(r"[-+]?[1-9]\d?\d?[.,]\d\d\d")
GAP_SPELLINGS = sorted({spell(gap) for gap in GAPS for spell in (str.lower, str.upper, str.title)} | {"NaN"})
HEAD_CHARACTERS = 2**15
MIN_HEAD_LINES = 25


class TextSource(TableSource):
    def __init__(self, path: Path, selection: Selection) -> None:
        self._path, self._first_line = path.absolute(), 1
        self._skipped: set[int] = set()
        names, notes = None, list[str]()
        declared: dict[int, tuple[str, ...]] = {}
        self._comment = COMMENT if is_arff(lines(path)) else HASH_COMMENT
        if self._comment is COMMENT:
            selection.refuse(path, "an ARFF file, which declares its columns", "header")
            names, declared, self._first_line = read_declarations(path, lines(path))
        rows = self._read_head(str(path))
        if rows and names is None:
            names, rows = split_head(str(path), rows, selection, notes)
        if not rows:
            raise UsageError(f"{path} has no rows of data. If it is truncated, copy it again; or give --no-header.")
        self._head, self._first_line = rows, rows[0].line

        # Separators at the ends of the lines make no columns.
        width = max(filled_width(names or []), *(filled_width(row.fields) for row in rows))
        width = min(width, len(names or rows[0].fields))
        if not names and selection.encoding and len(rows[0].fields) in map(len, selection.encoding.layouts()):
            width = len(rows[0].fields)
        if not names and selection.header is not False:
            names = names_in_comment(list(islice(lines(path), self._first_line - 1)), width)
        super().__init__(str(path), width, names and names[:width])
        self._require_full(rows)
        self.declared, self.notes, self.header = declared, notes, selection.header
        self.index = {0} if names and not names[0] else set()  # as pandas and R write it

    def _read_head(self, name: str) -> list[TextRow]:
        """Also settles the dialect."""
        numbered = islice(enumerate(lines(self._path), 1), self._first_line - 1, None)
        first = list(islice(((n, line) for n, line in numbered if self._comment.sub("", line).strip()), MIN_HEAD_LINES))
        if not first:
            return []
        require_width(name, len(re.findall(r"[^,;|\s]+", first[-1][1])))
        size = max(HEAD_CHARACTERS, sum(len(line) for _, line in first))
        head = next(pieces(self._path, first[0][0], '"', size))
        text = self._comment.sub("", head.text)
        self._dialect = sniff(text)
        if self._comment is COMMENT:
            if text.lstrip().startswith("{"):
                raise UsageError(f"{name} is in sparse ARFF. Save it as dense ARFF or as libsvm.")
            quote = '"' if re.search(r'(^|,)\s*"', text, re.MULTILINE) else "'"
            self._dialect = replace(self._dialect, quote=quote, escape="\\")
        return list(islice(self._rows(self._tidied(head)), HEAD_ROWS))

    def find_number_format(self, positions: list[int], selection: Selection) -> NumberFormat | None:
        stored = selection.encoding.number_format if selection.encoding else None
        if selection.decimal:
            return NumberFormat(selection.decimal, has_thousands=True)
        if stored and stored.has_thousands and stored.decimal != self._dialect.separator:
            return stored
        fields = ((row.line, row.fields[position]) for row in self._head for position in positions)
        marked = [(line, field) for line, field in fields if re.search("[.,]", field) and NUMBER.fullmatch(field)]
        sure = "".join(field for _, field in marked if not THOUSANDS.fullmatch(field))
        if sure:
            return NumberFormat("." if sure.count(".") >= sure.count(",") else ",")
        # What is left, such as 1,234 or 1.234, could be a whole number with a separator of thousands.
        usual = "," if self._dialect.separator == ";" else "."
        if not marked:
            return NumberFormat(usual) if usual == "," and not stored else stored
        line, field = marked[0]
        mark = "," if "," in field else "."
        columns = self.head(positions).values()
        may_be_counts = self._dialect.separator == "\t" and any(map(_mixes_small_counts, columns))
        if (stored and stored.decimal == mark) or (mark == usual and not may_be_counts):
            return NumberFormat(mark)
        raise UsageError(
            f"Line {line} of {self.name} holds {field!r}, whose {mark!r} may mark decimals or thousands. "
            "Give the decimal mark with --decimal . or --decimal , (decimal= in Python)."
        )

    def head(self, positions: Iterable[int]) -> dict[int, set[str]]:
        return {position: {row.fields[position] for row in self._head} for position in positions}

    def place(self, row: int) -> str:
        parts = map(self._tidied, pieces(self._path, self._first_line, self._dialect.quote))
        rows = (each for piece in parts for each in self._rows(piece))
        return f"line {next(islice(rows, row, None)).line}"

    def batches(self, positions: list[int], numeric: Collection[int] = ()) -> Iterator[pa.RecordBatch]:
        names = [str(position) for position in range(self.width)]
        number_format = self.number_format or NumberFormat()
        types = dict.fromkeys(names, pa.string())
        for position in numeric:  # Arrow reads no truth values as numbers, so they stay text for `NumberFormat.parse`.
            if self._head[0].fields[position].lower() not in TRUTHS:
                types[names[position]] = pa.float64()
        conversion = csv.ConvertOptions(
            column_types=types,
            null_values=GAP_SPELLINGS,
            decimal_point=number_format.decimal,
            include_columns=[names[position] for position in positions],
        )

        def parse(piece: Piece) -> pa.RecordBatch:
            piece = self._tidied(piece)
            with suppress(pa.ArrowInvalid):
                if (batch := self._parse_regular(piece.text, names, conversion)) is not None:
                    return batch
            rows = list(self._rows(piece))
            self._require_full(rows)
            columns = [pa.array([row.fields[position] for row in rows], pa.string()) for position in positions]
            return pa.record_batch(columns, conversion.include_columns)

        parts = pieces(self._path, self._first_line, self._dialect.quote)
        yield from filter(len, map_ahead(parse, parts, MAX_PYTHON_THREADS))

    def _parse_regular(self, text: str, names: list[str], conversion: csv.ConvertOptions) -> pa.RecordBatch | None:
        """Arrow parses a piece that has one full row a line. Python's stricter and slower parser gets the others."""
        separator, quote = self._dialect.separator, self._dialect.quote
        has_quotes = quote in text
        if has_quotes and separator != WHITESPACE and f"{separator} {quote}" in text:
            return None
        if len(self._head[0].fields) == self.width + 1:
            text = text.replace(f"{separator}\n", "\n")
        content = text.encode()
        reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1)
        parsing = csv.ParseOptions(delimiter=separator, quote_char=quote, escape_char=self._dialect.escape or False)
        table = csv.read_csv(pa.py_buffer(content), reading, parsing, conversion)
        if not len(table) or (has_quotes and len(table) != text.strip().count("\n") + 1):
            return None
        batch = table.combine_chunks().to_batches()[0]
        return None if _may_have_empty_row(batch) else batch

    def _tidied(self, piece: Piece) -> Piece:
        """Without comments and runs of spaces, but with every line."""
        text = piece.text
        if ("%" if self._comment is COMMENT else "#") in text:
            text = self._comment.sub("", text)
        if self._dialect.separator == WHITESPACE:
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        return Piece(piece.first_line, text)

    def _rows(self, piece: Piece) -> Iterator[TextRow]:
        for row in split_rows(str(self._path), piece, self._dialect):
            if "".join(row.fields).strip("-"):
                yield row
            else:
                self._skipped.add(row.line)

    def _require_full(self, rows: list[TextRow]) -> None:
        for row in rows:
            if len(row.fields) < self.width or any(row.fields[self.width :]):
                raise ragged(self.name, row, self.width)

    def closing_notes(self) -> list[str]:
        if not self._skipped:
            return []
        return [f"Skipped as empty rows: {len(self._skipped)} line(s), such as line {min(self._skipped)}."]


def _mixes_small_counts(fields: set[str]) -> bool:
    """As in 987 and 1.235, where only the values past a thousand have a mark."""
    return any(map(THOUSANDS.fullmatch, fields)) and any(re.fullmatch(r"-?\d\d\d?", field) for field in fields)


def _may_have_empty_row(batch: pa.RecordBatch) -> bool:
    """Whether some row has nothing but spaces and dashes in the columns that were read."""
    empty = pa.scalar(True)
    for position in range(batch.num_columns):
        column = batch[position]
        is_empty = pc.equal(pc.utf8_trim(column, " \t-"), "") if column.type == pa.string() else column.is_null()
        empty = pc.and_(empty, is_empty)
        if not pc.any(empty).as_py():
            return False
    return True
