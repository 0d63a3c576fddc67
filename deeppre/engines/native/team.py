"""Teams of threads that run native calls. The caller is thread 0; the workers linger briefly, then sleep."""

import ctypes
import os
import threading
from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any

import numpy as np

from deeppre.engines.native.codegen.driver import ASLEEP, CLAIMED, LINE_WORDS
from deeppre.engines.native.memory import address
from deeppre.engines.native.routines import Runtime, affinity_functions
from deeppre.threads import parallel_time

MOST_THREADS = 1024
SIGNAL_POLL_SECONDS = 0.05  # seconds between looks for a signal that another thread received
_libc = ctypes.CDLL(None)


class _Team:
    def __init__(self) -> None:
        self.mailboxes = np.zeros((MOST_THREADS, LINE_WORDS), np.int64)
        self.address = address(self.mailboxes)
        self.wakeups: dict[int, SimpleQueue[Runtime | None]] = {}

    def wake(self, runtime: Runtime, threads: int) -> None:
        for number in range(1, threads):
            if number not in self.wakeups:
                self.wakeups[number] = SimpleQueue()
                threading.Thread(target=self._serve, args=(number,), name=f"deeppre-{number}", daemon=True).start()
            if self.mailboxes[number, 0] == ASLEEP:
                self.mailboxes[number, 0] = CLAIMED
                self.wakeups[number].put(runtime)

    def dismiss(self) -> None:
        self.mailboxes[:, 0] = ASLEEP
        for wakeup in self.wakeups.values():
            wakeup.put(None)

    def _serve(self, number: int) -> None:
        while runtime := self.wakeups[number].get():
            runtime.serve(address(self.mailboxes[number]), number, runtime.sched_yield)


_idle: list[_Team] = []  # there are as many teams as there have been calls at once
os.register_at_fork(after_in_child=_idle.clear)  # a child inherits no threads


def run_on_team(runtime: Runtime, table: int, threads: int) -> None:
    if threads == 1:
        runtime.lead(table, 0)
        return
    try:
        team = _idle.pop()
    except IndexError:
        team = _Team()
    try:
        while True:
            with parallel_time:
                if not runtime.lead(table, team.address):
                    break
            team.wake(runtime, threads)
    except BaseException:  # such as Ctrl-C; a call is posted whole or not at all, so no worker is in the middle of one
        team.dismiss()
        raise
    _idle.append(team)


def cores_for(threads: int) -> np.ndarray:
    """A core for each thread, from the caller's affinity. They start at the caller's own, so that fits keep apart."""
    cores = sorted(os.sched_getaffinity(0))
    return np.resize(np.roll(cores, -bisect_left(cores, _libc.sched_getcpu())), threads)


class KeyedCall:
    """A call whose table is indexed by keys. Its subclass fills `words`, and makes the task lists and the flags."""

    def __init__(
        self, runtime: Runtime, threads: int, pinned: bool, keys: Mapping[Hashable, int], words: np.ndarray
    ) -> None:
        self.runtime, self.threads, self.keys, self.words = runtime, threads, keys, words
        self.address = address(words)
        self._set({"threads": threads, "yield": runtime.sched_yield, "clock": runtime.clock})
        self.cores = np.zeros(threads, np.int64) if pinned else None
        if self.cores is not None:
            self._set({"cores": address(self.cores), **affinity_functions()})

    def _set(self, values: Mapping[Any, int]) -> None:
        for key, value in values.items():
            self.words[self.keys[key]] = value

    def _run_steps(self, steps: int, first_row: int, scalars: int, keys: np.ndarray, deadline: int) -> int:
        """Gives the number that ran before the deadline. `scalars` is an address."""
        self._set({"steps": steps, "first_row": first_row, "scalars": scalars, "keys": address(keys)})
        self._set({"deadline": deadline})
        if self.cores is not None:
            self.cores[:] = cores_for(self.threads)
        run_on_team(self.runtime, self.address, self.threads)
        return int(self.words[self.keys["steps"]])


def run_stoppably(call: Callable[[], None], stop: Callable[[], None]) -> None:
    """Make a long native call from another thread, because signal handlers run only while this one is in Python.

    If a handler raises, `stop` must make the call return soon; the exception goes on once it has.
    """
    with ThreadPoolExecutor(1, "deeppre-lead") as pool:
        try:
            outcome = pool.submit(call)
            while not outcome.done():
                wait([outcome], SIGNAL_POLL_SECONDS)
        except BaseException:
            stop()
            raise
    outcome.result()
