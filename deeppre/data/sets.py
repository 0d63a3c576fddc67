"""Opens files and folders as one set of samples, with labels that may lie in files of their own."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from deeppre.data.dataset import Dataset, SparseDataset
from deeppre.data.formats.choice import attach_labels
from deeppre.data.formats.folder import read_images
from deeppre.data.formats.known import open_file, read_labels
from deeppre.data.images import LazyImage, file_images, has_image_suffix
from deeppre.data.joined import JoinedDataset
from deeppre.data.listing import folder_files
from deeppre.data.raw import RawDataset, ReopenedDataset
from deeppre.data.selection import Selection
from deeppre.data.spool import MAX_RESIDENT_BYTES
from deeppre.data.temporary import temporary_file
from deeppre.data.unpacking import append_copy
from deeppre.errors import UsageError

MAX_OPEN_FILES = 100  # A larger set keeps none open.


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
            labels = [read_labels(path) for path in label_files]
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
        rows = append_copy(copies(), part)
    rows.described_as(part)
    if part.identifiers:
        rows.identifiers = list(part.identifiers()).__iter__
    return rows
