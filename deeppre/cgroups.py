"""Linux's control groups, in which a container or a batch job is given its limits."""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
ROOT = Path("/sys/fs/cgroup")


def groups_of(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and folder of this process's group, and of each above it. A container may not see them all."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            version, mount = (1, ROOT / controller) if controllers else (2, ROOT)
            own = Path(path.lstrip("/"))
            yield from ((version, mount / group) for group in (own, *own.parents))
