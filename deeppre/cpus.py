"""How many CPUs this process may really use, beside any other ranks on its host."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from deeppre.cgroups import groups_of

QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}  # by the control group's version
MAX_PYTHON_THREADS = 16  # for work in NumPy or Pillow; more only queue for the interpreter's lock


class Seat(NamedTuple):
    """Where this process stands among the ranks on its host."""

    number: int = 0
    ranks: int = 1
    rivals: int = 1  # the ranks that may run on any of its CPUs, itself included


_seats = [Seat()]


def seat() -> Seat:
    return _seats[-1]


@contextmanager
def seated(place: Seat) -> Iterator[None]:
    _seats.append(place)
    try:
        yield
    finally:
        _seats.remove(place)


def affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def available_cpus() -> int:
    """This process's share of the logical CPUs within its affinity and its container's CPU quota."""
    allowed = len(affinity())
    usable = _count_cpus(allowed)
    return max(1, usable // (seat().ranks if usable < allowed else seat().rivals))  # a quota is for all of them


@functools.cache
def _count_cpus(affinity: int) -> int:
    """The quota is read from files, so the answer is kept. Importing joblib for it would be an eighth of a command."""
    counts = [affinity]
    for version, folder in groups_of("cpu"):
        with suppress(OSError, ValueError):  # not visible from this container, or the quota is "max"
            quota, period = (int(word) for name in QUOTA_FILES[version] for word in (folder / name).read_text().split())
            counts += [-(-quota // period)] * (quota > 0)
    return min(counts)
