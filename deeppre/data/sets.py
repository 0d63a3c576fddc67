"""Opens files and folders as one set of samples, with labels that may lie in files of their own."""

import bisect
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from deeppre.data.checks import require_same_columns
from deeppre.data.dataset import Dataset, SparseDataset
from deeppre.data.formats.choice import attach_labels
from deeppre.data.formats.folder import read_images
from deeppre.data.formats.known import open_file, read_column
from deeppre.data.images import LazyImage, file_images, has_image_suffix
from deeppre.data.listing import folder_files
from deeppre.data.raw import RawDataset, ReopenedDataset
from deeppre.data.selection import Selection
from deeppre.data.spool import MAX_RESIDENT_BYTES, piece_rows, temporary_file, write_values
from deeppre.errors import UsageError

MAX_OPEN_FILES = 100  # A larger set keeps none open.
MAX_NOTES = 20


def is_paths(value: Any) -> bool:
    """Whether this is a path, or a list of them."""
    values = value if isinstance(value, list | tuple) else [value]
    return bool(values) and all(isinstance(each, str | os.PathLike) for each in values)


def open_set(given: Any, selection: Selection) -> Dataset:
    if not is_paths(given):
        raise UsageError(f"Give a path or a list of at least one, not {given!r:.60}.")
    (paths, are_images), label_files = _files(given), _label_files(selection.label)
    if label_files:
        selection = replace(selection, label=None)
    with ExitStack() as files:
        if are_images:
            first, *others = _paths(given)
            name = f"{first} and {len(others)} more" if others else str(first)
            parts = [files.enter_context(read_images(paths, name, selection))]
        else:
            parts = _open_parts([Path(path) for path in paths], selection, files)
        dataset = parts[0].borrowed() if len(parts) == 1 else JoinedDataset(parts)
        if label_files:
            owners: list[Any] = [dataset] if len(label_files) == 1 else parts
            counts = list(map(len, owners)) if len(owners) == len(label_files) else [None] * len(label_files)
            labels = list(map(read_column, label_files, counts))
            if len(labels) == len(parts) > 1:
                for part, own, path in zip(parts, labels, label_files, strict=True):
                    attach_labels(part, own, str(path))
                labels = [np.asarray(part.labels) for part in parts]
            attach_labels(dataset, np.concatenate(labels), ", ".join(map(str, label_files)))
        dataset.on_close = files.pop_all().close
    return dataset


def pictures_at(given: Any, most: int | None = None) -> list[LazyImage]:
    """The images of a path or a list of paths, if all are images or folders of them."""
    paths, are_images = _files(given)
    return list(islice((image for path in paths for image in file_images(path)), most)) if are_images else []


def _files(given: Any) -> tuple[list[str], bool]:
    """With each folder's files in its place, and whether all are to be searched for images."""
    files, are_images = [], True
    for path in _paths(given):
        if os.path.isdir(path):
            own, has_images = folder_files(path)
        else:
            own, has_images = [str(path)], has_image_suffix(path) and os.path.isfile(path)
        files += own
        are_images &= has_images
    return files, are_images


def _paths(given: Any) -> list[Path]:
    return [Path(os.path.expanduser(path)) for path in (given if isinstance(given, list | tuple) else [given])]


def _label_files(label: Any) -> list[Path]:
    """A string is the name of an array or a column, unless there is such a file."""
    if not is_paths(label) or (isinstance(label, str) and not os.path.isfile(os.path.expanduser(label))):
        return []
    return _paths(label)


def _open_parts(paths: list[Path], selection: Selection, files: ExitStack) -> list[Dataset]:
    """All are read alike: the first settles the array and its axis, and all together the columns."""
    copies = cache(lambda: files.enter_context(temporary_file(0, f"a copy of {paths[0]}")))

    def open_part(path: Path, selection: Selection) -> Dataset:
        part = open_file(path, selection)
        if len(paths) <= MAX_OPEN_FILES:
            crowds_memory = parts and part.in_place() and _resident_bytes([*parts, part]) > MAX_RESIDENT_BYTES
            if not crowds_memory:
                return files.enter_context(part)
        with part:
            return _detached(part, copies)

    def reopen(differs: Callable[[Dataset], bool], selection: Selection) -> None:
        for index, part in enumerate(parts):
            if differs(part):
                part.close()
                parts[index] = open_part(paths[index], selection)
                parts[index].notes = part.notes if part.encoding else parts[index].notes

    parts: list[Dataset] = []
    is_new = selection.encoding is None
    for path in paths:
        parts.append(part := open_part(path, selection))
        if part.encoding:
            selection = replace(selection, encoding=part.encoding, adds_categories=is_new)
        elif part.metadata.samples and selection.earlier is None:
            selection = replace(selection, earlier=part.metadata, width=part.shape[1])
    reopen(lambda part: part.encoding not in (None, selection.encoding), selection)
    if selection.earlier is None and any(part.metadata.index_base == 0 for part in parts):
        selection = replace(selection, index_base=0)
        reopen(lambda part: part.metadata.index_base == 1, selection)
    widest = max(part.shape[1] for part in parts)
    selection = replace(selection, width=widest)
    reopen(lambda part: part.metadata.index_base is not None and part.shape[1] < widest, selection)
    return parts


def _resident_bytes(parts: list[Dataset]) -> int:
    return sum(resident[0].nbytes for part in parts if (resident := part.in_place()))


def _detached(part: Dataset, copies: Callable[[], IO[bytes]]) -> Dataset:
    """The same rows, with no file of their own open. What is neither plain nor sparse goes to the file of copies."""
    if isinstance(part, RawDataset) and isinstance(part.file.name, str):
        rows: Dataset = ReopenedDataset(part)
    elif isinstance(part, SparseDataset):
        rows = SparseDataset(part.matrix[0 : len(part)], part.name)
    else:
        rows = RawDataset(copies(), copies().tell(), (len(part), *part.sample_shape), part.dtype, part.name)
        step = piece_rows(part.shape, part.dtype)
        for start in range(0, len(part), step):
            write_values(copies(), part.read_as(part.dtype, start, start + step), f"a copy of {part.name}")
    rows.described_as(part)
    if part.identifiers:
        rows.identifiers = list(part.identifiers()).__iter__
    return rows


class JoinedDataset(Dataset):
    """Several datasets, one after another. Closing it leaves the parts open."""

    def __init__(self, parts: list[Dataset]) -> None:
        first = parts[0]
        for part in parts[1:]:
            _require_alike(first, part)
        self._parts, self._starts = parts, [0, *accumulate(map(len, parts))]
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__((self._starts[-1], *first.sample_shape), dtype, f"{first.name} and {len(parts) - 1} more")
        self.metadata = first.metadata
        self.notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        if len(self.notes) > MAX_NOTES:
            self.notes[MAX_NOTES:] = [f"There are {len(self.notes) - MAX_NOTES} more notes on the other files."]
        if len({part.dtype.kind == "f" for part in parts}) > 1:
            self.notes.append("Some files hold whole numbers and others fractions. They are joined with no rescaling.")
        self.rows_stored_together = max(part.rows_stored_together for part in parts)
        if len(labels := [part.labels for part in parts if part.labels is not None]) == len(parts):
            self.labels = np.concatenate(labels)
        readers = [part.identifiers for part in parts if part.identifiers]
        if len(readers) == len(parts):
            self.identifiers = lambda: (batch for read in readers for batch in read())

    def read_into(self, out: np.ndarray, start: int) -> None:
        while len(out):
            index = bisect.bisect_right(self._starts, start) - 1
            count = min(len(out), self._starts[index + 1] - start)
            self._parts[index].read_into(out[:count], start - self._starts[index])
            out, start = out[count:], start + count


def _require_alike(first: Dataset, other: Dataset) -> None:
    shapes = first.sample_shape, other.sample_shape
    if first.shape[1] != other.shape[1] or (min(map(len, shapes)) > 1 and shapes[0] != shapes[1]):
        raise UsageError(
            f"The samples of {first.name} have shape {shapes[0]}, but those of {other.name} have {shapes[1]}. "
            "Give files with the same features."
        )
    whites = {first.metadata.pixel_max, other.metadata.pixel_max} - {None}
    if first.preparation != other.preparation or len(whites) > 1:
        raise UsageError(
            f"{first.name} and {other.name} were not prepared alike. Cut one file of patches from all the images."
        )
    require_same_columns(other, first.metadata.column_names, first.name)
