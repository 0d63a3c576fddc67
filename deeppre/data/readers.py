"""Turns whatever the user gives as data into a Dataset."""

import os
import stat
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data import tables
from deeppre.data.dataset import ArrayDataset, Dataset, SparseDataset
from deeppre.data.formats import hdf5, libsvm
from deeppre.data.formats.known import ARRAY_FORMATS, format_of
from deeppre.data.formats.refusals import is_a_model
from deeppre.data.selection import Selection
from deeppre.data.sets import is_paths, open_set
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.temporary import FULL, no_room
from deeppre.errors import UsageError

# A format is a module with `recognises(path, file)`, which looks at the content, and `read(path, selection)`.
# They are tried in order. Tables come last, because any text might be one.
FORMATS: dict[str, Any] = {
    **ARRAY_FORMATS,
    "libsvm": libsvm,
    "CSV, TSV, ARFF or Parquet": tables,
}


class NotNumbersError(UsageError, TypeError):
    """Values that are not numbers; scikit-learn's conventions make that a TypeError too."""


def open_data(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    key: str | None = None,
    label: Any = None,
    samples: str | None = None,
    *,
    drop: str | int | Iterable[str | int] | None = None,
    keep: str | int | Iterable[str | int] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    width: int | None = None,
    encoding: TableEncoding | None = None,
) -> Dataset:
    """Open a file of arrays or a table.

    Parameters
    ----------
    path : the file, whose format is recognised by its content; a folder of images; or a list of those, as one set
    key : the array to use, where the file holds several
    label : the array or column that becomes `.labels`. A column is a name, a position, "first" or "last".
        Or a file of labels, or a list of such files.
    samples : "first" (the default) or "last", the axis along which the samples lie
    drop : the columns of a table to leave out
    keep : the columns of a table that are features although they look like a label or an identifier
    header : whether a text table's first row holds names, where its content does not tell
    decimal : "." or ",", a text table's decimal mark, where its content does not tell
    width : the number of features expected, which can settle the axis of the samples
    encoding : the `.encoding` of an earlier table, to turn this one's columns into the same features

    Examples
    --------
    >>> with open_data("digits.h5", key="train/images", label="train/labels") as digits:
    ...     digits.sample_shape
    (28, 28)
    """
    selection = Selection(key, label, _columns(drop), samples, header, width, encoding, _columns(keep), decimal)
    return open_set(path, selection, _open_file)


def _columns(given: Any) -> tuple[str | int, ...]:
    if given is None:
        return ()
    return tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)


def _open_file(path: Path, selection: Selection) -> Dataset:
    known = " or ".join(FORMATS)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(f"{path} is a folder, pipe or device. Give the path of a {known} file.")
        if status.st_size == 0:
            raise UsageError(f"{path} is empty. Copy or write it again.")
        if path.suffix.lower() in (".onnx", ".safetensors"):
            raise is_a_model(path, is_ours=False)
        if reader := format_of(path, FORMATS.values()):
            return reader.read(path, selection)
    except FileNotFoundError as error:
        raise UsageError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        if error.errno in FULL:
            raise no_room(f"writing failed ({error.strerror})", str(path)) from error
        raise UsageError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error
    raise UsageError(
        f"{path} is not a {known} file. Convert it to one, for example with numpy.save. "
        "If it is a table, remove its zero bytes and control characters, and save it as UTF-8."
    )


def as_dataset(X: Any, encoding: TableEncoding | None = None, width: int | None = None) -> Dataset:
    """Wrap an array, memory map, list, DataFrame, sparse matrix, h5py dataset, path or Dataset.

    `encoding` applies to a DataFrame or a table's path; anything else is taken as features already. `width`
    applies to a path, as in `open_data`.
    Closing the result closes a file that was given by its path, and nothing that the caller opened.
    """
    if isinstance(X, Dataset):
        return X.borrowed()
    if is_paths(X):
        return open_data(X, width=width, encoding=encoding)
    # A library that was never imported cannot have made X.
    if (h5py := sys.modules.get("h5py")) and isinstance(X, h5py.HLObject):
        if not isinstance(X, h5py.Dataset):
            raise UsageError("X is an HDF5 file or group. Give one of its arrays, or the file's path.")
        return hdf5.Hdf5Dataset(X)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X):
        return SparseDataset(X, "X")
    if (masked := sys.modules.get("numpy.ma")) and isinstance(X, masked.MaskedArray) and masked.is_masked(X):
        raise UsageError("X has masked values. Fill them in or drop their rows.")
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.DataFrame):
        from deeppre.data.tables.frames import read_frame

        return read_frame(X, encoding)
    return ArrayDataset(_as_array(X), "X")


def _as_array(X: Any) -> np.ndarray:
    try:
        array = X if isinstance(X, np.memmap) else np.asarray(X)
        return array.astype(np.float64, order="C") if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise NotNumbersError(
            f"X is not a table of numbers ({error}). Give rows of equal length, with text and gaps made into numbers."
        ) from error
