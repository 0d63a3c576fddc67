"""How many CPUs this process may really use, beside any other ranks on its host."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from deeppre.affinity import affinity
from deeppre.cgroups import cpu_quotas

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


def available_cpus() -> int:
    """This process's share of the logical CPUs within its affinity and its CPU quota."""
    share = host_share()
    within_affinity = len(affinity()) // share.ranks_sharing_cpus
    within_quotas = [quota // share.local_ranks for quota in cpu_quotas()]  # one is for all the host's ranks together
    return max(1, min([within_affinity, *within_quotas]))
