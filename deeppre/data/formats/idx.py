"""IDX, the format of MNIST, plain or gzipped: two zero bytes, a type, the number of axes, their lengths, the values."""

import gzip
import math
import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from deeppre.data.formats.binary import MOST_DEFLATED, binary_entry, inflated, require_bytes, unzipped
from deeppre.data.formats.choice import Entry

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def recognises(path: Path, head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in DTYPES and head[3] > 0


def entries(path: Path, files: ExitStack) -> list[Entry]:
    file = unzipped(files.enter_context(path.open("rb")))
    code, n_axes = file.read(4)[2:]
    shape, dtype = struct.unpack(f">{n_axes}I", file.read(4 * n_axes)), np.dtype(DTYPES[code])
    n_bytes, offset, size = math.prod(shape) * dtype.itemsize, file.tell(), path.stat().st_size
    zipped = isinstance(file, gzip.GzipFile)
    require_bytes(n_bytes, size * MOST_DEFLATED if zipped else size - offset)
    location = inflated(file, n_bytes, str(path), files) if zipped else (file, offset)
    return [binary_entry("", str(path), shape, dtype, False, lambda: location)]
