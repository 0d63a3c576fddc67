"""How many CPUs this process may really use, beside any other ranks on its host."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

MAX_PYTHON_THREADS = 16  # for work in NumPy or Pillow; more only queue for the interpreter's lock


class HostShare(NamedTuple):
    """Where this process stands among the ranks on its host."""

    local_rank: int = 0
    local_ranks: int = 1
    ranks_sharing_cpus: int = 1  # those that may run on any of its CPUs, itself included


_shares = [HostShare()]


def host_share() -> HostShare:
    return _shares[-1]


@contextmanager
def sharing_host(share: HostShare) -> Iterator[None]:
    _shares.append(share)
    try:
        yield
    finally:
        _shares.remove(share)


def affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def available_cpus() -> int:
    """This process's share of the logical CPUs within its affinity and its container's CPU quota."""
    import joblib  # not for `--help`

    usable, share = joblib.cpu_count(), host_share()
    is_quota = usable < len(affinity())  # a quota is for all the host's ranks together
    return max(1, usable // (share.local_ranks if is_quota else share.ranks_sharing_cpus))
