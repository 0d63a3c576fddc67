"""How much memory this process can still take."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from deeppre.errors import UsageError

MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which is empty in version 2: a group's limit, its use, and the prefix of its counters.
CGROUP_NAMES = {
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "": ("memory.max", "memory.current", ""),
}


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes <= available_memory()


def require_memory(n_bytes: int, name: str) -> None:
    if not fits_in_memory(n_bytes):
        raise UsageError(
            f"{name} claims {n_bytes / 1e6:,.0f} MB of memory, but {available_memory() / 1e6:,.0f} MB are free. "
            "If it is not damaged, save it in parts or with fewer features."
        )


def available_memory() -> int:
    """Bytes that the machine has free or can free, within the limits of a container or batch job."""
    return max(0, min([psutil.virtual_memory().available, *_cgroup_headrooms()]))


def _cgroup_headrooms() -> Iterator[int]:
    """Of this process's control group, and of each above it. Cached pages of files count as free."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_NAMES:
            continue
        (limit, used, prefix), own = CGROUP_NAMES[controller], Path(path.lstrip("/"))
        for folder in (CGROUP_ROOT / controller / group for group in (own, *own.parents)):
            try:
                headroom = int((folder / limit).read_text()) - int((folder / used).read_text())
                counters = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # Not visible from this container, or the limit is "max".
                continue
            yield headroom + sum(int(counters.get(prefix + name, 0)) for name in ("inactive_file", "active_file"))
