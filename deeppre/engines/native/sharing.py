"""From a schedule to each thread's list of tasks, in one of the three ways to share out a large batch.

- "static": a thread runs its own blocks and no others.
- "queue": all blocks of a phase are in one pool, from which every thread claims the next.
- "steal": each thread has a pool of its own, and when that is empty it claims from a few others.
"""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from deeppre.engines.native.memory import address
from deeppre.engines.native.schedule import Block, StageTask, ThreadSchedule
from deeppre.engines.native.table import BARRIER, END, TAKE

SHARINGS = ("static", "queue", "steal")
AUTOMATIC = "steal"
Row = tuple[int, ...]
_BARRIER, _END = ((marker, 0, 0, 0, 0) for marker in (BARRIER, END))


def pools_of(thread: int, threads: int) -> list[int]:
    """Whose pools a thief visits: its own, then those 1, 2, 4, ... further on. So no pool has many visitors."""
    return [thread, *((thread + (1 << n)) % threads for n in range((threads - 1).bit_length()))]


class TaskLists:
    """`starts` holds the address of each thread's list. `encode` gives a task's words."""

    def __init__(self, schedule: ThreadSchedule, sharing: str, encode: Callable[[StageTask], Row]) -> None:
        self._encode = encode
        self._arrays: list[np.ndarray] = []  # all that an address points into
        lists: list[list[Row]] = [[] for _ in schedule.phases[0]]
        for phase in schedule.phases:
            for own, rows in zip(lists, self._phase(phase, sharing if schedule.movable else "static"), strict=True):
                own += [*rows, _BARRIER]
        self.starts = self._lists([rows if schedule.closing_barrier else rows[:-1] for rows in lists])
        del self._encode  # it holds the plan that holds this, and that cycle would keep their memory

    def _phase(self, phase: list[list[Block]], sharing: str) -> list[list[Row]]:
        threads = len(phase)
        if sharing == "static" or not any(len(own) > 1 and any(t.stage.is_matrix for t in own[1]) for own in phase):
            return [[self._encode(task) for block in own for task in block] for own in phase]
        if sharing == "queue":
            return [[self._pool(0, [block for own in phase for block in own])]] * threads
        pools = [self._pool(owner, own) for owner, own in enumerate(phase)]
        return [[pools[owner] for owner in pools_of(n, threads) if phase[owner]] for n in range(threads)]

    def _pool(self, owner: int, blocks: list[Block]) -> Row:
        return TAKE, owner, len(blocks), self._lists([list(map(self._encode, block)) for block in blocks]), 0

    def _lists(self, lists: list[list[Row]]) -> int:
        """The address of an array of these lists' addresses."""
        words = np.array([row for rows in lists for row in (*rows, _END)], np.int64)
        firsts = np.array([0, *accumulate(len(rows) + 1 for rows in lists)])
        self._arrays += [words, address(words) + firsts * words.strides[0]]
        return address(self._arrays[-1])
