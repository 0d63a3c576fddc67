"""The thread count of NumPy's and SciPy's BLAS, which belongs to the whole process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_lock, _limit, _users = threading.Lock(), ExitStack(), set[object]()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The last fit to leave restores what the first found. If each did so, two that overlap would leave it at one."""
    user = object()
    try:
        with _lock:
            _limit.enter_context(threadpool_limits(1, "blas"))
            _users.add(user)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _limit.close()
