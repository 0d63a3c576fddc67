"""Aligned sequences in FASTA, A2M or A3M format."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from deeppre.data.alignments import LETTER, alignment
from deeppre.data.checks import reporting_damage
from deeppre.data.dataset import Dataset
from deeppre.data.formats.content import decoded_lines, text_lines
from deeppre.data.selection import Selection
from deeppre.errors import UsageError

START = re.compile(rf"(\s*+[;#].*\n)*+\s*+>.*\n(\s*+[;>].*\n)*+\s*+{LETTER}(?:{LETTER}|[ \t])*+(\n|$)")
ANNOTATION = re.compile(r"(ss|sa|aa)_(pred|conf|dssp)\b")  # HH-suite's records of structure


def recognises(head: bytes) -> bool:
    return bool(START.match("\n".join(decoded_lines(head, errors="replace"))))


def read(path: Path, selection: Selection) -> Dataset:
    selection.refuse(path, "a FASTA file", "key", "label", "drop", "keep", "header", "decimal", "index_base")
    with reporting_damage(path, "FASTA"):
        records = [record for record in _records(path) if not ANNOTATION.match(record[0])]
    if not records:
        raise UsageError(f"{path} holds annotations, but no sequence. If it is truncated, copy it again.")
    names, sequences = zip(*records, strict=True)
    is_a2m = bool({".a2m", ".a3m"}.intersection(map(str.lower, path.suffixes)))
    dataset = alignment(str(path), names, sequences, selection.encoding, is_a2m)
    dataset.identifiers = [pa.record_batch({"name": names})].__iter__
    return dataset


def _records(path: Path) -> Iterator[tuple[str, str]]:
    name = None
    lines: list[str] = []
    for line in map(str.strip, text_lines(path, errors="replace")):
        if line.startswith(">"):
            if name is not None:
                yield name, "".join(lines)
            name, lines = line.lstrip("> "), []
        elif not line.startswith((";", "#")):
            lines += line.strip("\0\x1a").split()
    yield name or "", "".join(lines)
