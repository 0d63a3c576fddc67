"""MATLAB files up to v7, which SciPy reads an array at a time. v7.3 is HDF5."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from deeppre.data.dataset import NUMERIC_KINDS, Dataset
from deeppre.data.formats.choice import Entry, loaded_dataset
from deeppre.data.formats.content import HEAD_BYTES, MOST_DEFLATED, require_bytes
from deeppre.data.memory import require_memory
from deeppre.data.spool import copied

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {"double": "float64", "single": "float32", "logical": "uint8"} | {name: name for name in INTEGERS}


def entries(path: Path, files: ExitStack) -> list[Entry]:
    found: list[Entry] = []
    for key, shape, kind in _variables(path):
        if kind == "struct" and shape == (1, 1):
            found += _fields(path, key, _load(path, key), _load(path, key, as_declared=True))
        elif key != "__function_workspace__":  # the contents of objects
            opener, loader = partial(_open, path, key, shape, kind), partial(_labels, path, key, kind)
            found.append(Entry(key, shape, kind, kind in DTYPES or kind == "sparse", opener, loader, matlab=True))
    return found


def _variables(path: Path) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """One by one, since `whosmat` overlooks a cut and fails at an object. Each begins with its type and length."""
    with path.open("rb") as file:
        header = file.read(128)
        while tag := file.read(8):
            start, length = file.tell(), int.from_bytes(tag[4:], "little" if header.endswith(b"IM") else "big")
            require_bytes(length, path.stat().st_size - start)
            try:
                yield from scipy.io.whosmat(io.BytesIO(header + tag + file.read(min(length, HEAD_BYTES))))
            except TypeError:
                yield "a MATLAB object", (), "that only MATLAB can read"
            file.seek(start + length)


def _load(path: Path, key: str, as_declared: bool = False) -> Any:
    """MATLAB stores whole numbers in the smallest type that holds them, whatever their declared class."""
    return scipy.io.loadmat(path, appendmat=False, variable_names=[key], mat_dtype=as_declared)[key]


def _open(path: Path, key: str, shape: tuple[int, ...], kind: str, samples_last: bool) -> Dataset:
    name = f"{path}:{key}"
    if kind in DTYPES and kind != "logical":  # A logical array may be sparse.
        require_bytes(math.prod(shape), path.stat().st_size * MOST_DEFLATED)
        require_memory(math.prod(shape) * np.dtype(DTYPES[kind]).itemsize, name)
    values = _load(path, key)
    dataset = loaded_dataset(values, name, samples_last)
    return copied(dataset, dtype=np.dtype(DTYPES[kind])) if isinstance(values, np.ndarray) else dataset


def _labels(path: Path, key: str, kind: str) -> np.ndarray:
    values = _load(path, key, as_declared=kind in DTYPES)
    if kind == "cell":
        return np.array([np.squeeze(cell).tolist() for cell in values.flat]).reshape(values.shape)
    return values if isinstance(values, np.ndarray) else values.toarray()


def _fields(path: Path, key: str, stored: Any, declared: Any) -> Iterator[Entry]:
    """A structure's arrays, named as in v7.3."""
    if type(stored) is np.ndarray and stored.dtype.names and stored.size == 1:  # Objects are of subclasses.
        for field in stored.dtype.names:
            yield from _fields(path, f"{key}/{field}", stored[field].item(), declared[field].item())
    else:
        values = declared if stored.dtype.kind in "iu" else stored
        opener, numeric = partial(loaded_dataset, values, f"{path}:{key}"), values.dtype.kind in NUMERIC_KINDS
        yield Entry(key, values.shape, values.dtype, numeric, opener, lambda: values, matlab=True)
