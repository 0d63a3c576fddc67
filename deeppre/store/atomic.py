"""Write a file so that its path holds either what it held before or all of the new content."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from deeppre.errors import UsageError
from deeppre.store.locks import PREFIX, held, real_path, remove_abandoned, writing


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file beside `path`, which takes its place if the block ends well. A link is followed, not replaced."""
    with _draft(path) as (draft, target):
        with draft.open("r+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Find out now what would stop `replacing` later."""
    with _draft(path) as (draft, _):
        draft.write_bytes(bytes(4096))  # a full disk still has room for an empty file


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    target = real_path(path)
    draft = target.parent / f"{PREFIX}{os.urandom(6).hex()}.part"
    with writing(path):
        if target.exists() and not target.is_file():
            raise UsageError(f"{path} is a folder, pipe or device. Give the name of a file to write.")
        remove_abandoned(target.parent)
        with held(draft):
            yield draft, target
