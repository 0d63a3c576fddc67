"""Tells a file's format by its content."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deeppre.data.formats import hdf5, idx, matlab, npy, npz

ARRAY_FORMATS = {module.FORMAT.title: module.FORMAT for module in (npy, npz, hdf5, matlab, idx)}


def format_of(path: Path, formats: Iterable[Any]) -> Any:
    """The first whose `recognises(path, file)` holds, or None. Each gets the open file at its start."""
    with path.open("rb") as file:
        for candidate in formats:
            file.seek(0)
            if candidate.recognises(path, file):
                return candidate
    return None
