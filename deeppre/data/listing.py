"""The files that a folder stands for: its images, its shards, or the matrix of a 10x Genomics run."""

import os
import re
from collections import deque
from operator import attrgetter
from pathlib import Path

from deeppre.data.images import file_images, has_image_suffix
from deeppre.errors import UsageError

# Those of formats that cannot be read are listed too, so that opening one says how to convert it.
SHARD_SUFFIX = re.compile(
    r"\.(np[yz]|h5|hdf5?|h5ad|loom|mat|safetensors|mtx|svm|libsvm|parquet|[ct]sv|pth?|pkl|arrow|feather)(\.gz)?$", re.I
)
BESIDE_10X_MATRIX = re.compile(r"(barcodes|features|genes)\.tsv(\.gz)?$")
ZARR_MARKS = (".zarray", ".zgroup", "zarr.json")


def folder_files(folder: Path) -> tuple[list[str], bool]:
    """The files, and whether they are to be searched for images. Shards come in natural order, 2 before 10."""
    if any(os.path.exists(folder / mark) for mark in ZARR_MARKS):
        raise UsageError(f"{folder} is a Zarr store, which cannot be read. Save it with numpy.save or write_h5ad.")
    paths = visible_files(folder)
    shards = [path for path in paths if SHARD_SUFFIX.search(path)]
    has_images = any(file_images(path) for path in paths if not SHARD_SUFFIX.search(path))
    if has_images and len(shards) <= len(paths) / 2:
        return paths, True
    shards = [path for path in shards if not BESIDE_10X_MATRIX.search(path)]
    kinds = {SHARD_SUFFIX.findall(path)[0][0].lower() for path in shards} | ({"images"} if has_images else set())
    if len(kinds) != 1:
        found = f"files of several kinds ({', '.join(sorted(kinds))})" if kinds else "no images, arrays or tables"
        raise UsageError(f"{folder} is a folder with {found}. Give the files by name, as in {folder}/*.npy.")
    return sorted(shards, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(30), path)), False


def visible_files(root: Path) -> list[str]:
    """By path. Links are followed last, so a folder with two names is listed once, and under its own.

    A link to nothing is refused if it may have been a folder or data.
    """
    found: list[str] = []
    waiting, seen = deque([str(root)]), set(root.resolve().parents)
    while waiting:
        folder = waiting.pop()
        if (real := Path(folder).resolve()) in seen:
            continue
        seen.add(real)
        for entry in _entries(folder):
            if entry.is_file(follow_symlinks=False) or os.path.isfile(entry):  # The first needs no system call.
                found.append(entry.path)
            elif os.path.isdir(entry) and not entry.is_symlink():
                waiting.append(entry.path)
            elif os.path.isdir(entry):
                if not real.is_relative_to(Path(entry).resolve()):  # which would be a cycle
                    waiting.appendleft(entry.path)
            elif not os.path.exists(entry) and _may_be_data(entry.name):
                raise UsageError(
                    f"{entry.path} is a link to {os.readlink(entry)}, which cannot be reached. Mend or remove the link."
                )
    return sorted(found, key=lambda path: path.replace(os.sep, "\0"))


def _may_be_data(name: str) -> bool:
    return "." not in name or has_image_suffix(name) or bool(SHARD_SUFFIX.search(name))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Without hidden ones, and the folder that only a disk's owner may read."""
    try:
        os.stat(os.path.join(folder, os.curdir))  # Listing a folder and entering it are two permissions.
        entries = sorted(os.scandir(folder), key=attrgetter("name"))
    except OSError as error:
        raise UsageError(
            f"The folder {folder} cannot be read ({error.strerror}). Check its permissions, or give the folders "
            "beside it by name."
        ) from error
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name != "lost+found"]
