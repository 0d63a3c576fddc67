"""Temporary files that are locked while their process lives, so that those of a killed one can be told and removed."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from deeppre.errors import InUseError, UsageError

PREFIX = ".deeppre-"
PATTERN = PREFIX + "[0-9a-f]" * 12 + ".[pl][ao][rc][tk]"  # .part and .lock
ATTEMPTS, PAUSE_SECONDS = 10, 0.01  # to outlast another process's look at whether a file is abandoned

_claims: ContextVar[frozenset[Path]] = ContextVar("claims", default=frozenset())


def real_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put what the system refuses in the user's terms."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written ({error.strerror or error}). Choose a writable folder that has room."
        ) from error


@contextmanager
def claimed(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keep other threads and processes from claiming `path`, which need not exist. This thread may claim it again."""
    target = real_path(path)
    name = hashlib.blake2b(os.fsencode(target.name), digest_size=6).hexdigest()
    with ExitStack() as stack:
        if target not in _claims.get():
            with writing(path):
                try:
                    stack.enter_context(held(target.with_name(f"{PREFIX}{name}.lock")))
                except BlockingIOError:
                    raise InUseError(
                        f"{path} is in use by a run that is still going. Wait for it, or give another name."
                    ) from None
            stack.callback(_claims.reset, _claims.set(_claims.get() | {target}))
        yield


@contextmanager
def held(path: Path) -> Iterator[None]:
    """Create and lock a file, and at the end remove it. Raises `BlockingIOError` if another holds it."""
    for _ in range(ATTEMPTS):
        with path.open("ab") as file:
            try:
                is_ours = _lock(file.fileno(), path)
            except OSError:  # this file system has no locks, so nobody can take the file for abandoned either
                is_ours = True
            if is_ours:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return
        time.sleep(PAUSE_SECONDS)
    raise BlockingIOError


def remove_abandoned(folder: Path) -> None:
    for path in folder.glob(PATTERN):
        with suppress(OSError), path.open("r+b") as file:  # it may be gone by now, or be another user's
            if _lock(file.fileno(), path):
                path.unlink()


def _lock(descriptor: int, path: Path) -> bool:
    """False if another holds the file, or has just removed it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (BlockingIOError, FileNotFoundError):
        return False
