"""How much memory this process can still take."""

from collections.abc import Iterator

from deeppre.cgroups import groups_of

# By a control group's version: its limit, its use, and the part of that use which can be dropped.
CGROUP_NAMES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    2: ("memory.max", "memory.current", "inactive_file"),
}
SURELY_FITS = 2**26  # bytes for which the system is not even asked


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes <= SURELY_FITS or n_bytes <= available_memory()


def available_memory() -> int:
    """Bytes that the machine has free or can free, within the limits of a container or batch job."""
    import psutil

    return max(0, min([psutil.virtual_memory().available, *_cgroup_headrooms()]))


def _cgroup_headrooms() -> Iterator[int]:
    for version, folder in groups_of("memory"):
        limit, used, droppable = CGROUP_NAMES[version]
        try:
            headroom = int((folder / limit).read_text()) - int((folder / used).read_text())
            counters = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
        except (OSError, ValueError):  # Not visible from this container, or the limit is "max".
            continue
        yield headroom + int(counters.get(droppable, 0))
