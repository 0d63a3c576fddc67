"""Picks the array of samples, its sample axis and its labels from what a file holds."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import ArrayDataset, Dataset, SparseDataset
from deeppre.data.formats.refusals import DamageReport, is_a_model, require_memory, require_possible_width
from deeppre.data.selection import Selection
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


def loaded_dataset(values: Any, name: str, samples_last: bool) -> Dataset:
    """Of a dense or sparse array that came from a file."""
    if isinstance(values, np.ndarray):
        return ArrayDataset(np.moveaxis(values, -1, 0) if samples_last and values.ndim else values, name)
    if hasattr(values, "check_format"):  # SciPy follows indices unchecked.
        values.check_format(full_check=True)
    return SparseDataset(values.T if samples_last else values, name)


@dataclass(frozen=True)
class ArrayFormat:
    """A format for `open_data`, from a module's two functions. What `entries` opens, it leaves to the ExitStack."""

    title: str
    recognises: Callable[[Path, BufferedReader], bool]
    entries: Callable[[Path, ExitStack], list[Entry]]

    def read(self, path: Path, selection: Selection) -> Dataset:
        selection.refuse(path, f"in {self.title} format, which has no named columns", "drop", "keep", "header")
        with ExitStack() as files, DamageReport(path, self.title):
            dataset = _choose(path, self.entries(path, files), selection, files)
            dataset.on_close = files.pop_all().close
        return dataset

    def read_labels(self, path: Path) -> np.ndarray:
        """The one array of a file of labels."""
        with ExitStack() as files, DamageReport(path, self.title):
            entries = self.entries(path, files)
            if len(entries) != 1:
                raise UsageError(f"{path} holds {_listing(entries)}. Give a file with one array, of labels.")
            return _loaded(entries[0], path)


def _choose(path: Path, entries: list[Entry], selection: Selection, files: ExitStack) -> Dataset:
    names = {entry.name for entry in entries}
    if names >= EXPORTED_ARRAYS and selection.key is None:
        raise is_a_model(path)
    if names == {""}:
        if selection.label is not None:
            raise UsageError(
                f"{path} holds one unnamed array, and there is no file {selection.label}. Give a file of labels."
            )
        selection.refuse(path, "a file of one unnamed array", "key")
        table, labels = entries[0], None
    else:
        labels = None if selection.label is None else _named(path, entries, str(selection.label), "label")
        if selection.key is None:
            table = _only_table(path, entries, labels, selection.width)
        else:
            table = _named(path, entries, selection.key, "key")
    if len(table.shape) == 1 and table.numeric:
        raise UsageError(
            f"{path} holds one list of {table.shape[0]} numbers, but a 2-D array of samples by features is needed. "
            "If they are labels, give the file of samples as the data and this one with --label."
        )
    reason = _why_samples_last(table, labels, selection.width) if selection.samples is None else None
    dataset = files.enter_context(table.open(selection.samples == "last" or reason is not None)).borrowed()
    require_possible_width(dataset)
    if reason:
        dataset.notes.append(f"The samples of {dataset.name} are taken along its last axis, because {reason}.")
    elif selection.samples is selection.width is labels is None and _looks_transposed(dataset):
        dataset.notes.append("That is far more features than samples. If the samples are columns, give --samples last.")
    if labels is not None:
        attach_labels(dataset, _loaded(labels, path), labels.name)
    return dataset


def _looks_transposed(dataset: Dataset) -> bool:
    return len(dataset.sample_shape) == 1 and dataset.shape[1] >= 20 * len(dataset) > 20


def _loaded(entry: Entry, path: Path) -> np.ndarray:
    require_memory(8 * math.prod(entry.shape), f"{path} {entry.name}".strip())
    return entry.load()


def attach_labels(dataset: Dataset, labels: np.ndarray, name: str) -> None:
    if labels.ndim and labels.size == max(labels.shape) == len(dataset):
        dataset.labels = labels.reshape(-1)
    elif len(dataset) in labels.shape[:1] + labels.shape[-1:]:
        dataset.labels = labels if len(labels) == len(dataset) else np.moveaxis(labels, -1, 0)
    else:
        raise UsageError(
            f"The labels {name} have shape {labels.shape}, but {dataset.name} has {len(dataset)} samples. "
            "Name an array with one label a sample."
        )


def _why_samples_last(table: Entry, labels: Entry | None, width: int | None) -> str | None:
    shape = table.shape
    if len(shape) < 2 or math.prod(shape[1:]) == width:
        return None
    if math.prod(shape[:-1]) == width:
        return f"{width} features are expected"
    if labels is not None and shape[0] in labels.shape:
        return None
    if labels is not None and math.prod(labels.shape) == shape[-1]:
        return f"there are {shape[-1]} labels"
    if table.matlab and len(shape) > 2 and shape[0] == shape[1] != shape[2] and shape[2:] != (3,):
        return "it is shaped like a MATLAB stack of square images"
    return None


def _listing(entries: list[Entry]) -> str:
    shown = [f"{entry.name} {entry.shape} {entry.kind}" for entry in entries[:MAX_ARRAYS_LISTED]]
    if len(entries) > MAX_ARRAYS_LISTED:
        shown.append(f"and {len(entries) - MAX_ARRAYS_LISTED} more")
    return ", ".join(shown) or "no arrays"


def _named(path: Path, entries: list[Entry], name: str, option: str) -> Entry:
    for entry in entries:
        if entry.name == name.lstrip("/"):
            return entry
    raise UsageError(
        f"{path} has no array named {name!r}. It holds {_listing(entries)}. "
        f"Name one with --{option} ({option}= in Python)."
    )


def _only_table(path: Path, entries: list[Entry], labels: Entry | None, width: int | None) -> Entry:
    tables = [entry for entry in entries if entry.numeric and len(entry.shape) > 1 and entry is not labels]
    # Beside a real table, a single row or column is a vector of labels or the like.
    tables = [table for table in tables if math.prod(table.shape) > max(table.shape)] or tables
    tables = [t for t in tables if width in (math.prod(t.shape[1:]), math.prod(t.shape[:-1]))] or tables
    if not tables:
        raise UsageError(
            f"{path} has no array of numbers with samples and features. It holds {_listing(entries)}. "
            "Save the data as a 2-D array."
        )
    if len(tables) > 1:
        raise UsageError(f"{path} holds several arrays: {_listing(tables)}. Pick one with --key (key= in Python).")
    return tables[0]
