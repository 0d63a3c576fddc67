"""Work in NumPy, zlib or Pillow, shared among threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from deeppre.cpus import MAX_PYTHON_THREADS, available_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")


def mapped(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
    """As `map`. No thread is started where there is work for only one, and an error cancels what has not begun."""
    if min(threads, len(items)) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "deeppre-loader") as pool:
        yield from pool.map(function, items)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], most_threads: int
) -> Generator[Result, None, None]:
    """Like `mapped`, but only a few items ahead of its reader, for large results. Closing it waits for the threads."""
    threads = min(most_threads, MAX_PYTHON_THREADS, available_cpus()) if most_threads > 1 else 1
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "deeppre-readers") as pool:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
