"""What training and inference share in their use of an engine."""

import os
import threading
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from deeppre.data import Scaling
from deeppre.engines.base import Session
from deeppre.threads import map_blocks

# About what a thread does in 0.15 s. A slice is that long, so that Ctrl-C and the progress bar answer.
SLICE_OPERATIONS = {"int8": 9e10, "bfloat16": 4e10, "float32": 2e10, "float64": 1e10}
# Kernels scale in float32, so each doubling of the offset costs the scaled values a bit.
LARGEST_KERNEL_OFFSET = 64


class SessionCache:
    """Live sessions, closed when it is dropped. A copy, a pickle and a forked child all find it empty."""

    owner: object  # the variables that a training session holds, between calls of `partial_fit`
    data_range = b""  # of the data that its 8-bit scales were made for
    _process: int

    def __init__(self) -> None:
        self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __enter__(self) -> "SessionCache":
        """Take it for this thread."""
        if self._process != os.getpid():
            self._start()
        self._lock.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def clear(self) -> None:
        _close(self.sessions, self._process)
        self.owner = None

    def _start(self) -> None:
        self.sessions: dict[Hashable, Session] = {}
        self.owner = None
        self._process = os.getpid()
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self.sessions, self._process).atexit = False


def _close(sessions: dict[Hashable, Session], process: int) -> None:
    while sessions and process == os.getpid():  # a child has none of the threads that closing would wait for
        sessions.popitem()[1].close()


def needs_host(scaling: Scaling) -> bool:
    """Whether the data's offset so dwarfs its spread that it has to be scaled in float64, outside the kernels."""
    return bool(np.abs(scaling.offset).max() > LARGEST_KERNEL_OFFSET)


def scaled_on_host(rows: np.ndarray, order: np.ndarray | None, scaling: Scaling, session: Session) -> np.ndarray:
    """`scaling.apply(rows[order])` in the session's type."""
    scaled = np.empty((len(rows if order is None else order), rows.shape[1]), session.dtype)

    def scale(block: slice) -> None:
        scaled[block] = scaling.apply(rows[block if order is None else order[block]])

    map_blocks(scale, scaled.shape, session.job.threads)
    return scaled


def write_known(session: Session, values: Mapping[str, np.ndarray | float]) -> None:
    """Those of `values` that the session's plans use."""
    for name, value in values.items():
        if name in session.variables:
            session.write(name, value)
