"""Hidden files in which outputs are written. A draft's name says whose it is, so that a killed process's can go."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

PATTERN = ".deeppre-*.part"
TAG = re.compile(r"(?P<host>[0-9a-f]{12})-(?P<process>\d{1,9})-[0-9a-f]{12}")
ABANDONED_SECONDS = 7 * 24 * 3600  # Another host's process cannot be seen, and may be a suspended job.


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A path that no other process uses. Whatever is there at the end of the block is removed."""
    _remove_abandoned(folder)
    draft = folder / PATTERN.replace("*", new_tag())
    try:
        yield draft
    finally:
        _remove(draft)


def new_tag() -> str:
    """A name that is never given twice, and that says which process asked for it."""
    return f"{_host()}-{os.getpid()}-{os.urandom(6).hex()}"


def has_ended(tag: str) -> bool:
    """Whether the tag's process is known to be gone. Nothing is known of another host's."""
    found = TAG.fullmatch(tag)
    return found is not None and found["host"] == _host() and not psutil.pid_exists(int(found["process"]))


def is_ours(tag: str) -> bool:
    return tag.startswith(f"{_host()}-{os.getpid()}-")


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(PATTERN):
        if not (tag := TAG.search(path.name)):
            continue
        with suppress(OSError):  # it may be gone by now
            if has_ended(tag[0]) or time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                _remove(path)


def _remove(draft: Path) -> None:
    with suppress(OSError):  # it has been published, or is another user's
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def _host() -> str:
    """Equal only for processes that can see each other: containers may share a host's name, and hosts a container's."""
    facts = [os.uname().nodename]
    with suppress(OSError):  # only Linux has these
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.blake2b(repr(facts).encode(), digest_size=6).hexdigest()
