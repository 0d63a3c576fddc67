"""Copies stored values into rows. NumPy widens float16 one value at a time, and a table does it twice as fast."""

import math
from functools import cache

import numpy as np

from deeppre.threads import BLOCK_VALUES


def cast_into(out: np.ndarray, values: np.ndarray) -> None:
    """`out[...] = values`, for rows of one shape."""
    if values.dtype != np.float16 or out.dtype != np.float32:
        out[...] = values
        return
    height = max(1, BLOCK_VALUES // math.prod(out.shape[1:]))  # `take` copies its indices, at 8 bytes each
    for start in range(0, len(out), height):
        block = slice(start, start + height)
        _every_float16().take(values[block].view(np.uint16), out=out[block], mode="wrap")  # "raise" would buffer


@cache
def _every_float16() -> np.ndarray:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
