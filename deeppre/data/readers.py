"""Turns whatever the user gives as data into a Dataset."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from deeppre.data.dataset import ArrayDataset, Dataset, Metadata, SparseDataset
from deeppre.data.formats.hdf5_arrays import Hdf5Dataset
from deeppre.data.formats.plain import short_float
from deeppre.data.selection import Selection
from deeppre.data.sets import is_paths, open_set
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.frames import read_frame
from deeppre.errors import UsageError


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
    index_base: int | None = None,
    width: int | None = None,
    encoding: TableEncoding | None = None,
    metadata: Metadata | None = None,
) -> Dataset:
    """Open a file of arrays or a table.

    Parameters
    ----------
    path : the file, whose format is recognised by its content; a folder of images or shards; or a list of those
    key : the array to use, where the file holds several
    label : the array or column that becomes `.labels`. A column is a name, a position, "first" or "last".
        Or a file of labels, or a list of such files.
    samples : "first" or "last", the axis along which the samples lie; or "tokens", for all axes but the last
    drop : the columns of a table to leave out
    keep : the columns of a table that are features although they look like a label or an identifier
    header : whether a text table's first row holds names, where its content does not tell
    decimal : "." or ",", a text table's decimal mark, where its content does not tell
    index_base : 0 or 1, the index of the first feature in a libsvm file
    width : the number of features expected, which can settle the axis of the samples
    encoding : the `.encoding` of an earlier table, to turn this one's columns into the same features
    metadata : the `.metadata` of earlier data, to repeat its array, sample axis, index base and pixel depth

    Examples
    --------
    >>> with open_data("digits.h5", key="train/images", label="train/labels") as digits:
    ...     digits.sample_shape
    (28, 28)
    """
    drop, keep = _columns(drop), _columns(keep)
    return open_set(
        path, Selection(key, label, drop, samples, header, width, encoding, keep, decimal, index_base, metadata)
    )


def _columns(given: Any) -> tuple[str | int, ...]:
    if given is None:
        return ()
    return tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)


def as_dataset(X: Any, encoding: TableEncoding | None = None, width: int | None = None) -> Dataset:
    """Wrap an array, memory map, list, tensor, DataFrame, sparse matrix, h5py dataset, path or Dataset.

    `encoding` applies to a DataFrame or a table's path; anything else is taken as features already. `width`
    applies to a path, as in `open_data`.
    Closing the result closes a file that was given by its path, and nothing that the caller opened.
    """
    if isinstance(X, Dataset):
        return X.borrowed()
    if is_paths(X):
        return open_data(X, width=width, encoding=encoding)
    if isinstance(X, h5py.Dataset):
        return Hdf5Dataset(X)
    if isinstance(X, h5py.HLObject):
        raise UsageError("X is an HDF5 file or group. Give one of its arrays, or the file's path.")
    if scipy.sparse.issparse(X):
        return SparseDataset(X, "X")
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise UsageError("X has masked values. Fill them in or drop their rows.")
    # A library that was never imported cannot have made X.
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.DataFrame):
        return read_frame(X, encoding)
    if (torch := sys.modules.get("torch")) and isinstance(X, torch.Tensor):
        X = X.detach().cpu()
        if X.dtype == torch.bfloat16:  # which torch does not hand to NumPy
            X = X.view(torch.int16).numpy().view(short_float("bfloat16"))
    return ArrayDataset(_as_array(X), "X")


def _as_array(X: Any) -> np.ndarray:
    try:
        array = X if isinstance(X, np.memmap) else np.asarray(X)
        return array.astype(np.float64, order="C") if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise NotNumbersError(
            f"X is not a table of numbers ({error}). Give rows of equal length, with text and gaps made into numbers."
        ) from error
