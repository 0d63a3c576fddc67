"""Aligned sequences in FASTA, A2M or A3M format, as a table with a column of categories for each site."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from deeppre.data.categories import OneHotDataset
from deeppre.data.checks import reporting_damage
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.formats.content import decoded_lines, text_lines
from deeppre.data.selection import Selection
from deeppre.data.tables.encoding import TableEncoding
from deeppre.errors import UsageError

GAP = "-"
PROTEIN, DNA, RNA = "-ACDEFGHIKLMNPQRSTVWY", "-ACGT", "-ACGU"
MOSTLY = 0.9  # of the letters belong to an alphabet, if it is the right one
START = re.compile(r"(\s*+[;#].*\n)*+\s*+>.*\n(\s*+[;>].*\n)*+\s*+[-.*A-Za-z][-.*A-Za-z \t]*+(\n|$)")
INSERTIONS = re.compile(r"[a-z.]")


def recognises(head: bytes) -> bool:
    return bool(START.match("\n".join(decoded_lines(head, errors="replace"))))


def read(path: Path, selection: Selection) -> Dataset:
    selection.refuse(path, "a FASTA file", "key", "label", "drop", "keep", "header", "decimal", "index_base")
    with reporting_damage(path, "FASTA"):
        names, sequences = zip(*_records(path), strict=True)
    notes = []
    # In A2M and A3M, small letters and dots are insertions, without which the sequences line up.
    matches = [INSERTIONS.sub("", sequence) for sequence in sequences]
    if len(set(map(len, matches))) == 1 and matches[0].strip(GAP) and matches != list(sequences):
        sequences = tuple(matches)
        notes.append("Small letters and dots are insertions, and are left out.")
    for name, sequence in zip(names, sequences, strict=True):
        if not sequence:
            raise UsageError(f"In {path}, {name[:40]!r} has no sequence. Remove it.")
        if len(sequence) != len(sequences[0]):
            raise UsageError(
                f"In {path}, {name[:40]!r} has {len(sequence)} sites, but the first sequence has {len(sequences[0])}. "
                "Align the sequences first; if the file is truncated, copy it again."
            )
    text = "".join(sequences).upper().replace(".", GAP).encode("ascii", errors="replace")
    letters = np.frombuffer(text, np.uint8).reshape(len(names), -1)

    parts = np.array_split(letters, 1 + letters.size // 2**20)  # bincount widens its input eightfold
    counts = np.sum([np.bincount(part.ravel(), minlength=128) for part in parts], axis=0)
    encoding = selection.encoding or _encoding_for(letters.shape[1], _alphabet_of(counts))
    alphabet = encoding.alphabet
    if alphabet is None:
        raise UsageError(f"{path} is an alignment, but the training data was none. Give data like that.")
    if len(encoding.features) != letters.shape[1]:
        raise UsageError(
            f"{path} has {letters.shape[1]} sites, but the training alignment had {len(encoding.features)}. "
            "Give sequences that are aligned like it."
        )
    spelling = np.arange(256, dtype=np.uint8)
    if alphabet in (DNA, RNA):
        spelling[[ord("T"), ord("U")]] = ord(alphabet[-1])
    others = [code for code in np.flatnonzero(counts) if chr(spelling[code]) not in alphabet]
    if others:
        spelling[others], listed = ord(GAP), ", ".join(map(chr, others))
        if selection.encoding and counts[others].sum() > (1 - MOSTLY) * 2 * letters.size:
            raise UsageError(f"{path} has many letters that the training data's alphabet {alphabet} lacks: {listed}.")
        notes.append(f"{counts[others].sum():,} letter(s) outside the alphabet {alphabet} are read as gaps: {listed}.")

    codes = np.frombuffer(alphabet.encode(), np.uint8)
    letters = np.frombuffer(text.translate(spelling.tobytes()), np.uint8).reshape(letters.shape)
    dataset = OneHotDataset(ArrayDataset(letters, str(path)), encoding, [codes] * letters.shape[1])
    dataset.notes, dataset.identifiers = notes, [pa.record_batch({"name": names})].__iter__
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


def _alphabet_of(counts: np.ndarray) -> str:
    """From how often each byte occurs."""
    if sum(counts[ord(letter)] for letter in "ACGTUN") < MOSTLY * (counts.sum() - counts[ord(GAP)]):
        return PROTEIN
    return RNA if counts[ord("U")] > counts[ord("T")] else DNA


def _encoding_for(n_sites: int, alphabet: str) -> TableEncoding:
    return TableEncoding(n_sites, None, tuple(range(n_sites)), dict.fromkeys(range(n_sites), tuple(alphabet)))
