"""Opens files and folders as one set of samples, with labels that may lie in files of their own."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.formats import libsvm
from deeppre.data.formats.choice import attach_labels
from deeppre.data.formats.folder import read_pictures
from deeppre.data.formats.known import ARRAY_FORMATS, format_of
from deeppre.data.formats.refusals import DamageReport
from deeppre.data.images import Picture, file_pictures, folder_files, has_image_suffix
from deeppre.data.joined import JoinedDataset
from deeppre.data.selection import Selection
from deeppre.errors import UsageError

Opener = Callable[[Path, Selection], Dataset]


def is_paths(value: Any) -> bool:
    """Whether this is a path, or a list of them."""
    values = value if isinstance(value, list | tuple) else [value]
    return bool(values) and all(isinstance(each, str | os.PathLike) for each in values)


def open_set(given: Any, selection: Selection, open_file: Opener) -> Dataset:
    if not is_paths(given):
        raise UsageError(f"Give a path or a list of at least one, not {given!r:.60}.")
    paths, label_files = _paths(given), _label_files(selection.label)
    if label_files:
        selection = replace(selection, label=None)
    with ExitStack() as files:
        parts = _open_parts(paths, selection, open_file, files)
        dataset = parts[0].borrowed() if len(parts) == 1 else JoinedDataset(parts)
        if label_files:
            labels = [_read_labels(path) for path in label_files]
            if len(labels) == len(parts) > 1:
                for part, own, path in zip(parts, labels, label_files, strict=True):
                    attach_labels(part, own, str(path))
                labels = [np.asarray(part.labels) for part in parts]
            whole = labels[0] if len(labels) == 1 else np.concatenate([np.atleast_1d(own) for own in labels])
            attach_labels(dataset, whole, ", ".join(map(str, label_files)))
        dataset.on_close = files.pop_all().close
    return dataset


def pictures_at(given: Any, most: int | None = None) -> list[Picture]:
    """Those of a path or a list of paths, if all are images or folders."""
    return list(islice((picture for path in _image_files(_paths(given)) for picture in file_pictures(path)), most))


def _image_files(paths: list[Path]) -> list[str]:
    if not all(os.path.isdir(path) or (has_image_suffix(path) and os.path.isfile(path)) for path in paths):
        return []
    return [file for path in paths for file in (folder_files(path) if path.is_dir() else [str(path)])]


def _paths(given: Any) -> list[Path]:
    return [Path(os.path.expanduser(path)) for path in (given if isinstance(given, list | tuple) else [given])]


def _label_files(label: Any) -> list[Path]:
    """A string is the name of an array or a column, unless there is such a file."""
    if not is_paths(label) or (isinstance(label, str) and not os.path.isfile(os.path.expanduser(label))):
        return []
    return _paths(label)


def _open_parts(paths: list[Path], selection: Selection, open_file: Opener, files: ExitStack) -> list[Dataset]:
    if images := _image_files(paths):
        name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
        return [files.enter_context(read_pictures(images, name, selection))]
    parts: list[Dataset] = []
    is_new = selection.encoding is None
    for path in paths:
        parts.append(files.enter_context(open_file(path, selection)))
        if parts[-1].encoding:
            selection = replace(selection, encoding=parts[-1].encoding, adds_categories=is_new)
    # Later files may have shown more categories, or more of libsvm's features, than a part was opened with.
    widest = max(part.shape[1] for part in parts)
    for index, path in enumerate(paths):
        part = parts[index]
        if part.encoding not in (None, selection.encoding):
            part.close()
            parts[index] = files.enter_context(open_file(path, selection))
            parts[index].notes = part.notes
        elif part.shape[1] < widest and format_of(path, [libsvm]):
            parts[index] = files.enter_context(open_file(path, replace(selection, width=widest)))
    return parts


def _read_labels(path: Path) -> np.ndarray:
    """A file of one array, or text with one label a line."""
    with DamageReport(path, "labels"):
        if array_format := format_of(path, ARRAY_FORMATS.values()):
            return array_format.read_labels(path)
        words = np.array([line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()])
    for dtype in np.int64, np.float64:
        try:
            return words.astype(dtype)
        except (ValueError, OverflowError):
            continue
    return words
