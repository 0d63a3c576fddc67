"""Streams one dense or sparse array of an HDF5 file."""

import errno
import math
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from deeppre.data.checks import reporting_damage
from deeppre.data.dataset import Dataset
from deeppre.data.memory import fits_in_memory
from deeppre.data.patches.file import stored_metadata
from deeppre.data.raw import RawDataset
from deeppre.data.spool import collected, piece_rows
from deeppre.errors import UsageError

MAX_BAND_BYTES = 2**27
SMALL_BAND_BYTES = 2**19  # without filters, so little is read as fast as any part of it
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # The last is Linux's own ENOTSUPP.


def open_hdf5(path: str | Path) -> h5py.File:
    """To read. HDF5's lock keeps us out of a file that is being written, so it is taken wherever there are locks."""
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        return h5py.File(path, "r", locking=False)


class Hdf5Dataset(Dataset):
    """An h5py dataset whose `axes`, in this order, are those of the samples and of a sample."""

    def __init__(self, array: Any, axes: list[int] | None = None) -> None:
        if not array:
            raise UsageError("The HDF5 dataset's file is closed. Keep it open while it is used, or give its path.")
        self._array, self._axes = array, axes or list(range(array.ndim))
        super().__init__(tuple(array.shape[axis] for axis in self._axes), array.dtype, name_of(array))
        self.is_upright, row_bytes = self._axes == sorted(self._axes), self.shape[1] * self.dtype.itemsize
        self.metadata, self.notes = stored_metadata(array), require_readable(array)
        height = array.chunks[self._axes[0]] if array.chunks else 1
        if not array.chunks and self._axes[0] != 0:
            self.rows_stored_together = len(self)
        elif _filters(array) or height * row_bytes > SMALL_BAND_BYTES:
            self.rows_stored_together = height
        # The last band of rows that are stored together is kept, so that reads in order decode it only once.
        self._band_rows = max(1, min(self.rows_stored_together, MAX_BAND_BYTES // row_bytes))
        self._band = (-1, self.empty_rows(0))

    def read_into(self, out: np.ndarray, start: int) -> None:
        while len(out):
            skipped = start % self._band_rows
            if not skipped and (count := len(out) - len(out) % self._band_rows):
                self._decode(out[:count], start)
            else:
                first, band = self._band
                if first != start - skipped:
                    band = np.empty((min(self._band_rows, len(self) - start + skipped), self.shape[1]), self.dtype)
                    self._decode(band, start - skipped)
                    self._band = start - skipped, band
                count = min(len(out), len(band) - skipped)
                out[:count] = band[skipped : skipped + count]
            out, start = out[count:], start + count

    def _decode(self, out: np.ndarray, start: int) -> None:
        samples, span = out.reshape(len(out), *self.sample_shape), slice(start, start + len(out))
        with reporting_damage(f"Rows {start} to {span.stop - 1} of {self.name}", "HDF5"):
            if self.is_upright and out.dtype == self.dtype:
                self._array.read_direct(samples, span)
            else:  # NumPy converts faster than HDF5 does.
                samples[...] = self._array[np.s_[..., span] if self._axes[0] else span].transpose(self._axes)


def open_dense(array: Any, axes: list[int], files: ExitStack) -> Dataset:
    """Plain rows are read past HDF5, which lets only one thread in at a time."""
    dataset = Hdf5Dataset(array, axes)
    as_in_numpy = dataset.is_upright and array.id.get_type() == h5py.h5t.py_create(array.dtype)
    if not as_in_numpy or array.chunks or array.external or (offset := array.id.get_offset()) is None:
        return dataset
    file = files.enter_context(open(array.file.filename, "rb", buffering=0))  # noqa: SIM115
    return RawDataset(file, offset, array.shape, array.dtype, dataset.name).described_as(dataset)


class StoredCsr:
    """Compressed rows in three HDF5 arrays. Slicing gives SciPy's."""

    def __init__(self, data: Any, indices: Any, starts: Any, shape: tuple[int, ...], files: ExitStack) -> None:
        self.shape, self.dtype, self._name = shape, data.dtype, name_of(data.parent)
        self._data, self._indices, self._starts = (_slicer(array, files) for array in (data, indices, starts))

    def __getitem__(self, rows: slice) -> Any:
        with reporting_damage(self._name, "a sparse matrix"):
            starts = self._starts(slice(rows.start, rows.stop + 1)).astype(np.int64)
            span, shape = slice(starts[0], starts[-1]), (rows.stop - rows.start, self.shape[1])
            block = scipy.sparse.csr_matrix((self._data(span), self._indices(span), starts - starts[0]), shape)
            block.check_format(full_check=True)  # SciPy follows indices unchecked.
        return block


def _slicer(array: Any, files: ExitStack) -> Callable[[slice], np.ndarray]:
    """Compressed values are decoded once, into a temporary file, since training jumps about in them."""
    require_readable(array)
    if not _filters(array) or not array.size:
        return array.__getitem__
    step = array.chunks[0] * piece_rows((array.size, array.chunks[0]), array.dtype)  # whole chunks
    pieces = (array[start : start + step] for start in range(0, array.size, step))
    copy = files.enter_context(collected(pieces, (array.size, 1), array.dtype, name_of(array), budget=0))
    return lambda span: copy.read_as(copy.dtype, int(span.start), int(span.stop))[:, 0]


def name_of(node: Any) -> str:
    return f"{node.file.filename}:{node.name}"


def require_readable(array: Any) -> list[str]:
    """HDF5 makes up the values that it cannot find. The result is a note, if some were never written."""
    for code, _, _, title in _filters(array):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import hdf5plugin  # noqa: F401
        if not h5py.h5z.filter_avail(code):
            raise UsageError(
                f"{name_of(array)} is compressed by the HDF5 filter {title.decode() or code}, which is not installed. "
                "Run `pip install hdf5plugin`, which has blosc, zstd, lz4 and others, or save it with gzip."
            )
    if array.is_virtual:
        _require_sources(array)
        written, total = sum(source.vspace.get_select_npoints() for source in array.virtual_sources()), array.size
    elif array.chunks:
        written = array.id.get_num_chunks()
        total = math.prod(-(-length // chunk) for length, chunk in zip(array.shape, array.chunks, strict=True))
    else:
        written, total = int(bool(array.external or array.id.get_storage_size())), 1
    if array.size and (not written or (2 * written < total and not fits_in_memory(array.nbytes))):
        raise UsageError(
            f"{name_of(array)} claims the shape {array.shape}, but {'little' if written else 'none'} of that was ever "
            "written. Write the file again."
        )
    if written >= total:
        return []
    pieces = "values" if array.is_virtual else "chunks"
    return [f"{total - written} of the {total} {pieces} of {name_of(array)} were never written."]


def _require_sources(array: Any) -> None:
    """They are looked for where HDF5 does: as named, under HDF5_VDS_PREFIX, and beside the file."""
    own = Path(array.file.filename)
    folders = [*filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)), str(own.parent), "."]
    for name, key in {(source.file_name, source.dset_name) for source in array.virtual_sources()}:
        if "%" in name + key:  # a pattern, which stands for however many there are
            continue
        relative = os.path.basename(name) if os.path.isabs(name) else name
        places = [own] if name == "." else [Path(folder, each) for each in (name, relative) for folder in folders]
        try:
            with open_hdf5(next(filter(Path.exists, places), name)) as file:
                require_readable(file[key])
        except (OSError, KeyError) as error:
            raise UsageError(
                f"{name_of(array)} is a virtual dataset whose source {name}:{key} cannot be opened. Restore that file."
            ) from error


def _filters(array: Any) -> list[tuple[int, Any, Any, bytes]]:
    settings = array.id.get_create_plist()
    return [settings.get_filter(number) for number in range(settings.get_nfilters())]
