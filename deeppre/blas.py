"""The thread count of NumPy's and SciPy's BLAS, which belongs to the whole process."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock, _limit, _users = threading.Lock(), ExitStack(), set[object]()


@cache
def _libraries(has_scipy: bool) -> Any:
    """Finding them takes milliseconds, so it is done again only once SciPy has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The last fit to leave restores what the first found. If each did so, two that overlap would leave it at one."""
    user = object()
    try:
        with _lock:
            _limit.enter_context(_libraries("scipy.linalg" in sys.modules).limit(limits=1))
            _users.add(user)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _limit.close()
