"""Work in NumPy or Pillow, shared among threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from operator import length_hint
from typing import TypeVar

from deeppre.cpus import MAX_PYTHON_THREADS, available_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")


def mapped(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Generator[Result, None, None]:
    """As `map`, but a few items ahead of its reader. Closing it waits for the threads."""
    if min(threads, length_hint(items, threads)) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "deeppre-loader") as pool:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], most: int) -> Generator[Result, None, None]:
    """On at `most` so many threads, and no more than can be kept busy."""
    return mapped(function, items, min(most, MAX_PYTHON_THREADS, available_cpus()))
