"""The reader of HDF5 files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import NUMERIC_KINDS, Dataset
from deeppre.data.selection import Selection
from deeppre.errors import UsageError

MAX_BAND_BYTES = 2**27
MAX_ARRAYS_LISTED = 20


class Hdf5Dataset(Dataset):
    """An h5py dataset whose samples lie along its first or its last axis."""

    def __init__(self, array: Any, samples_last: bool = False) -> None:
        if not array:
            raise UsageError("The HDF5 dataset's file is closed. Keep it open while it is used, or give its path.")
        shape = array.shape or ()
        name = f"{array.file.filename}:{array.name}"
        super().__init__(shape[-1:] + shape[:-1] if samples_last else shape, array.dtype, name)
        self._array = array
        self._samples_last = samples_last
        if samples_last:
            self.rows_stored_together = array.chunks[-1] if array.chunks else len(self)
        elif array.chunks:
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


def recognises(path: Path) -> bool:
    import h5py

    return bool(h5py.is_hdf5(path))


def read(path: Path, selection: Selection) -> Dataset:
    import h5py

    selection.refuse(path, "an HDF5 file, whose arrays have no named columns", "drop", "header")
    key, label, samples_last = selection.key, selection.label, selection.samples == "last"
    with ExitStack() as on_failure:
        try:
            file = on_failure.enter_context(h5py.File(path, "r"))
            labels = None if label is None else _named(file, str(label), "label")
            array = _only_table(file, labels) if key is None else _named(file, key, "key")
            # MATLAB stores its axes in reverse.
            dataset = Hdf5Dataset(array, samples_last != ("MATLAB_class" in array.attrs))
            if labels is not None:
                dataset.labels = _read_labels(labels, dataset)
        except (OSError, RuntimeError) as error:
            raise UsageError(
                f"{path} cannot be read as HDF5 ({error}). If it is truncated or damaged, copy or write it again; "
                "if a program is writing it, wait until that ends."
            ) from error
        dataset.on_close = on_failure.pop_all().close
    return dataset


def _arrays(file: Any) -> list[Any]:
    import h5py

    found = []
    file.visititems(lambda _, node: found.append(node) if isinstance(node, h5py.Dataset) else None)
    return found


def _listing(arrays: list[Any]) -> str:
    entries = [f"{array.name.lstrip('/')} {array.shape} {array.dtype}" for array in arrays[:MAX_ARRAYS_LISTED]]
    if len(arrays) > MAX_ARRAYS_LISTED:
        entries.append(f"and {len(arrays) - MAX_ARRAYS_LISTED} more")
    return ", ".join(entries) or "no arrays"


def _named(file: Any, name: str, option: str) -> Any:
    import h5py

    array = file.get(name)
    if not isinstance(array, h5py.Dataset):
        raise UsageError(
            f"{file.filename} has no array named {name!r}. It holds {_listing(_arrays(file))}. "
            f"Name one with --{option} ({option}= in Python)."
        )
    return array


def _only_table(file: Any, labels: Any) -> Any:
    arrays = _arrays(file)
    tables = [array for array in arrays if array.ndim > 1 and array.dtype.kind in NUMERIC_KINDS and array != labels]
    # Beside a real table, a single row or column is a vector of labels or the like.
    tables = [array for array in tables if array.size > max(array.shape)] or tables
    if not tables:
        raise UsageError(
            f"{file.filename} has no array of numbers with samples and features. It holds {_listing(arrays)}. "
            "Save the data as a 2-D array."
        )
    if len(tables) > 1:
        raise UsageError(
            f"{file.filename} holds several arrays: {_listing(tables)}. Pick one with --key (key= in Python)."
        )
    return tables[0]


def _read_labels(array: Any, dataset: Dataset) -> np.ndarray:
    import h5py

    is_vector = array.ndim > 0 and array.size == max(array.shape) == len(dataset)
    if not is_vector and (array.ndim == 0 or array.shape[0] != len(dataset)):
        raise UsageError(
            f"The labels {array.name} have shape {array.shape}, but {dataset.name} has {len(dataset)} samples. "
            "Name an array with one label a sample."
        )
    labels = array.asstr("utf-8", "replace")[...].astype(str) if h5py.check_string_dtype(array.dtype) else array[...]
    return labels.reshape(-1) if is_vector else labels
