"""How much memory this process can still take."""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By a control group's controller ("" in version 2): its limit, its use, and the part of that use which can be dropped.
CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_memory() -> int:
    """Bytes that the machine has free or can free, within the limits of a container or batch job."""
    import psutil

    return max(0, min([psutil.virtual_memory().available, *_cgroup_headrooms()]))


def _cgroup_headrooms() -> Iterator[int]:
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_NAMES:
            continue
        limit, used, droppable = CGROUP_NAMES[controller]
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = CGROUP_ROOT / controller / group
            try:
                headroom = int((folder / limit).read_text()) - int((folder / used).read_text())
                counters = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # Not visible from this container, or the limit is "max".
                continue
            yield headroom + int(counters.get(droppable, 0))
