"""Work in NumPy, zlib or Pillow, shared among threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def mapped(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
    """As `map`. No thread is started where there is work for only one, and an error cancels what has not begun."""
    if min(threads, len(items)) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "deeppre-loader") as pool:
        yield from pool.map(function, items)
