"""Files with no name in TMPDIR, which the system removes however the process ends."""

import os
import shutil
import tempfile
from contextlib import suppress
from typing import IO

import numpy as np
import psutil

from deeppre.data.memory import available_memory, fits_in_memory
from deeppre.errors import UsageError


class NoRoomError(UsageError):
    """A temporary file cannot be made, or cannot grow."""


def temporary_file(n_bytes: int, name: str) -> IO[bytes]:
    """An empty one, if there is room for `n_bytes`."""
    try:
        free = shutil.disk_usage(tempfile.gettempdir()).free
        # A file system in memory may offer more than a container can have, and filling it gets the process killed.
        if not fits_in_memory(n_bytes) and is_in_memory():
            free = min(free, available_memory())
        if n_bytes > free:
            raise no_room(f"it takes {n_bytes / 1e6:,.0f} MB and only {free / 1e6:,.0f} MB are free", name)
        return tempfile.TemporaryFile(buffering=0)
    except OSError as error:
        raise no_room(f"none can be made ({error.strerror})", name) from error


def write_values(file: IO[bytes], values: np.ndarray, name: str) -> None:
    remaining = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except OSError as error:
        raise no_room(f"writing failed ({error.strerror})", name) from error


def is_in_memory() -> bool:
    for mount in psutil.disk_partitions(all=True):
        with suppress(OSError):  # another user's
            if mount.fstype == "tmpfs" and os.stat(mount.mountpoint).st_dev == os.stat(tempfile.gettempdir()).st_dev:
                return True
    return False


def no_room(cause: str, name: str) -> NoRoomError:
    return NoRoomError(
        f"{name} needs a temporary file in {tempfile.tempdir or 'TMPDIR'}, but {cause}. "
        "Free some space, or set TMPDIR to a folder on a larger disk."
    )
