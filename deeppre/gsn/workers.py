"""Pyramids divided among threads and MPI ranks, and their votes gathered along a chain or a tree."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np

from deeppre.data.hashing import hash_arrays
from deeppre.errors import UsageError
from deeppre.gsn.phases import LANES
from deeppre.gsn.pyramids import Pyramids
from deeppre.parallel.ranks import Ranks
from deeppre.parts import Part
from deeppre.threads import thread_count

# The paper's tree has three links down from each processor. Its chain is a tree with one.
FAN_OUT = {"chain": 1, "tree": 3}
NEURON_VISITS_PER_THREAD = 2**21  # fewer do not pay for a thread
VOTES_TAG = 7001


def shares(count: int, workers: int) -> list[slice]:
    """Runs of nearly equal length. Some are empty where there are more workers than items."""
    return [Part(worker, workers).of(count) for worker in range(workers)]


def children(worker: int, workers: int, topology: str) -> range:
    """Those that hand their votes to `worker`. Worker 0 is the root."""
    first = FAN_OUT[topology] * worker + 1
    return range(first, min(first + FAN_OUT[topology], workers))


@dataclass(frozen=True)
class Workers:
    n_jobs: int | None
    ranks: Ranks  # all of which make the same calls on the same data
    topology: str
    buffer_bytes: int | None

    def share(self, pyramids: Pyramids) -> slice:
        """This rank's pyramids."""
        return self.ranks.part.of(len(pyramids))

    def threads(self, pyramids: Pyramids, n_rows: int) -> int:
        visits = pyramids.memory[..., 0].size * max(n_rows, LANES)
        worthwhile = len(pyramids) if self.n_jobs else visits // NEURON_VISITS_PER_THREAD
        return max(1, min(thread_count(self.n_jobs), worthwhile))

    def require_alike(self, *arrays: np.ndarray) -> None:
        if self.ranks.size > 1 and not self.ranks.all_have(hash_arrays(arrays)):
            raise UsageError(
                "The ranks were given different data, options or models. They divide the pyramids, not the rows: make "
                "the same call, with all the data, on each."
            )

    def exchange(self, pyramids: Pyramids) -> None:
        """Give every rank the pyramids that the others taught."""
        if self.ranks.size == 1:
            return
        for rank, share in enumerate(shares(len(pyramids), self.ranks.size)):
            self.ranks.comm.Bcast(pyramids.wiring[share], rank)
            self.ranks.comm.Bcast(pyramids.memory[share], rank)

    def gather(self, vote: Callable[[int], np.ndarray], threads: int, pool: Executor) -> np.ndarray:
        """The sum of `vote(thread)` over all the threads of all the ranks. The caller is thread 0."""
        sums: dict[int, Future[np.ndarray]] = {}

        def add_up(thread: int) -> np.ndarray:
            votes = vote(thread)
            for child in children(thread, threads, self.topology):
                votes += sums.pop(child).result()
            return votes

        for thread in range(threads - 1, 0, -1):  # children first
            sums[thread] = pool.submit(add_up, thread)
        return add_up(0) if self.ranks.size == 1 else self._over_ranks(add_up(0))

    def _over_ranks(self, votes: np.ndarray) -> np.ndarray:
        comm, received = self.ranks.comm, np.empty_like(votes)
        for child in children(comm.rank, comm.size, self.topology):
            comm.Recv(received, child, VOTES_TAG)
            votes += received
        if comm.rank:
            comm.Send(votes, (comm.rank - 1) // FAN_OUT[self.topology], VOTES_TAG)
        comm.Bcast(votes)
        return votes
