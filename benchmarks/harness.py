"""What the benchmarks share: their data, and contenders that take turns, each in a process of its own.

Libraries bring their own thread pools and BLAS, which disturb each other in one process. Taking turns spreads the
machine's noise over everyone, so ratios are taken within a round.
"""

import math
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from deeppre.data import photo_patches

# Where these are set, NumPy's OpenBLAS may be held to an older and slower kernel than the CPU can run.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
PAUSE = 0.3  # seconds for the last contender's spinning threads to fall asleep

_run = None  # in a contender's process, what it does on its turn


def patches(n_rows, width, seed=0):
    """float32 photo patches in [0.1, 0.9]; a width that is not a square drops the last pixels."""
    pixels = np.asarray(photo_patches(max(2, math.ceil(math.sqrt(width))), n_rows, seed))
    return pixels[:, :width] / np.float32(255)


def seconds(action, repeats=1):
    """Per call."""
    began = time.perf_counter()
    for _ in range(repeats):
        action()
    return (time.perf_counter() - began) / repeats


def median_ratio(numerators, denominators):
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def print_table(headings, rows):
    table = Table(*headings, box=None)
    for row in rows:
        table.add_row(*(escape(str(cell)) for cell in row))
    Console(width=200, emoji=False).print(table)


def set_environment(variables):
    """For this process's later imports, and for the contenders that it starts."""
    for name in HANDICAPS:
        os.environ.pop(name, None)
    os.environ.update(variables)


class Contenders:
    """Each builder is called once, in a new process. It returns a function that times one turn: (seconds, note)."""

    def __init__(self, builders):
        self.builders = builders
        self.processes = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in builders}

    def __enter__(self):
        for name, process in self.processes.items():
            process.submit(_build, self.builders[name]).result()
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.shutdown()

    def take_turns(self, rounds, *arguments):
        """Each contender's seconds in each round, and its last note."""
        times, notes = {name: [] for name in self.processes}, {}
        for _ in range(rounds):
            for name, process in self.processes.items():
                time.sleep(PAUSE)
                took, notes[name] = process.submit(_take_turn, *arguments).result()
                times[name].append(took)
        return times, notes


def race(builders, rounds):
    """Each contender's seconds in each round, and its last note."""
    with Contenders(builders) as contenders:
        return contenders.take_turns(rounds)


def timed(action, judge):
    """A contender that does `action`, once beforehand so that it is compiled. Its note is `judge` of the result."""
    action()

    def turn():
        began = time.perf_counter()
        result = action()
        return time.perf_counter() - began, judge(result)

    return turn


def _build(builder):
    global _run
    _run = builder()


def _take_turn(*arguments):
    return _run(*arguments)
