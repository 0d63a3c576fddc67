"""NumPy's .npy files and .npz archives, and SciPy's sparse matrices in the latter. No pickle is ever loaded."""

import math
import struct
import zipfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse

from deeppre.data.formats.binary import (
    MOST_DEFLATED,
    Location,
    binary_entry,
    inflated,
    require_bytes,
    short_float,
    unzipped,
)
from deeppre.data.formats.choice import Entry, loaded_dataset
from deeppre.data.memory import require_memory
from deeppre.errors import UsageError

SPARSE_PARTS = {"format", "shape", "data"}
# What precedes a member's name, ending in the lengths of that name and of the extra field after it.
LOCAL_HEADER = struct.Struct("<26xHH")


def is_npy(path: Path, head: bytes) -> bool:
    return head.startswith(np.lib.format.MAGIC_PREFIX)


def is_npz(path: Path, head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04") and (b".npy" in head[:512] or path.suffix == ".npz")


def npy_entries(path: Path, files: ExitStack) -> list[Entry]:
    stored = files.enter_context(path.open("rb"))
    file = unzipped(stored)
    shape, dtype, fortran = _read_header(file, path.stat().st_size * (1 if file is stored else MOST_DEFLATED))
    if dtype.hasobject:
        raise UsageError(f"{path} holds Python objects. Save it again as an array of numbers.")
    n_bytes = math.prod(shape) * dtype.itemsize
    location = (file, file.tell()) if file is stored else inflated(file, n_bytes, str(path), files)
    return [binary_entry("", str(path), shape, dtype, fortran, lambda: location)]


def npz_entries(path: Path, files: ExitStack) -> list[Entry]:
    file = files.enter_context(path.open("rb"))
    archive = files.enter_context(zipfile.ZipFile(file))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]

    def locate(member: zipfile.ZipInfo, header_bytes: int) -> Location:
        if member.compress_type == zipfile.ZIP_STORED:
            file.seek(member.header_offset)
            lengths = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
            return file, file.tell() + sum(lengths) + header_bytes
        with archive.open(member) as stream:
            stream.read(header_bytes)
            return inflated(stream, member.file_size - header_bytes, str(path), files)

    found = []
    for member in members:
        key, is_plain = member.filename.removesuffix(".npy"), member.compress_type == zipfile.ZIP_STORED
        require_bytes(member.file_size, path.stat().st_size * (1 if is_plain else MOST_DEFLATED))
        with archive.open(member) as stream:
            header = _read_header(stream, member.file_size)
            found.append(binary_entry(key, f"{path}:{key}", *header, partial(locate, member, stream.tell())))
    if not {entry.name for entry in found} >= SPARSE_PARTS:
        return found
    require_memory(2 * sum(member.file_size for member in members), str(path))
    matrix = scipy.sparse.load_npz(path)
    return [Entry("", matrix.shape, "sparse", True, partial(loaded_dataset, matrix, str(path)), matrix.toarray)]


def _read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype, bool]:
    """The shape, the type and whether the order is Fortran's, checked against the `size` of header and values."""
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if not dtype.hasobject:
        require_bytes(math.prod(shape) * dtype.itemsize if min(shape, default=0) >= 0 else -1, size - file.tell())
    # numpy.save has no name for bfloat16, and writes it as two bytes of no type.
    return shape, short_float("bfloat16") if dtype == np.dtype("V2") else dtype, fortran
