"""The files in a folder and below it."""

import os
from collections import deque
from operator import attrgetter
from pathlib import Path

from deeppre.errors import UsageError


def visible_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """By path. Links are followed last, so a folder with two names is listed once, and under its own.

    A link to nothing is refused if it may have been a folder or has one of `suffixes`. The paths are strings, because
    making a Path takes a tenth as long as decoding a small image.
    """
    found: list[str] = []
    waiting, seen = deque([str(root)]), set(root.resolve().parents)
    while waiting:
        folder = waiting.pop()
        if (real := Path(folder).resolve()) in seen:
            continue
        seen.add(real)
        for entry in _entries(folder):
            if not entry.is_symlink():
                if entry.is_file():
                    found.append(entry.path)
                elif entry.is_dir():
                    waiting.append(entry.path)
            elif os.path.isfile(entry):
                found.append(entry.path)
            elif os.path.isdir(entry):
                if not real.is_relative_to(Path(entry).resolve()):  # which would be a cycle
                    waiting.appendleft(entry.path)
            elif not os.path.exists(entry) and Path(entry).suffix.lower() in ("", *suffixes):
                raise UsageError(
                    f"{entry.path} is a link to {os.readlink(entry)}, which cannot be reached. Mend or remove the link."
                )
    return sorted(found, key=lambda path: path.replace(os.sep, "\0"))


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
