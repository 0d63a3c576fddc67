"""The counter-based random generator: a draw depends on seed, step, stream, row and unit, and on nothing else.

These functions take anything that acts as unsigned 32-bit integers: NumPy arrays, or an engine's symbolic values.
"""

from typing import Any

import numpy as np

GOLDEN = 0x9E3779B9
FRACTION_BITS = 23
LOWEST = {"uniform": 0.0, "dither": -0.5}  # a draw is `LOWEST[op] + draw_bits(...) / 2**FRACTION_BITS`


def mix(x: Any) -> Any:
    """Chris Wellons's "lowbias32" integer hash, less its last shift: a draw uses only the high bits."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    return (x ^ (x >> 15)) * 0x846CA68B


def step_keys(seed: int, steps: np.ndarray) -> np.ndarray:
    """One uint32 key for each step number."""
    folded = np.array([(seed ^ (seed >> 32)) & 0xFFFFFFFF], np.uint32)
    return mix(mix(folded + 1) + steps.astype(np.uint32) * GOLDEN)


def draw_bits(op: str, stream: int, key: Any, row: Any, unit: Any) -> Any:
    """`FRACTION_BITS` random bits for each row of the batch and each unit; `row` and `unit` broadcast."""
    key = mix(key + (stream * GOLDEN & 0xFFFFFFFF))
    of_row = mix(key + row)
    bits = mix(of_row + unit * GOLDEN) if op == "uniform" else of_row + mix(mix(key ^ GOLDEN) + unit)
    return bits >> (32 - FRACTION_BITS)
