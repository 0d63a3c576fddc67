"""Tells a file's format by its content, and opens it."""

import errno
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from deeppre.data import tables
from deeppre.data.dataset import Dataset
from deeppre.data.formats import hdf5, idx, libsvm, matlab, matrix_market, numpy_files, tensors
from deeppre.data.formats.binary import head_of, is_gzipped, text_lines
from deeppre.data.formats.choice import Entry, chosen_dataset, listing, load_entry
from deeppre.data.formats.refusals import FOREIGN_SUFFIXES, foreign_error, is_a_model, refuse_foreign, reporting_damage
from deeppre.data.memory import require_memory
from deeppre.data.selection import Selection
from deeppre.data.temporary import no_room
from deeppre.errors import UsageError

# A format of arrays has a test of the path and the content's start, and a function that lists its arrays.
# What that opens, it leaves to the ExitStack.
ARRAY_FORMATS: dict[str, tuple[Callable[[Path, bytes], bool], Callable[[Path, ExitStack], list[Entry]]]] = {
    ".npy": (numpy_files.is_npy, numpy_files.npy_entries),
    ".npz": (numpy_files.is_npz, numpy_files.npz_entries),
    "HDF5": (hdf5.recognises, hdf5.entries),
    "MATLAB": (matlab.recognises, matlab.entries),
    "IDX": (idx.recognises, idx.entries),
    "safetensors": (tensors.recognises, tensors.entries),
    "Matrix Market": (matrix_market.recognises, matrix_market.entries),
}
READ_GZIPPED = ".npy", "IDX", "Matrix Market"
KNOWN = f"{', '.join(ARRAY_FORMATS)}, libsvm, CSV, TSV, ARFF or Parquet"
# A sample's share of the buffers and weights of even a tiny layer. Narrower data than WIDE needs no check.
BYTES_PER_FEATURE, WIDE = 256, 2**20


def open_file(path: Path, selection: Selection) -> Dataset:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is a pipe or device. Give the path of a {KNOWN} file.")
        if path.stat().st_size == 0:
            raise UsageError(f"{path} is empty. Copy or write it again.")
        with ExitStack() as files:
            dataset = _read(path, selection, files)
            if (width := dataset.shape[1]) > WIDE:
                require_memory(BYTES_PER_FEATURE * width, f"{dataset.name}, with {width:,} features,")
            dataset.on_close = files.pop_all().close
        return dataset
    except FileNotFoundError as error:
        raise UsageError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # which only writing can meet
            raise no_room(f"writing failed ({error.strerror})", str(path)) from error
        raise UsageError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error


def _read(path: Path, selection: Selection, files: ExitStack) -> Dataset:
    """Tables come last, because any text might be one."""
    if path.suffix.lower() == ".onnx":
        raise is_a_model(path, is_ours=False)
    head = head_of(path)
    for title, (recognises, entries) in ARRAY_FORMATS.items():
        if recognises(path, head):
            selection.refuse(path, f"in {title} format, which has no named columns", "drop", "keep", "header")
            if title not in READ_GZIPPED and is_gzipped(path):
                raise foreign_error(path, f"a gzipped {title} file", "Unpack it with gunzip")
            with reporting_damage(path, title):
                return chosen_dataset(path, entries(path, files), selection, files)
    refuse_foreign(path, head)
    if libsvm.recognises(head):
        return libsvm.read(path, selection)
    with path.open("rb") as file:
        if tables.recognises(path, file):
            return files.enter_context(tables.read(path, selection)).borrowed()
    if path.suffix.lower() in FOREIGN_SUFFIXES:
        raise foreign_error(path, *FOREIGN_SUFFIXES[path.suffix.lower()])
    raise UsageError(
        f"{path} is not a {KNOWN} file. Convert it to one, for example with numpy.save. "
        "If it is a table, remove its zero bytes and control characters, and save it as UTF-8."
    )


def read_labels(path: Path) -> np.ndarray:
    """A file of one array, or text with one label a line."""
    with reporting_damage(path, "labels"), ExitStack() as files:
        head = head_of(path)
        for recognises, entries in ARRAY_FORMATS.values():
            if recognises(path, head):
                if len(found := entries(path, files)) != 1:
                    raise UsageError(f"{path} holds {listing(found)}. Give a file with one array, of labels.")
                return load_entry(found[0], path)
        refuse_foreign(path, head)
        words = np.array([line.strip() for line in text_lines(path) if line.strip()])
    for dtype in np.int64, np.float64:
        with suppress(ValueError, OverflowError):
            if len(set(numbers := words.astype(dtype))) == len(set(words)):  # 8 and 008 stay apart
                return numbers
    return words
