"""Arrays that lie in a file as plain bytes, compressed or not, and copies of those that cannot stream."""

import gzip
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from io import BufferedReader
from typing import IO, Any

import numpy as np

from deeppre.data.dataset import NUMERIC_KINDS, ArrayDataset, Dataset
from deeppre.data.formats.choice import Entry
from deeppre.data.raw import RawDataset
from deeppre.data.temporary import TemporaryDataset

GZIP_MAGIC = b"\x1f\x8b"
PIECE_BYTES = 2**25
SMALL_BYTES = 2**26  # A converted copy of this size stays in memory.
MOST_DEFLATED = 1032  # Deflate cannot shrink anything by a larger factor.

Location = tuple[IO[bytes], int]  # an open file and an offset in it


def unzipped(file: BufferedReader) -> Any:
    """The content of a file that may be gzipped and is at its start."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file


def require_bytes(claimed: int, most: int) -> None:
    if not 0 <= claimed <= most:
        raise ValueError(f"its header claims {claimed:,} bytes of values, more than it holds")


def converted(shape: tuple[int, ...], dtype: np.dtype, name: str, pieces: Iterable[np.ndarray]) -> Dataset:
    """Consecutive pieces of samples as one dataset: in a temporary file, unless it is small."""
    start = 0
    if math.prod(shape) * dtype.itemsize <= SMALL_BYTES:
        array = np.empty(shape, dtype)
        dataset = ArrayDataset(array, name)
        for piece in pieces:
            array[start : (start := start + len(piece))] = piece
        return dataset
    with ExitStack() as on_failure:
        file = on_failure.enter_context(TemporaryDataset(shape, dtype, name))
        for piece in pieces:
            file.write(start, piece)
            start += len(piece)
        on_failure.pop_all()
    return file


def piece_rows(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return max(1, PIECE_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))


def spooled(stream: IO[bytes], n_bytes: int, name: str, files: ExitStack) -> Location:
    """The rest of a compressed stream, in a temporary file."""
    copy = files.enter_context(TemporaryDataset((max(1, n_bytes), 1), np.dtype(np.uint8), name))
    for start in range(0, n_bytes, PIECE_BYTES):
        wanted = min(PIECE_BYTES, n_bytes - start)
        piece = stream.read(wanted)
        require_bytes(n_bytes, n_bytes if len(piece) == wanted else 0)
        copy.write(start, np.frombuffer(piece, np.uint8))
    stream.read(1)  # The checksum is tested at the end.
    return copy.file, 0


def binary_entry(
    key: str, name: str, shape: tuple[int, ...], dtype: np.dtype, fortran: bool, locate: Callable[[], Location]
) -> Entry:
    """`locate` is called only if the array is used."""
    stored = shape[::-1] if fortran else shape

    def open_samples(samples_last: bool) -> Dataset:
        if samples_last == fortran or len(shape) < 2:
            dataset: Dataset = RawDataset(*locate(), stored, dtype, name)
        else:
            dataset = _rows_from_columns(RawDataset(*locate(), stored, dtype, name))
        return upright(dataset) if fortran else dataset

    def load() -> np.ndarray:
        if dtype.hasobject:
            raise ValueError(f"{key} holds Python objects, which are never loaded")
        file, offset = locate()
        file.seek(offset)
        return np.fromfile(file, dtype, math.prod(shape)).reshape(shape, order="F" if fortran else "C")

    return Entry(key, shape, dtype, dtype.kind in NUMERIC_KINDS, open_samples, load)


def _rows_from_columns(columns: RawDataset) -> Dataset:
    """A copy whose samples are what lay along the last axis, where each is spread over the whole file."""
    *sample_shape, n_rows = len(columns), *columns.sample_shape
    shape, width = (n_rows, *sample_shape), math.prod(sample_shape)
    values = RawDataset(columns.file, columns.offset, (width * n_rows, 1), columns.dtype, columns.name)

    def pieces() -> Iterator[np.ndarray]:
        step = piece_rows(shape, columns.dtype)
        for start in range(0, n_rows, step):
            band = np.empty((width, min(step, n_rows - start), 1), columns.dtype)
            for feature, out in enumerate([band.reshape(-1, 1)] if step >= n_rows else band):
                values.read_into(out, feature * n_rows + start)
            yield band[..., 0].T.reshape(-1, *sample_shape)

    return converted(shape, columns.dtype, columns.name, pieces())


def upright(dataset: Dataset) -> Dataset:
    """Samples that were stored with their axes in reverse, as Fortran and MATLAB do."""
    return dataset if len(dataset.sample_shape) == 1 else _Reversed(dataset)


class _Reversed(Dataset):
    def __init__(self, stored: Dataset) -> None:
        super().__init__((len(stored), *stored.sample_shape[::-1]), stored.dtype, stored.name)
        self.rows_stored_together, self.on_close, self._stored = stored.rows_stored_together, stored.close, stored

    def read_into(self, out: np.ndarray, start: int) -> None:
        rows = np.empty_like(out)
        self._stored.read_into(rows, start)
        samples = rows.reshape(len(out), *self._stored.sample_shape)
        out.reshape(len(out), *self.sample_shape)[...] = np.moveaxis(samples.T, -1, 0)
