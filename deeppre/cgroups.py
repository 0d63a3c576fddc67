"""The limits that Linux's control groups put on a container, a batch job or a user's session."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

MEMBERSHIP, ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the version of control groups.
QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
MEMORY_FILES = {1: ("memory.limit_in_bytes", "memory.usage_in_bytes"), 2: ("memory.max", "memory.current")}
RECLAIMABLE = {1: ("total_inactive_file", "total_active_file"), 2: ("inactive_file", "active_file", "slab_reclaimable")}


@cache
def cpu_quotas() -> tuple[int, ...]:
    """How many CPUs' time each limit allows. joblib reads only a container's, and misses those that systemd sets."""
    limits = (_numbers(folder, QUOTA_FILES[version]) for version, folder in _groups("cpu"))
    return tuple(math.ceil(quota / period) for quota, period in filter(None, limits) if quota > 0)


def memory_headrooms() -> Iterator[int]:
    """The bytes that are left under each limit. Caches that the kernel can drop count as free."""
    for version, folder in _groups("memory"):
        if numbers := _numbers(folder, MEMORY_FILES[version]):
            limit, used = numbers
            counters = dict(line.split() for line in _text(folder / "memory.stat").splitlines())
            yield limit - used + sum(int(counters.get(name, 0)) for name in RECLAIMABLE[version])


def _groups(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and folder of this process's group, and of each above it, whose limits hold for it too."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield 2, ROOT / group
            elif controller in controllers.split(","):
                yield 1, ROOT / controller / group


def _numbers(folder: Path, names: tuple[str, ...]) -> list[int]:
    """Nothing where the limit is "max"."""
    words = [word for name in names for word in _text(folder / name).split()]
    return [] if "max" in words else [int(word) for word in words]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # on another system, or a group that this container cannot see
        return ""
