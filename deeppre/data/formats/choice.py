"""Picks the array of samples, its sample axis and its labels from what a file holds."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from deeppre.data.dataset import ArrayDataset, Dataset, SparseDataset
from deeppre.data.memory import require_memory
from deeppre.data.selection import Selection
from deeppre.data.tokens import token_rows, with_token_rows
from deeppre.errors import UsageError

MAX_ARRAYS_LISTED = 20
EXPORTED_ARRAYS = {"units", "weights1", "bias1", "top_k"}  # of a model in .npz or .mat


@dataclass(frozen=True)
class Entry:
    """An array in a file, not yet read. `open(samples_last)` streams its samples; `load()` reads it whole."""

    name: str  # "" if it is a file's one unnamed array
    shape: tuple[int, ...]  # as the file's writer saw it
    kind: str | np.dtype
    numeric: bool
    open: Callable[[bool], Dataset]
    load: Callable[[], np.ndarray]
    matlab: bool = False
    # What the formats of single-cell data declare:
    is_default: bool = False
    samples: str | None = None
    row_names: Callable[[], Any] | None = None
    column_names: Callable[[], Any] | None = None


def loaded_dataset(values: Any, name: str, samples_last: bool) -> Dataset:
    """Of a dense or sparse array that came from a file."""
    if isinstance(values, np.ndarray):
        return ArrayDataset(np.moveaxis(values, -1, 0) if samples_last and values.ndim else values, name)
    if hasattr(values, "check_format"):  # SciPy follows indices unchecked.
        values.check_format(full_check=True)
    return SparseDataset(values.T if samples_last else values, name)


def chosen_dataset(path: Path, entries: list[Entry], selection: Selection, files: ExitStack) -> Dataset:
    """It stays open as long as `files`."""
    names = {entry.name for entry in entries}
    if selection.key is None and (names >= EXPORTED_ARRAYS or any(name.endswith(".weight") for name in names)):
        raise is_a_model(path, is_ours=names >= EXPORTED_ARRAYS)
    if names == {""}:
        if selection.label is not None:
            raise UsageError(
                f"{path} holds one unnamed array, and there is no file {selection.label}. Give a file of labels."
            )
        selection.refuse(path, "a file of one unnamed array", "key")
    labels = None if selection.label is None else _named(path, entries, str(selection.label), "label")
    table = entries[0] if names == {""} else _table(path, entries, labels, selection)
    if len(table.shape) == 1 and table.numeric:
        raise UsageError(
            f"{path} holds one list of {table.shape[0]} numbers, but a 2-D array of samples by features is needed. "
            "If they are labels, give the file of samples as the data and this one with --label."
        )
    axis = selection.samples or table.samples
    has_hint = bool(axis or selection.width or labels)
    reason = None if axis else _why_samples_last(path, table, labels, selection)
    axis = axis or ("last" if reason else "first")
    dataset = files.enter_context(table.open(axis == "last")).borrowed()
    # An axis that the format declares says nothing about later files of other formats.
    dataset.metadata = replace(dataset.metadata, key=table.name or None, samples="first" if table.samples else axis)
    if axis == "tokens":
        dataset = token_rows(dataset)
    elif not (selection.samples or table.samples or reason or table.matlab or selection.are_images):
        dataset = with_token_rows(dataset, selection.width, selection.earlier)
    if axis == table.samples:
        _attach_names(dataset, table)
    if reason:
        dataset.notes.append(f"The samples of {dataset.name} are taken along its last axis, because {reason}.")
    elif not has_hint and _looks_transposed(dataset):
        dataset.notes.append("That is far more features than samples. If the samples are columns, give --samples last.")
    if labels is not None:
        attach_labels(dataset, load_entry(labels, path), labels.name)
    return dataset


def is_a_model(path: Path, is_ours: bool = True) -> UsageError:
    kind = "deeppre model" if is_ours else "model"
    return UsageError(f"{path} is a {kind}, not data. Give a file of samples; MODEL comes before DATA.")


def _attach_names(dataset: Dataset, table: Entry) -> None:
    if row_names := table.row_names:
        dataset.identifiers = lambda: iter([pyarrow.record_batch({"cell": row_names()})])
    if table.column_names:
        dataset.metadata = replace(dataset.metadata, column_names=tuple(map(str, table.column_names())))


def _looks_transposed(dataset: Dataset) -> bool:
    return len(dataset.sample_shape) == 1 and dataset.shape[1] >= 20 * len(dataset) > 20


def load_entry(entry: Entry, path: Path) -> np.ndarray:
    require_memory(8 * math.prod(entry.shape), f"{path} {entry.name}".strip())
    return np.atleast_1d(entry.load())


def attach_labels(dataset: Dataset, labels: np.ndarray, name: str) -> None:
    is_flat = labels.ndim and labels.size == max(labels.shape)
    if labels.size == len(dataset) and (is_flat or dataset.metadata.samples == "tokens"):
        dataset.labels = labels.reshape(-1)
    elif len(dataset) in labels.shape[:1] + labels.shape[-1:]:
        dataset.labels = labels if len(labels) == len(dataset) else np.moveaxis(labels, -1, 0)
    else:
        raise UsageError(
            f"The labels {name} have shape {labels.shape}, but {dataset.name} has {len(dataset)} samples. "
            "Name an array with one label a sample."
        )


def _why_samples_last(path: Path, table: Entry, labels: Entry | None, selection: Selection) -> str | None:
    shape, width, earlier = table.shape, selection.width, selection.earlier and selection.earlier.samples
    if len(shape) < 2:
        return None
    first_fits, last_fits = math.prod(shape[1:]) == width, math.prod(shape[:-1]) == width
    if last_fits and not first_fits and _tokens_fit_too(path, table, selection):
        return None
    if earlier in ("first", "tokens") and last_fits and not first_fits:
        raise UsageError(
            f"{path} has shape {shape}, but {width} features are expected. If its samples lie along the last axis, "
            'unlike the earlier ones, give --samples last (samples="last" in open_data).'
        )
    if earlier:
        return "the earlier ones were" if earlier == "last" and (last_fits or width is None) else None
    if first_fits:
        return None
    if last_fits:
        return f"{width} features are expected"
    if labels is not None and shape[0] in labels.shape:
        return None
    if labels is not None and math.prod(labels.shape) == shape[-1]:
        return f"there are {shape[-1]} labels"
    if table.matlab and len(shape) > 2 and shape[0] == shape[1] != shape[2] and shape[2:] != (3,):
        return "it is shaped like a MATLAB stack of square images"
    return None


def _tokens_fit_too(path: Path, table: Entry, selection: Selection) -> bool:
    """(6, 128, 768) may be 768 tokens, or 768 images along the last axis. Those of MATLAB are images."""
    if len(table.shape) < 3 or table.shape[-1] != selection.width or table.matlab:
        return False
    if selection.earlier:
        return selection.earlier.samples != "last"
    if str(table.kind) in ("float16", "bfloat16"):
        return True
    raise UsageError(
        f"{path} has shape {table.shape}, which gives {selection.width} features in two ways. Give --samples tokens "
        "if they lie along its last axis, or --samples last if its samples do (samples= in open_data)."
    )


def listing(entries: list[Entry]) -> str:
    shown = [f"{entry.name} {entry.shape} {entry.kind}" for entry in entries[:MAX_ARRAYS_LISTED]]
    if len(entries) > MAX_ARRAYS_LISTED:
        shown.append(f"and {len(entries) - MAX_ARRAYS_LISTED} more")
    return ", ".join(shown) or "no arrays"


def _named(path: Path, entries: list[Entry], name: str, option: str) -> Entry:
    by_name = {entry.name: entry for entry in entries}
    if entry := by_name.get(name.lstrip("/")) or by_name.get(f"obs/{name}"):  # where AnnData describes its samples
        return entry
    raise UsageError(
        f"{path} has no array named {name!r}. It holds {listing(entries)}. "
        f"Name one with --{option} ({option}= in Python)."
    )


def _table(path: Path, entries: list[Entry], labels: Entry | None, selection: Selection) -> Entry:
    """The one that is asked for, or else that of the earlier data, the format's own, or the only one that fits."""
    if selection.key is not None:
        return _named(path, entries, selection.key, "key")
    earlier = (selection.earlier and selection.earlier.key) or ""
    tables = [entry for entry in entries if entry.numeric and len(entry.shape) > 1 and entry is not labels]
    if any(table.name == earlier for table in tables):
        return _named(path, entries, earlier, "key")
    if any(table.samples for table in tables):  # The other arrays of a single-cell file never stand in for each other.
        default = next((table.name for table in tables if table.is_default), "X")
        return _named(path, entries, earlier if earlier.startswith(("layers/", "raw/", "obsm/")) else default, "key")
    # Beside a real table, a single row or column is a vector of labels or the like.
    tables = [table for table in tables if math.prod(table.shape) > max(table.shape)] or tables
    fitting = [t for t in tables if selection.width in (math.prod(t.shape[1:]), math.prod(t.shape[:-1]))]
    tables = fitting or [t for t in tables if selection.width == t.shape[-1]] or tables
    if not tables:
        raise UsageError(
            f"{path} has no array of numbers with samples and features. It holds {listing(entries)}. "
            "Save the data as a 2-D array."
        )
    if len(tables) > 1:
        raise UsageError(f"{path} holds several arrays: {listing(tables)}. Pick one with --key (key= in Python).")
    return tables[0]
