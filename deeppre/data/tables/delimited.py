"""What the first lines of a text table show: its separator, its names and its decimal mark."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mode

import pyarrow as pa

from deeppre.data.selection import Selection
from deeppre.data.tables import arff
from deeppre.data.tables.header import names_in_comment, split_head
from deeppre.data.tables.source import HEAD_ROWS, TableSource, require_width
from deeppre.data.tables.text import TextFile
from deeppre.data.tables.values import NUMBER, TRUTHS, normalized
from deeppre.errors import UsageError

SNIFFED_LINES = 20
MARK = re.compile("[.,]")
THOUSANDS = re.compile(r"[-+]?[1-9]\d?\d?[.,]\d\d\d")
SMALL_COUNT = re.compile(r"-?\d\d\d?")


class TextSource(TableSource):
    def __init__(self, path: Path, selection: Selection) -> None:
        file, names, declared = TextFile(path.absolute()), None, dict[int, tuple[str, ...]]()
        if arff.is_arff(file):
            selection.refuse(path, "an ARFF file, which declares its columns", "header")
            file, names, declared = arff.read_declarations(file)
        file, notes = _with_dialect(file), list[str]()
        rows = list(islice(file.rows(), HEAD_ROWS))
        if rows and names is None:
            require_width(str(path), len(rows[-1].fields))
            names, rows = split_head(path, rows, selection, notes)
        if not rows:
            raise UsageError(f"{path} has no rows of data. If it is truncated, copy it again; or give --no-header.")

        # Separators at the ends of the lines make no columns, unless training had that many.
        length = mode(len(row.fields) for row in rows)
        width = max(map(_filled_width, [names or [], *(row.fields for row in rows)]))
        width = min(width, len(names) if names else length)
        if not names and selection.encoding and length in map(len, selection.encoding.layouts()):
            width = length
        self._file = replace(file, first_line=rows[0].line, surplus=max(0, length - width))
        self._head = list(islice(self._file.rows(), HEAD_ROWS))
        self._file.require_width(self._head, width)

        if not names and selection.header is not False:
            names = names_in_comment(self._file, width)
        super().__init__(str(path), width, names and list(map(normalized, names[:width])))
        self.declared, self.notes = declared, notes
        self.index = {0} if names and not names[0] else set()  # as pandas and R write it

    def settle_marks(self, positions: list[int], selection: Selection) -> None:
        """The user names the decimal mark, or a number such as 1.5 shows it. One such as 1,234 does not."""
        separator = self._file.separator
        stored = selection.encoding.decimal if selection.encoding else None
        if named := selection.decimal or (stored != separator and stored):
            self.decimal, self.thousands = named, "," if named == "." else "."
            return
        head = self.head(positions)
        marked = set(filter(NUMBER.fullmatch, filter(MARK.search, set().union(*head.values()))))
        if sure := "".join(field for field in marked if not THOUSANDS.fullmatch(field)):
            self.decimal = max(".,", key=sure.count)
            return
        self.decimal = "," if separator == ";" else "."
        for position, fields in head.items():
            # Between tabs, 987 beside 1.235 may come from a spreadsheet that groups thousands.
            may_be_counts = separator == "\t" and any(map(SMALL_COUNT.fullmatch, fields))
            if doubtful := [field for field in fields & marked if may_be_counts or self.decimal not in field]:
                remedy = "Name the decimal mark with --decimal . or --decimal , (decimal= in Python)"
                raise self.refusal(position, min(doubtful), f"has a mark of either decimals or thousands. {remedy}")

    def head(self, positions: list[int]) -> dict[int, set[str]]:
        columns = list(zip(*(row.fields for row in self._head), strict=True))
        return {position: set(columns[position]) for position in positions}

    def batches(self, positions: list[int], numeric: Collection[int] = ()) -> Iterator[pa.RecordBatch]:
        types = [pa.string()] * self.width
        for position in numeric:  # Arrow reads no truth values as numbers, so they stay text for `parse_numbers`.
            if self._head[0].fields[position].lower() not in TRUTHS:
                types[position] = pa.float64()
        return (batch.select(positions) for batch in self._file.batches(types, self.decimal, self.notes))

    def place(self, position: int, field: str) -> str:
        lines = (row.line for row in self._file.rows() if normalized(row.fields[position]) == normalized(field))
        return f"line {next(lines, '?')}"


def _with_dialect(file: TextFile) -> TextFile:
    """The separator is in most lines, and leaves the most digits in plain numbers. Spaces are the last resort."""
    text = "".join(islice(filter(str.strip, islice(file.lines(), file.first_line - 1, None)), HEAD_ROWS))
    for quote in "'", '"':  # The latter wins.
        if re.search(rf"(?m)(^|[,;\t]) *{quote}[^{quote}\n]*{quote} *($|[,;\t])", text):
            file = replace(file, quote=quote)
    if re.search(r'\\"[^,;\t|\n"]', text):  # as Spark writes a quote inside quotes
        file = replace(file, escape="\\")
    quoted = rf"(?<![^,;|\s]){file.quote}[^{file.quote}]*{file.quote}?"
    lines = re.sub(quoted, "q", text).splitlines()[-SNIFFED_LINES:] or [""]  # far from any title
    digits = {}
    for separator in "\t;|,":
        if mode(line.count(separator) for line in reversed(lines)):
            fields = (field.strip() for line in lines for field in line.split(separator))
            digits[separator] = sum(len(field) for field in fields if NUMBER.fullmatch(field))
    tokens = lines[-1].split()
    if not digits or ("\t" not in digits and len(tokens) > 1 and all(map(NUMBER.fullmatch, tokens))):
        return replace(file, separator=" ")
    return replace(file, separator=max(digits, key=digits.__getitem__))


def _filled_width(fields: list[str]) -> int:
    """Without the empty fields at the end."""
    return next((end for end in range(len(fields), 0, -1) if fields[end - 1]), 0)
