"""Formats that are a header and then plain bytes: .npy, .npz, IDX and safetensors. No pickle is ever loaded."""

import json
import math
import struct
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import safetensors
import scipy.sparse

from deeppre.data.dataset import NUMERIC_KINDS, Dataset, numpy_dtype
from deeppre.data.formats.choice import Entry, is_a_model, loaded_dataset
from deeppre.data.formats.content import MOST_DEFLATED, require_bytes, unzipped
from deeppre.data.memory import require_memory
from deeppre.data.raw import RawDataset
from deeppre.data.spool import PIECE_BYTES, collected, piece_rows, temporary_file, write_values
from deeppre.errors import UsageError

IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
TENSOR_DTYPES = {f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "UIF" for n in (1, 2, 4, 8)} | {"BOOL": "?"}
SHORT_FLOATS = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
SPARSE_PARTS = {"format", "shape", "data"}  # of SciPy's matrix in an .npz
# What precedes a zip member's name, ending in the lengths of that name and of the extra field after it.
LOCAL_HEADER = struct.Struct("<26xHH")

Header = tuple[tuple[int, ...], bool, np.dtype]  # the shape, whether the order is Fortran's, and the type
Location = tuple[IO[bytes], int]  # an open file and an offset in it


def npy_header(file: IO[bytes]) -> Header:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    # numpy.save has no name for bfloat16, and writes it as two bytes of no type.
    return shape, fortran, short_float("bfloat16") if dtype == np.dtype("V2") else dtype


def idx_header(file: IO[bytes]) -> Header:
    """MNIST's format: two zero bytes, a type, the number of axes and their lengths."""
    code, n_axes = file.read(4)[2:]
    return struct.unpack(f">{n_axes}I", file.read(4 * n_axes)), False, np.dtype(IDX_DTYPES[code])


def single_entry(read_header: Callable[[IO[bytes]], Header], path: Path, files: ExitStack) -> list[Entry]:
    """Of a file with one array, which may be gzipped."""
    stored = files.enter_context(path.open("rb"))
    file, size = unzipped(stored), path.stat().st_size
    header = read_header(file)
    if header[2].hasobject:
        raise UsageError(f"{path} holds Python objects. Save it again as an array of numbers.")
    n_bytes = _claimed_bytes(header, size - file.tell() if file is stored else size * MOST_DEFLATED)
    location = (file, file.tell()) if file is stored else _inflated(file, n_bytes, str(path), files)
    return [_entry(path, "", header, lambda: location)]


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
            return _inflated(stream, member.file_size - header_bytes, str(path), files)

    found = []
    for member in members:
        key, is_plain = member.filename.removesuffix(".npy"), member.compress_type == zipfile.ZIP_STORED
        require_bytes(member.file_size, path.stat().st_size * (1 if is_plain else MOST_DEFLATED))
        with archive.open(member) as stream:
            header = npy_header(stream)
            _claimed_bytes(header, member.file_size - stream.tell())
            found.append(_entry(path, key, header, partial(locate, member, stream.tell())))
    if not {entry.name for entry in found} >= SPARSE_PARTS:
        return found
    require_memory(2 * sum(member.file_size for member in members), str(path))
    matrix = scipy.sparse.load_npz(path)
    return [Entry("", matrix.shape, "sparse", True, partial(loaded_dataset, matrix, str(path)), matrix.toarray)]


def safetensors_entries(path: Path, files: ExitStack) -> list[Entry]:
    """The library checks the file. It would map it whole, so the values are read where the header puts them."""
    with safetensors.safe_open(path, "numpy") as checked:
        if "deeppre" in (checked.metadata() or {}):
            raise is_a_model(path)
        keys = checked.keys()
    file = files.enter_context(path.open("rb"))
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    first_byte = file.tell()

    def entry(key: str) -> Entry:
        code, offset = header[key]["dtype"], first_byte + header[key]["data_offsets"][0]
        dtype = short_float(SHORT_FLOATS[code]) if code in SHORT_FLOATS else np.dtype(TENSOR_DTYPES.get(code, "V1"))
        return _entry(path, key, (tuple(header[key]["shape"]), False, dtype), lambda: (file, offset))

    return [entry(key) for key in keys]


def short_float(name: str) -> np.dtype:
    import ml_dtypes  # takes most of a second

    return np.dtype(getattr(ml_dtypes, name))


def _claimed_bytes(header: Header, most: int) -> int:
    shape, _, dtype = header
    n_bytes = math.prod(shape) * dtype.itemsize if min(shape, default=0) >= 0 else -1
    if not dtype.hasobject:
        require_bytes(n_bytes, most)
    return n_bytes


def _inflated(stream: IO[bytes], n_bytes: int, name: str, files: ExitStack) -> Location:
    """The rest of a compressed stream, in a temporary file. Its checksum is tested at its end."""
    copy = files.enter_context(temporary_file(n_bytes, name))
    while copy.tell() <= n_bytes and (piece := stream.read(PIECE_BYTES)):
        write_values(copy, np.frombuffer(piece, np.uint8), name)
    require_bytes(n_bytes, copy.tell())
    return copy, 0


def _entry(path: Path, key: str, header: Header, locate: Callable[[], Location]) -> Entry:
    """`locate` is called only if the array is used."""
    shape, fortran, dtype = header
    name = f"{path}:{key}" if key else str(path)

    def mapped(file: IO[bytes], offset: int) -> np.ndarray:
        if dtype.hasobject:
            raise ValueError(f"{key} holds Python objects, which are never loaded")
        return np.memmap(file, dtype, "r", offset, shape, "F" if fortran else "C")

    def open_samples(samples_last: bool) -> Dataset:
        location, axis = locate(), -1 if samples_last else 0
        samples = (shape[-1], *shape[:-1]) if samples_last else shape
        lies_in_rows = (samples_last and len(shape) == 2) if fortran else not samples_last
        if lies_in_rows or len(shape) < 2 or 0 in shape:  # The dataset refuses the other two.
            return RawDataset(*location, samples, dtype, name)
        # The samples are copied into rows. The file is mapped anew for each piece, so that its pages do not add up.
        step = piece_rows(samples, dtype)
        pieces = (np.moveaxis(mapped(*location), axis, 0)[at : at + step] for at in range(0, samples[0], step))
        return collected(pieces, samples, numpy_dtype(dtype), name)

    is_numeric = numpy_dtype(dtype).kind in NUMERIC_KINDS
    return Entry(key, shape, dtype, is_numeric, open_samples, lambda: np.array(mapped(*locate()), numpy_dtype(dtype)))
