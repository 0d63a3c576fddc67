"""Opens a CSV, TSV, whitespace or ARFF table."""

import csv
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from deeppre.data.selection import Selection
from deeppre.data.tables import arff, text
from deeppre.data.tables.database import Database
from deeppre.data.tables.dialect import has_decimal_comma, sniff
from deeppre.data.tables.header import filled_width, names_in_comment, ragged, split_head
from deeppre.data.tables.numbers import Numbers, text_pieces
from deeppre.data.tables.table import Table, require_width
from deeppre.data.tables.text import Dialect, Line, Record
from deeppre.data.tables.values import NUMBER
from deeppre.errors import UsageError

HEAD_LINES = 200
HEAD_CHARACTERS = 2**15  # Wide tables need fewer lines to show what they are.
MIN_HEAD_LINES = 25


def open_delimited(path: Path, selection: Selection, database: Database) -> Table:
    notes: list[str] = []
    numbered = text.lines(path)
    is_arff = arff.is_arff(text.lines(path))
    comment = arff.COMMENT if is_arff else text.HASH_COMMENT
    names, declared = arff.read_declarations(path, numbered) if is_arff else (None, {})
    sample = _first_lines(numbered, comment)
    if not sample:
        raise _no_rows(path)
    require_width(str(path), max(len(re.findall(r"[^,;|\s]+", sample[-1][1])), len(names or ())))
    dialect = sniff([line for _, line in sample], database)
    if is_arff:
        selection.refuse(path, "an ARFF file, which declares its columns", "header")
        if sample[0][1].lstrip().startswith("{"):
            raise UsageError(f"Line {sample[0][0]} of {path} is in sparse ARFF. Save it as dense ARFF or as libsvm.")
        dialect = replace(dialect, quote='"' if any('"' in line for _, line in sample) else "'", escape="\\")
    body = Body(path, dialect, comment, sample[0][0])
    rows = list(islice(body.records([]), len(sample)))
    if rows and not is_arff:
        names, rows = split_head(path, rows, selection, notes)
    if not rows:
        raise _no_rows(path)
    body = replace(body, first_line=rows[0].line)
    width = filled_width([names] if names else [fields for _, fields in rows if len(fields) == len(rows[0].fields)])
    require_width(str(path), width)
    if names:
        names = [names[0].lstrip("# ") or names[0], *names[1:width]]
    elif selection.header is not False:
        above = [
            line for _, line in takewhile(lambda line: line[0] < body.first_line, text.lines(path)) if line.strip()
        ]
        names = names_in_comment(above[-1], width) if above and above[-1].lstrip().startswith("#") else None
    decimal_comma = has_decimal_comma(path, rows, dialect, notes)
    readings = body.readings(database, rows, width, decimal_comma, notes)
    header = tuple(names) if names else None
    return Table(str(path), width, header, readings, body.place, decimal_comma, declared, notes, from_text=True)


def _first_lines(numbered: Iterator[Line], comment: re.Pattern[str]) -> list[Line]:
    sample: list[Line] = []
    characters = 0
    for count, line in numbered:
        if line.strip() and not comment.match(line):
            sample.append((count, line))
            characters += len(line)
            if len(sample) >= (HEAD_LINES if characters < HEAD_CHARACTERS else MIN_HEAD_LINES):
                break
    return sample


def _no_rows(path: Path) -> UsageError:
    return UsageError(f"{path} has no rows of data. If it is truncated, copy it again; or give --no-header.")


@dataclass(frozen=True)
class Body:
    """The rows of a text table, from `first_line` on."""

    path: Path
    dialect: Dialect
    comment: re.Pattern[str]
    first_line: int

    def records(self, skipped: list[int]) -> Iterator[Record]:
        """Comments and empty rows are added to `skipped`."""

        def uncommented() -> Iterator[Line]:
            for count, line in islice(text.lines(self.path), self.first_line - 1, None):
                if not self.comment.match(line):
                    yield count, line
                elif self.comment is not arff.COMMENT:
                    skipped.append(count)

        return text.records(self.path, uncommented(), self.dialect, skipped)

    def place(self, row: int) -> str:
        return f"line {next(islice(self.records([]), row, None)).line}"

    def readings(
        self, database: Database, head: list[Record], width: int, decimal_comma: bool, notes: list[str]
    ) -> Iterator[Any]:
        """The fastest first. None of them skips a row that it cannot read."""

        @cache
        def numeric() -> list[bool]:
            return [all(map(NUMBER.fullmatch, {row[p] for _, row in head if p < len(row)})) for p in range(width)]

        def relation(source: Path, skip: int, dialect: Dialect, typed: bool) -> Any:
            types = {f"c{p}": "DOUBLE" if typed and is_number else "VARCHAR" for p, is_number in enumerate(numeric())}
            return database.connection.read_csv(
                database.address(source),
                auto_detect=False,
                header=False,
                compression="none",
                strict_mode=True,
                skiprows=skip,
                sep=dialect.separator,
                quotechar=dialect.quote,
                escapechar=dialect.escape or dialect.quote,
                decimal="," if decimal_comma else ".",
                columns=types,
                force_not_null=list(types),  # so that an empty number is an error
            )

        if self.dialect.separator != text.WHITESPACE:
            source, skip = (self.path, self.first_line - 1) if self._suits_duckdb() else (self._copy(database), 0)
            if all(map(NUMBER.fullmatch, head[0].fields + head[-1].fields)) and not decimal_comma:
                yield Numbers(partial(text_pieces, source, skip, self.dialect.separator, width))
            for typed in (True, False) if any(numeric()) else (False,):
                rows = relation(source, skip, self.dialect, typed)
                untidy = ["false" if typed and numeric()[0] else "prefix(ltrim(c0), '#') OR prefix(ltrim(c0), '%')"]
                if not typed:
                    untidy.append(f"trim(concat({', '.join(f'c{p}' for p in range(width))})) = ''")
                yield rows.filter(f"CASE WHEN {' OR '.join(untidy)} THEN error('untidy') ELSE true END")
            if source != self.path:
                source.write_bytes(b"")  # to make room for the tidy one
        tidied = self._tidy(database, width, notes)
        for typed in True, False:
            yield relation(tidied, 0, Dialect("\t"), typed)

    def _suits_duckdb(self) -> bool:
        """DuckDB skips records, not lines: a stray quote above the data would take rows with it."""
        _, top = next(text.lines(self.path))
        quotes = top.count(self.dialect.quote)
        is_harmless = not quotes or (quotes % 2 == 0 and "\\" not in top and not self.comment.match(top))
        return text.is_plain(self.path) and (self.first_line == 1 or (self.first_line == 2 and is_harmless))

    def _copy(self, database: Database) -> Path:
        """As plain UTF-8. Python notices a gzip file that ends early."""
        path = database.new_file()
        with text.open_text(self.path) as source, path.open("w", encoding="utf-8") as copy:
            for _ in range(self.first_line - 1):
                source.readline()
            shutil.copyfileobj(source, copy, 2**20)
        return path

    def _tidy(self, database: Database, width: int, notes: list[str]) -> Path:
        """Without padding, comments or empty rows. This is where a ragged row is refused."""
        skipped: list[int] = []
        path = database.new_file()
        with path.open("w", encoding="utf-8", newline="") as tidy:
            writer = csv.writer(tidy, delimiter="\t", lineterminator="\n")
            for record in self.records(skipped):
                if len(record.fields) < width or any(record.fields[width:]):
                    raise ragged(self.path, record, width)
                writer.writerow(record.fields[:width])
        if skipped:
            notes.append(f"Skipped as comments or empty rows: {len(skipped)} line(s), such as line {skipped[0]}.")
        return path
