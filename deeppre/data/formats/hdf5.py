"""Lists the arrays of an HDF5 file, MATLAB v7.3, AnnData, Loom and 10x Genomics' files among them."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from deeppre.data.dataset import NUMERIC_KINDS, Dataset, SparseDataset
from deeppre.data.formats.choice import Entry, is_a_model, loaded_dataset
from deeppre.data.formats.hdf5_arrays import StoredCsr, name_of, open_dense, open_hdf5, require_readable
from deeppre.data.formats.matlab import DTYPES as MATLAB_NUMBERS
from deeppre.data.memory import require_memory
from deeppre.errors import UsageError

MODEL_MARK, CHECKPOINT_MARK = "deeppre_format", "deeppre_checkpoint"  # attributes of the files that deeppre writes
MATLAB_INTERNALS = ("#refs#", "#subsystem#")  # the contents of cells and objects


def entries(path: Path, files: ExitStack) -> list[Entry]:
    file = files.enter_context(open_hdf5(path))
    if MODEL_MARK in file.attrs:
        raise is_a_model(path)
    if CHECKPOINT_MARK in file.attrs:
        raise UsageError(f"{path} is a checkpoint, not data. To go on from it, repeat its command with --resume.")
    found = list(_walk(file, "", {file.id}, files))
    if _is_frame(file.get("obs")) and _is_frame(file.get("var")):
        return [_in_anndata(entry, file) for entry in found]
    if "row_attrs" in file and "col_attrs" in file:  # Loom
        return [replace(entry, samples="last", is_default=True) if entry.name == "matrix" else entry for entry in found]
    return found


def _walk(group: Any, prefix: str, seen: set[Any], files: ExitStack) -> Iterator[Entry]:
    for name in group:
        node, key = group.get(name), prefix + name
        if isinstance(node, h5py.Dataset):
            yield _dense_entry(key, node, files)
        elif not isinstance(node, h5py.Group) or node.id in seen or name in MATLAB_INTERNALS:
            continue
        elif "pandas_type" in node.attrs:  # Its columns are spread over one array for each type.
            raise UsageError(
                f"{name_of(node)} is a pandas HDFStore. Load it with read_hdf, and save it with to_parquet."
            )
        elif "MATLAB_sparse" in node.attrs or {"data", "indices", "indptr"} <= node.keys():
            yield _sparse_entry(key, node, files)
        elif "encoding-type" in node.attrs and node.keys() in ({"codes", "categories"}, {"values", "mask"}):
            shape = node.get("codes", node.get("values")).shape
            yield Entry(key, shape, "column", False, partial(_not_numbers, node), partial(_load, node))
        else:
            seen.add(node.id)
            yield from _walk(node, f"{key}/", seen, files)


def _dense_entry(key: str, array: Any, files: ExitStack) -> Entry:
    matlab, shape = "MATLAB_class" in array.attrs, array.shape or ()
    kind = _text(array.attrs["MATLAB_class"]) if matlab else str(array.dtype)
    numeric = array.dtype.kind in NUMERIC_KINDS and (kind in MATLAB_NUMBERS or not matlab)
    axes = sorted(range(len(shape)), reverse=matlab)  # MATLAB stores its axes in reverse.

    def open_samples(samples_last: bool) -> Dataset:
        return open_dense(array, axes[-1:] + axes[:-1] if samples_last else axes, files)

    opener = open_samples if numeric else partial(_not_numbers, array)
    return Entry(key, tuple(shape[axis] for axis in axes), kind, numeric, opener, partial(_load, array), matlab)


def _not_numbers(node: Any, samples_last: bool) -> Dataset:
    raise UsageError(f"{name_of(node)} holds values that are not numbers, or not real ones. Pick another array.")


def _sparse_entry(key: str, group: Any, files: ExitStack) -> Entry:
    """It streams if the samples are what is compressed, be that rows or columns. Otherwise it is loaded."""
    attrs, matlab = group.attrs, "MATLAB_sparse" in group.attrs
    data, indices, starts = map(group.get, ("data", "ir", "jc") if matlab else ("data", "indices", "indptr"))
    if matlab:
        shape = [np.asarray(attrs["MATLAB_sparse"]).item(), starts.size - 1]
    else:
        shape = attrs.get("shape", attrs.get("h5sparse_shape", group.get("shape")))
    layout = _text(attrs.get("encoding-type", attrs.get("h5sparse_format", "")))[:3]
    is_10x = "barcodes" in group
    if shape is None or not (layout or matlab or is_10x or shape[0] != shape[1]):
        raise UsageError(f"{name_of(group)} is a sparse matrix of unknown layout. Save it with scipy.sparse.save_npz.")
    n_rows, n_columns = map(int, shape)
    by_columns = matlab or is_10x or layout == "csc" or starts.size != n_rows + 1
    compressed = (n_columns, n_rows) if by_columns else (n_rows, n_columns)

    def matrix() -> Any:
        parts = [part for part in (data, indices, starts) if part]  # MATLAB's matrix of zeros has only the last.
        require_memory(16 * sum(part.size for part in parts), name_of(group))
        arrays = tuple(_load(part).ravel() for part in parts) if data else compressed
        rows = scipy.sparse.csr_matrix(arrays, compressed)
        return rows.T if by_columns else rows

    def open_samples(samples_last: bool) -> Dataset:
        if samples_last == by_columns and data and data.ndim == 1:
            return SparseDataset(StoredCsr(data, indices, starts, compressed, files), name_of(group))
        return loaded_dataset(matrix(), name_of(group), samples_last)

    entry = Entry(key, (n_rows, n_columns), "sparse", True, open_samples, lambda: matrix().toarray(), matlab)
    if not is_10x:
        return entry
    cells, genes = group["barcodes"], group.get("features/name", group.get("gene_names"))
    entry = replace(entry, row_names=partial(_load, cells), column_names=genes and partial(_load, genes))
    return replace(entry, samples="last", is_default=group.parent.keys() == {key})


def _is_frame(node: Any) -> bool:
    return "_index" in node.attrs if isinstance(node, h5py.Group) else bool(node and node.dtype.names)


def _in_anndata(entry: Entry, file: Any) -> Entry:
    """Its data has a row for each cell. X and its layers have a column for each gene."""

    def index_of(frame: Any) -> np.ndarray:
        if isinstance(frame, h5py.Dataset):  # Old files have one array of records.
            return np.char.decode(frame[frame.dtype.names[0]].astype(bytes))
        return _load(frame[_text(frame.attrs["_index"])])

    if entry.name != "X" and not entry.name.startswith(("layers/", "obsm/", "raw/X", "raw.X")):
        return entry
    entry = replace(entry, samples="first", row_names=partial(index_of, file["obs"]))
    has_genes = entry.name == "X" or entry.name.startswith("layers/")
    return replace(entry, column_names=partial(index_of, file["var"])) if has_genes else entry


def _load(node: Any) -> np.ndarray:
    """An array, or a column of AnnData's, where a missing value becomes empty text."""
    if isinstance(node, h5py.Group):
        if "codes" in node:
            codes = _load(node["codes"])
            values, missing = _load(node["categories"])[codes], codes < 0
        else:
            values, missing = _load(node["values"]), _load(node["mask"])
        return np.where(missing, "", values.astype(str)) if missing.any() else values
    require_readable(node)
    if h5py.check_string_dtype(node.dtype):
        return node.asstr("utf-8", "replace")[...].astype(str)
    kind = _text(node.attrs.get("MATLAB_class", ""))
    values = node[...].T if kind else node[...]
    if kind == "char":
        return np.array(["".join(map(chr, row)) for row in values])
    if kind == "cell":
        return np.reshape([_load(node.file[reference]).item() for reference in values.flat], values.shape)
    return values


def _text(attribute: Any) -> str:
    return np.asarray(attribute).astype(str).item()
