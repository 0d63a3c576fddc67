"""The loops themselves. Numba compiles each when it is first used, and none holds the interpreter's lock.

Nothing is cached on disk, and Numba's own thread pool, which does not survive a fork, is never started.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from deeppre.plan.evaluate import OPERATIONS, SIGMOID_LIMIT

ONE, LIMIT = np.float32(1), np.float32(SIGMOID_LIMIT)
# What one element gets, for the operations that are not a single ufunc.
COMPOSED: dict[str, Callable[[Any], Any]] = {
    "sigmoid": lambda x: ONE / (ONE + np.exp(-min(max(x, -LIMIT), LIMIT))),
    "inverse_sqrt": lambda x: ONE / np.sqrt(x),
}
# Stated, so that there is one compilation whichever way an operand is transposed.
ANY_LAYOUT, BY_ROWS = numba.float32[:, :], numba.float32[:, ::1]


@cache
def elementwise(op: str) -> np.ufunc:
    """A loop over float32 elements. NumPy broadcasts its operands."""
    one: Any = OPERATIONS[op]
    if op not in COMPOSED and one.nin == 2:
        return numba.vectorize(["f4(f4, f4)"])(lambda a, b: one(a, b)).ufunc
    return numba.vectorize(["f4(f4)"])(COMPOSED.get(op, lambda a: one(a))).ufunc


@cache
def product() -> Callable[[np.ndarray, np.ndarray, np.ndarray, bool], None]:
    """`out = left @ right`, or `out += ...`: three nested loops, the innermost along rows, with no blocking."""

    @numba.njit(numba.void(ANY_LAYOUT, BY_ROWS, BY_ROWS, numba.boolean), nogil=True)
    def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, add: bool) -> None:
        for i in range(out.shape[0]):
            if not add:
                for j in range(out.shape[1]):
                    out[i, j] = 0
            for k in range(right.shape[0]):
                factor = left[i, k]
                for j in range(out.shape[1]):
                    out[i, j] += factor * right[k, j]

    return multiply
