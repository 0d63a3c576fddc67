"""Counter-based random numbers: each depends on seed, step, stream, row and unit, and on nothing else.

These functions take anything that acts as unsigned 32-bit integers: NumPy arrays, or an engine's symbolic values.
"""

from typing import Any

import numpy as np

GOLDEN = 0x9E3779B9
FRACTION_BITS = 23
LOWEST = {"uniform": 0.0, "dither": -0.5}  # a number is `LOWEST[op] + random_bits(...) / 2**FRACTION_BITS`


def mix(x: Any) -> Any:
    """Chris Wellons's "lowbias32" integer hash, less its last shift: only the high bits are used."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    return (x ^ (x >> 15)) * 0x846CA68B


def step_keys(seed: int, steps: np.ndarray) -> np.ndarray:
    """One uint32 key for each step number."""
    folded = np.array([(seed ^ (seed >> 32)) & 0xFFFFFFFF], np.uint32)
    return mix(mix(folded + 1) + steps.astype(np.uint32) * GOLDEN)


def _stream_key(stream: Any, key: Any) -> Any:
    return mix(key + (stream * GOLDEN & 0xFFFFFFFF))


def row_bits(stream: Any, key: Any, row: Any) -> Any:
    """The part of the hash that a whole row of the batch shares. Adding to the key is the same as adding to the row."""
    return mix(_stream_key(stream, mix(key + row)))


def unit_bits(op: str, stream: Any, key: Any, of_row: Any, unit: Any) -> Any:
    """The rest of it, given `row_bits`."""
    if op == "uniform":
        return mix(of_row + unit * GOLDEN) >> (32 - FRACTION_BITS)
    return (of_row + mix(mix(_stream_key(stream, key) ^ GOLDEN) + unit)) >> (32 - FRACTION_BITS)


def random_bits(op: str, stream: int, key: Any, row: Any, unit: Any) -> Any:
    """`FRACTION_BITS` random bits for each row of the batch and each unit; `row` and `unit` broadcast."""
    return unit_bits(op, stream, key, row_bits(stream, key, row), unit)
