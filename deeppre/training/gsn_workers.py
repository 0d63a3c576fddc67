"""Pyramids divided among threads and MPI ranks, and their votes gathered along a chain or a tree."""

import itertools
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

# The paper's tree has three links down from each processor. Its chain is a tree with one.
FAN_OUT = {"chain": 1, "tree": 3}
VOTES_TAG = 0x65


def shares(count: int, workers: int) -> list[slice]:
    """Runs of nearly equal length. Some are empty where there are more workers than items."""
    return [slice(*ends) for ends in itertools.pairwise(n * count // workers for n in range(workers + 1))]


def children(worker: int, workers: int, topology: str) -> range:
    """Those that hand their votes to `worker`. Worker 0 is the root."""
    first = FAN_OUT[topology] * worker + 1
    return range(first, min(first + FAN_OUT[topology], workers))


def gather_threads(vote: Callable[[int], np.ndarray], threads: int, topology: str, pool: Executor) -> np.ndarray:
    """The sum of `vote(thread)` over all threads. The caller is the root."""
    sums: dict[int, Future[np.ndarray]] = {}

    def add_up(thread: int) -> np.ndarray:
        votes = vote(thread)
        for child in children(thread, threads, topology):
            votes += sums.pop(child).result()
        return votes

    for thread in range(threads - 1, 0, -1):  # children first
        sums[thread] = pool.submit(add_up, thread)
    return add_up(0)


def gather_ranks(votes: np.ndarray, comm: Any, topology: str) -> None:
    """Turn every rank's `votes` into the sum over all ranks."""
    received = np.empty_like(votes)
    for child in children(comm.rank, comm.size, topology):
        comm.Recv(received, child, VOTES_TAG)
        votes += received
    if comm.rank:
        comm.Send(votes, (comm.rank - 1) // FAN_OUT[topology], VOTES_TAG)
    comm.Bcast(votes)
