"""How many threads a job may use, and the host's own passes over large arrays."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from operator import length_hint
from typing import TypeVar

from deeppre.affinity import undo_openmp_binding
from deeppre.cpus import MAX_PYTHON_THREADS, available_cpus

BLOCK_VALUES = 2**17  # a block stays in the cache from one NumPy call to the next
BLOCKS_PER_THREAD = 8  # fewer do not pay for starting a thread

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stopwatch:
    """Adds up the seconds that are spent inside it, by one thread at a time."""

    seconds = _began = 0.0

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self.seconds += time.perf_counter() - self._began


parallel_time = Stopwatch()  # in which a job waited for work on several threads. The rest of its time is serial


def thread_count(n_jobs: int | None) -> int:
    """Negative numbers count back from all the CPUs, as in scikit-learn."""
    undo_openmp_binding()  # or the threads would all inherit one core
    if n_jobs is None:
        return available_cpus()
    return int(n_jobs) if n_jobs > 0 else max(1, available_cpus() + 1 + int(n_jobs))


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, releases_gil: bool = False
) -> Generator[Result, None, None]:
    """As `map`, but a few items ahead of its reader. Closing it waits for the threads.

    Only a function that `releases_gil` for nearly all of its time can keep many threads busy.
    """
    threads = min(threads, threads if releases_gil else MAX_PYTHON_THREADS, length_hint(items, threads))
    if threads <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "deeppre-worker") as pool:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * threads:
                yield result_of(started.popleft())
        while started:
            yield result_of(started.popleft())


def result_of(future: Future[Result]) -> Result:
    with parallel_time:
        return future.result()


def map_blocks(function: Callable[[slice], Result], shape: tuple[int, ...], threads: int) -> list[Result]:
    """Call `function` on each block of a matrix's rows. The blocks depend on the shape alone."""
    height = max(1, BLOCK_VALUES // shape[1])
    blocks = [slice(start, start + height) for start in range(0, shape[0], height)]
    return list(map_ahead(function, blocks, min(threads, len(blocks) // BLOCKS_PER_THREAD)))
