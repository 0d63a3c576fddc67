"""Teams of threads that run native calls. The caller is thread 0; the workers linger briefly, then sleep."""

import ctypes
import os
import threading
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue

import numpy as np

from deeppre.engines.native.codegen.driver import ASLEEP, CLAIMED, LINE_WORDS
from deeppre.engines.native.memory import address
from deeppre.engines.native.routines import Runtime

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
        while runtime.lead(table, team.address):
            team.wake(runtime, threads)
    except BaseException:  # such as Ctrl-C; a call is posted whole or not at all, so no worker is in the middle of one
        team.dismiss()
        raise
    _idle.append(team)


def cores_for(threads: int) -> np.ndarray:
    """A core for each thread, from the caller's affinity. They start at the caller's own, so that fits keep apart."""
    cores = sorted(os.sched_getaffinity(0))
    return np.resize(np.roll(cores, -bisect_left(cores, _libc.sched_getcpu())), threads)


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
