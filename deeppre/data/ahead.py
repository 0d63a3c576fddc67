"""`map` on several threads, a few items ahead of its reader."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from deeppre.cpus import MAX_PYTHON_THREADS, available_cpus

Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Any], Result], items: Iterable[Any], most_threads: int
) -> Generator[Result, None, None]:
    """In order. Closing it waits for the threads; with one, none is started."""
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
