"""Aligned sequences, from a file or a list, as a table with a column of categories for each site."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from deeppre.data.categories import OneHotDataset
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.tables.encoding import TableEncoding
from deeppre.errors import UsageError

GAP = "-"
PROTEIN, DNA, RNA = "-ACDEFGHIKLMNPQRSTVWY", "-ACGT", "-ACGU"
BASES, NO_BASES = "ACGTUN", "EFILPQ"  # The other letters stand for a choice of bases.
MOSTLY = 0.9  # of the letters belong to an alphabet, if it is the right one
LETTER = r"[-.*?~A-Za-z]"
INSERTIONS = re.compile(r"[a-z.]")
SEQUENCE = re.compile(rf"(?=.*[A-Z]){LETTER}+|[-acgtun]+|[-.]+")
FILE_ENDING = re.compile(r"[^.]\.[a-z]+$")


def aligned_if_sequences(X: Any, encoding: TableEncoding | None = None) -> Any:
    """A dataset for a list of sequences, or with the `encoding` of an alignment for one too. Else `X` itself."""
    if encoding and isinstance(X, str):
        sequences = [X]
    elif isinstance(X, list | tuple) or (getattr(X, "ndim", 0) == 1 and getattr(X.dtype, "kind", "") in ("O", "U")):
        sequences = list(X)
    else:
        return X
    if len(sequences) < (1 if encoding else 2) or not all(isinstance(each, str) for each in sequences):
        return X
    if not all(map(SEQUENCE.fullmatch, sequences)) or all(map(FILE_ENDING.search, sequences)):
        return X
    if os.path.exists(sequences[0]):
        return X
    return alignment("X", [f"row {row}" for row in range(len(sequences))], sequences, encoding)


def alignment(
    name: str, names: Sequence[str], sequences: Sequence[str], encoding: TableEncoding | None, is_a2m: bool = False
) -> Dataset:
    """`encoding` is that of the training data, if these are later. `is_a2m` is for a file named as A2M or A3M."""
    notes = []
    if matches := _without_insertions(sequences, encoding, is_a2m):
        sequences = matches
        notes.append("Small letters and dots are insertions, and are left out.")
    for own_name, sequence in zip(names, sequences, strict=True):
        if not sequence:
            raise UsageError(f"In {name}, {own_name[:40]!r} has no sequence. Remove it.")
        if len(sequence) != len(sequences[0]):
            raise UsageError(
                f"In {name}, {own_name[:40]!r} has {len(sequence)} sites, but the first sequence has "
                f"{len(sequences[0])}. Align the sequences first; if a file is truncated, copy it again."
            )
    text = "".join(sequences).upper().replace(".", GAP).encode("ascii", errors="replace")
    n_sites, is_later = len(text) // len(sequences), encoding is not None

    parts = np.array_split(np.frombuffer(text, np.uint8), 1 + len(text) // 2**20)  # bincount widens them eightfold
    counts = np.sum([np.bincount(part, minlength=128) for part in parts], axis=0)
    encoding = encoding or _encoding_for(n_sites, _alphabet_of(counts))
    alphabet = encoding.alphabet
    if alphabet is None:
        raise UsageError(f"{name} is an alignment, but the training data was none. Give data like that.")
    if len(encoding.features) != n_sites:
        raise UsageError(
            f"{name} has {n_sites} sites, but the training alignment had {len(encoding.features)}. "
            "Give sequences that are aligned like it."
        )
    spelling = np.arange(256, dtype=np.uint8)
    if alphabet in (DNA, RNA):
        spelling[[ord("T"), ord("U")]] = ord(alphabet[-1])
    others = [code for code in np.flatnonzero(counts) if chr(spelling[code]) not in alphabet]
    if others:
        spelling[others], listed = ord(GAP), ", ".join(map(chr, others))
        if is_later and (alphabet not in (PROTEIN, DNA, RNA) or _is_another_kind(counts, alphabet)):
            raise UsageError(f"{name} has letters that the training data's alphabet {alphabet} lacks: {listed}.")
        notes.append(f"{counts[others].sum():,} letter(s) outside the alphabet {alphabet} are read as gaps: {listed}.")

    codes = np.frombuffer(alphabet.encode(), np.uint8)
    letters = np.frombuffer(text.translate(spelling.tobytes()), np.uint8).reshape(-1, n_sites)
    dataset = OneHotDataset(ArrayDataset(letters, name), encoding, [codes] * n_sites)
    dataset.notes = notes
    return dataset


def _without_insertions(sequences: Sequence[str], encoding: TableEncoding | None, is_a2m: bool) -> list[str] | None:
    """In A2M and A3M, small letters and dots are insertions. Elsewhere they are masked letters and gaps."""
    matches = [INSERTIONS.sub("", sequence) for sequence in sequences]
    if len(set(map(len, matches))) > 1 or not matches[0].strip(GAP) or matches == list(sequences):
        return None
    if len(set(map(len, sequences))) > 1:
        return matches
    if encoding:
        return None if len(sequences[0]) == len(encoding.features) else matches
    text = "".join(sequences)
    return matches if is_a2m or ("." in text and not text.isupper()) else None


def _count(counts: np.ndarray, letters: str) -> int:
    return int(counts[list(letters.encode())].sum())


def _alphabet_of(counts: np.ndarray) -> str:
    """From how often each byte occurs."""
    n_letters = counts[ord("A") : ord("Z") + 1].sum()
    if _count(counts, BASES) < (MOSTLY if _count(counts, NO_BASES) else 0.5) * n_letters:
        return PROTEIN
    return RNA if _count(counts, "U") > _count(counts, "T") else DNA


def _is_another_kind(counts: np.ndarray, alphabet: str) -> bool:
    """Proteins for a model of nucleotides, or RNA for one of proteins. DNA alone reads as a protein too."""
    if alphabet == PROTEIN:
        return bool(_count(counts, "U") > (1 - MOSTLY) * counts.sum())
    return _alphabet_of(counts) == PROTEIN and _count(counts, NO_BASES) > 0


def _encoding_for(n_sites: int, alphabet: str) -> TableEncoding:
    return TableEncoding(n_sites, None, tuple(range(n_sites)), dict.fromkeys(range(n_sites), tuple(alphabet)))
