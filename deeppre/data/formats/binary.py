"""Arrays that lie in a file as plain bytes, gzipped or not."""

import gzip
import math
from collections.abc import Callable
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import IO, Any

import numpy as np

from deeppre.data.dataset import NUMERIC_KINDS, Dataset, numpy_dtype
from deeppre.data.formats.choice import Entry
from deeppre.data.formats.refusals import reporting_damage
from deeppre.data.raw import RawDataset
from deeppre.data.spool import collected
from deeppre.data.temporary import temporary_file, write_values

GZIP_MAGIC = b"\x1f\x8b"
HEAD_BYTES, PIECE_BYTES = 2**16, 2**23
MOST_DEFLATED = 1032  # Deflate cannot shrink anything by a larger factor.

Location = tuple[IO[bytes], int]  # an open file and an offset in it


def unzipped(file: BufferedReader) -> Any:
    """The content of a file that may be gzipped and is at its start."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def head_of(path: Path) -> bytes:
    """The start of the content, by which its format is known."""
    with path.open("rb") as file, reporting_damage(path, "gzip"):
        return unzipped(file).read(HEAD_BYTES)


def text_lines(path: Path) -> list[str]:
    """Of a small file in UTF-8, or in UTF-16 with its mark."""
    with path.open("rb") as file:
        content = unzipped(file).read()
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").splitlines()


def short_float(name: str) -> np.dtype:
    import ml_dtypes  # takes most of a second

    return np.dtype(getattr(ml_dtypes, name))


def require_bytes(claimed: int, most: int) -> None:
    if not 0 <= claimed <= most:
        raise ValueError(f"its header claims {claimed:,} bytes of values, more than it holds")


def inflated(stream: IO[bytes], n_bytes: int, name: str, files: ExitStack) -> Location:
    """The rest of a compressed stream, in a temporary file. Its checksum is tested at its end."""
    copy = files.enter_context(temporary_file(n_bytes, name))
    while copy.tell() <= n_bytes and (piece := stream.read(PIECE_BYTES)):
        write_values(copy, np.frombuffer(piece, np.uint8), name)
    require_bytes(n_bytes, copy.tell())
    return copy, 0


def binary_entry(
    key: str, name: str, shape: tuple[int, ...], dtype: np.dtype, fortran: bool, locate: Callable[[], Location]
) -> Entry:
    """`locate` is called only if the array is used."""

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
        step = max(1, PIECE_BYTES // (math.prod(samples[1:]) * dtype.itemsize))
        pieces = (np.moveaxis(mapped(*location), axis, 0)[at : at + step] for at in range(0, samples[0], step))
        return collected(pieces, samples, numpy_dtype(dtype), name)

    is_numeric = numpy_dtype(dtype).kind in NUMERIC_KINDS
    return Entry(key, shape, dtype, is_numeric, open_samples, lambda: np.array(mapped(*locate()), numpy_dtype(dtype)))
