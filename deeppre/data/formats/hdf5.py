"""HDF5 files, MATLAB v7.3 among them."""

import math
import os
import zlib
from contextlib import ExitStack
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import NUMERIC_KINDS, Dataset
from deeppre.data.formats.binary import upright
from deeppre.data.formats.choice import ArrayFormat, Entry, loaded_dataset
from deeppre.data.formats.matlab import DTYPES as MATLAB_NUMBERS
from deeppre.data.formats.refusals import is_a_model, require_memory
from deeppre.data.memory import available_memory
from deeppre.data.patches.file import stored_preparation
from deeppre.data.raw import RawDataset
from deeppre.errors import UsageError

MODEL_MARK, CHECKPOINT_MARK = "deeppre_format", "deeppre_checkpoint"  # attributes of the files that deeppre writes
SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_BAND_BYTES = 2**27
SMALL_BAND_BYTES = 2**19  # without filters, so little is read as fast as any part of it
MAX_INFLATED_BYTES = 2**22  # by each thread


def _file_name(node: Any) -> str:
    """`node.file.filename` builds a File first, which takes as long as a short read."""
    import h5py

    return os.fsdecode(h5py.h5f.get_name(node.id))


class Hdf5Dataset(Dataset):
    """An h5py dataset whose samples lie along its first or its last axis."""

    def __init__(self, array: Any, samples_last: bool = False) -> None:
        if not array:
            raise UsageError("The HDF5 dataset's file is closed. Keep it open while it is used, or give its path.")
        shape = array.shape or ()
        name = f"{_file_name(array)}:{array.name}"
        super().__init__(shape[-1:] + shape[:-1] if samples_last else shape, array.dtype, name)
        self.preparation = None if samples_last else stored_preparation(array)
        self._array = array
        self._samples_last = samples_last
        if samples_last:
            self.rows_stored_together = array.chunks[-1] if array.chunks else len(self)
        elif array.chunks and (
            array.id.get_create_plist().get_nfilters()
            or array.chunks[0] * self.shape[1] * self.dtype.itemsize > SMALL_BAND_BYTES
        ):
            self.rows_stored_together = array.chunks[0]
        # The last band of rows that are stored together is kept, so that short reads in order decode it only once.
        self._band_rows = min(self.rows_stored_together, MAX_BAND_BYTES // (self.shape[1] * self.dtype.itemsize))
        self._band = (-1, self.empty_rows(0))

    def read_into(self, out: np.ndarray, start: int) -> None:
        if len(out) >= self._band_rows:
            self._decode(out, start)
            return
        while len(out):
            first = start - start % self._band_rows
            kept_first, band = self._band
            if kept_first != first:
                band = np.empty((min(self._band_rows, len(self) - first), self.shape[1]), self.dtype)
                self._decode(band, first)
                self._band = first, band
            part = band[start - first : start - first + len(out)]
            out[: len(part)] = part
            out, start = out[len(part) :], start + len(part)

    def _decode(self, out: np.ndarray, start: int) -> None:
        samples = out.reshape(len(out), *self.sample_shape)
        span = slice(start, start + len(out))
        try:
            if self._samples_last:
                samples[...] = np.moveaxis(self._array[..., span], -1, 0)
            elif out.dtype == self.dtype:
                self._array.read_direct(samples, span)
            else:  # NumPy converts faster than HDF5 does.
                samples[...] = self._array[span]
        except OSError as error:
            raise UsageError(
                f"Rows {span.start} to {span.stop - 1} of {self.name} cannot be read ({error}). "
                "If the file is damaged, copy or write it again."
            ) from error


class DeflatedRows(Hdf5Dataset):
    """Gzipped chunks of whole rows, inflated outside HDF5's lock so that several threads can do it at once."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.reads_in_parallel, self._shuffled = True, array.shuffle

    @staticmethod
    def suits(array: Any) -> bool:
        filters = array.id.get_create_plist().get_nfilters()
        only_gzip = array.compression == "gzip" and filters == 1 + array.shuffle
        return (
            only_gzip
            and array.chunks[1:] == array.shape[1:]
            and math.prod(array.chunks) * array.dtype.itemsize <= MAX_INFLATED_BYTES
        )

    def read_into(self, out: np.ndarray, start: int) -> None:
        if len(out) < self.rows_stored_together // 4:  # Short reads share the last chunk.
            super().read_into(out, start)
        else:
            self._decode(out, start)

    def _decode(self, out: np.ndarray, start: int) -> None:
        height, stop = self.rows_stored_together, start + len(out)
        for first in range(start - start % height, stop, height):
            low, high = max(first, start), min(first + height, stop)
            try:
                out[low - start : high - start] = self._inflate(first)[low - first : high - first]
            except (zlib.error, OSError, RuntimeError, ValueError):  # HDF5 reads such a chunk, or says what is wrong.
                super()._decode(out[low - start : high - start], low)

    def _inflate(self, first: int) -> np.ndarray:
        skipped_filters, packed = self._array.id.read_direct_chunk((first, *[0] * len(self.sample_shape)))
        if skipped_filters:
            raise ValueError("the chunk was stored with other filters")
        size = self.rows_stored_together * self.shape[1] * self.dtype.itemsize
        octets = np.frombuffer(zlib.decompress(packed, bufsize=size), np.uint8)
        if self._shuffled:  # All first bytes, then all second bytes, and so on.
            octets = np.stack(list(octets.reshape(self.dtype.itemsize, -1)), axis=1)
        return octets.view(self.dtype).reshape(self.rows_stored_together, self.shape[1])


def recognises(path: Path, file: BufferedReader) -> bool:
    """Without h5py, which takes longer to import than most files of other formats take to read."""
    if file.read(10).startswith((SIGNATURE, b"MATLAB 7.3")):
        return True
    for power in range(9, file.seek(0, os.SEEK_END).bit_length()):  # A user's block of 512, 1024, ... bytes may lead.
        file.seek(2**power)
        if file.read(len(SIGNATURE)) == SIGNATURE:
            return True
    return False


def entries(path: Path, files: ExitStack) -> list[Entry]:
    import h5py

    found, seen = [], set()

    def visit(group: Any, prefix: str) -> None:
        seen.add(group.id)
        for name in group:
            node, key = group.get(name), prefix + name
            if isinstance(node, h5py.Dataset):
                found.append(_dense_entry(key, node, files))
            elif isinstance(node, h5py.Group) and "MATLAB_sparse" in node.attrs:
                found.append(_sparse_entry(key, node))
            elif isinstance(node, h5py.Group) and node.id not in seen and name not in ("#refs#", "#subsystem#"):
                visit(node, f"{key}/")  # Those two hold the contents of MATLAB's cells and objects.

    file = files.enter_context(h5py.File(path, "r"))
    if MODEL_MARK in (marks := file.attrs):
        raise is_a_model(path)
    if CHECKPOINT_MARK in marks:
        raise UsageError(f"{path} is a checkpoint, not data. To go on from it, repeat its command with --resume.")
    visit(file, "")
    return found


def _dense_entry(key: str, array: Any, files: ExitStack) -> Entry:
    matlab, shape = "MATLAB_class" in array.attrs, array.shape or ()
    kind = np.asarray(array.attrs["MATLAB_class"]).astype(str).item() if matlab else str(array.dtype)
    numeric = array.dtype.kind in NUMERIC_KINDS and (kind in MATLAB_NUMBERS or not matlab)

    def open_samples(samples_last: bool) -> Dataset:
        if matlab and not numeric:
            raise UsageError(f"{key} in {_file_name(array)} is of class {kind}, not real numbers. Pick another.")
        dataset = _fastest(array, samples_last != matlab, files)  # MATLAB stores its axes in reverse.
        return upright(dataset) if matlab else dataset

    return Entry(
        key, shape[::-1] if matlab else shape, kind, numeric, open_samples, partial(_load, array, kind), matlab
    )


def _fastest(array: Any, samples_last: bool, files: ExitStack) -> Dataset:
    """Plain and gzipped rows are read past HDF5, which lets only one thread in at a time."""
    import h5py

    dataset = Hdf5Dataset(array, samples_last)
    as_in_numpy = not samples_last and array.id.get_type() == h5py.h5t.py_create(array.dtype)
    if as_in_numpy and DeflatedRows.suits(array):
        dataset = DeflatedRows(array)
    if not array.is_virtual and not array.external:
        _require_written(array, dataset)
    if not as_in_numpy or array.chunks or array.external or (offset := array.id.get_offset()) is None:
        return dataset
    file = files.enter_context(open(_file_name(array), "rb", buffering=0))  # noqa: SIM115
    plain = RawDataset(file, offset, array.shape, array.dtype, dataset.name)
    plain.preparation = dataset.preparation
    return plain


def _require_written(array: Any, dataset: Dataset) -> None:
    """HDF5 makes up the values that were never written, however many a header claims."""
    written, total = int(array.id.get_storage_size() > 0), 1
    if array.chunks:
        written = array.id.get_num_chunks()
        total = math.prod(-(-length // chunk) for length, chunk in zip(array.shape, array.chunks, strict=True))
    if not written or (2 * written < total and math.prod(dataset.shape) * dataset.dtype.itemsize > available_memory()):
        raise UsageError(
            f"{dataset.name} claims the shape {array.shape}, but {'little' if written else 'none'} of that was ever "
            "written. Write the file again."
        )
    if written < total:
        dataset.notes.append(f"{total - written} of the {total} chunks of {dataset.name} were never written.")


def _load(array: Any, kind: str) -> np.ndarray:
    import h5py

    if h5py.check_string_dtype(array.dtype):
        return array.asstr("utf-8", "replace")[...].astype(str)
    values = array[...].T if "MATLAB_class" in array.attrs else array[...]
    if kind == "char":
        return np.array(["".join(map(chr, row)) for row in values])
    if kind == "cell":
        cells = [array.file[reference] for reference in values.flat]
        contents = [_load(cell, "char" if cell.attrs.get("MATLAB_class") == b"char" else "").item() for cell in cells]
        return np.reshape(contents, values.shape)
    return values


def _sparse_entry(key: str, group: Any) -> Entry:
    """Compressed columns. The attribute is the number of rows, and a matrix of zeros has only `jc`."""
    shape, name = (int(np.asarray(group.attrs["MATLAB_sparse"]).item()), group["jc"].size - 1), _file_name(group)

    def matrix() -> Any:
        from scipy.sparse import csc_matrix

        require_memory(16 * sum(part.size for part in group.values()), f"{name}:{key}")
        values, rows, starts = (np.ravel(group.get(part, [])) for part in ("data", "ir", "jc"))
        return csc_matrix((values, rows.astype(np.int64), starts.astype(np.int64)), shape)

    def open_samples(samples_last: bool) -> Dataset:
        return loaded_dataset(matrix(), f"{name}:{key}", samples_last)

    return Entry(key, shape, "sparse", True, open_samples, lambda: matrix().toarray(), matlab=True)


FORMAT = ArrayFormat("HDF5", recognises, entries)
