"""Write a file so that its path holds either what it held before or all of the new content."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from deeppre.errors import UsageError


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
    with _draft(path):
        pass


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(os.path.expanduser(path)))
    draft = target.parent / f".deeppre-{secrets.token_hex(6)}.part"
    try:
        if target.exists() and not target.is_file():
            raise UsageError(f"{path} is a folder, pipe or device. Give the name of a file to write.")
        draft.touch(exist_ok=False)
        try:
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written ({error.strerror or error}). Choose a writable folder that has room."
        ) from error
