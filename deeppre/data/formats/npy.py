"""NumPy's .npy files. No pickle is ever loaded."""

import math
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import IO

import numpy as np

from deeppre.data.formats.binary import binary_entry, require_bytes
from deeppre.data.formats.choice import ArrayFormat, Entry
from deeppre.errors import UsageError


def recognises(path: Path, file: BufferedReader) -> bool:
    return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype, bool]:
    """The shape, the type and whether the order is Fortran's, checked against the `size` of header and values."""
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if not dtype.hasobject:
        require_bytes(math.prod(shape) * dtype.itemsize if min(shape, default=0) >= 0 else -1, size - file.tell())
    return shape, dtype, fortran


def entries(path: Path, files: ExitStack) -> list[Entry]:
    file = files.enter_context(path.open("rb", buffering=0))
    shape, dtype, fortran = read_header(file, path.stat().st_size)
    if dtype.hasobject:
        raise UsageError(f"{path} holds Python objects. Save it again as an array of numbers.")
    offset = file.tell()
    return [binary_entry("", str(path), shape, dtype, fortran, lambda: (file, offset))]


FORMAT = ArrayFormat(".npy", recognises, entries)
