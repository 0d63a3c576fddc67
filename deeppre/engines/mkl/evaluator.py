"""Run numexpr on preallocated arrays, on a given number of threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from deeppre.plan.graph import Node
from deeppre.plan.random_numbers import FRACTION_BITS, LOWEST, random_bits

KINDS = {"f": float, "d": np.float64, "i": np.int32}  # numexpr's names for float32, float64 and int32


@cache
def _pool_lock(process: int) -> threading.Lock:
    """numexpr has one pool of threads a process, which may not be resized while in use. A fork gets a fresh lock."""
    return threading.Lock()


@contextmanager
def threads(count: int) -> Iterator[None]:
    import numexpr

    with _pool_lock(os.getpid()):
        before, count = numexpr.get_num_threads(), min(count, numexpr.MAX_THREADS)
        if count != before:  # setting it restarts the pool
            numexpr.set_num_threads(count)
        try:
            yield
        finally:
            if count != before:
                numexpr.set_num_threads(before)


@cache
def compiled(text: str, types: str) -> Any:
    import numexpr

    return numexpr.NumExpr(text, [(f"a{n}", KINDS[kind]) for n, kind in enumerate(types)])


def evaluate(text: str, operands: Sequence[np.ndarray], out: np.ndarray) -> None:
    """`out` may be one of the operands, which the text calls a0, a1, ..."""
    program = compiled(text, "".join(operand.dtype.char for operand in operands))
    program(*operands, out=out, order="K", casting="same_kind", ex_uses_vml=False)


def round_to_bfloat16(values: np.ndarray, out: np.ndarray) -> None:
    """The high half of each float32, to the nearest and ties to even."""
    evaluate("(a0 + 32767 + ((a0 >> 16) & 1)) >> 16", [values.view(np.intc)], out)


def draw(node: Node, key: np.ndarray, out: np.ndarray) -> None:
    """NumPy hashes each row's number; all that also depends on the unit is one pass."""
    operands = [np.asarray(number, out.dtype) for number in (2.0**-FRACTION_BITS, LOWEST[node.op])]
    row, unit = (np.arange(size, dtype=np.uint32) for size in out.shape)
    bits = random_bits(node.op, node.attr, key, row[:, None], Uint32Expression.of(unit, operands))
    evaluate(f"{bits.text} * a0 + a1", operands, out)


class Uint32Expression:
    """The text of an unsigned 32-bit value, in numexpr's signed integers."""

    __array_ufunc__ = None  # makes `array + expression` an expression

    def __init__(self, text: str, operands: list[np.ndarray]) -> None:
        self.text, self.operands = text, operands

    @classmethod
    def of(cls, value: Uint32Expression | np.ndarray | int, operands: list[np.ndarray]) -> Uint32Expression:
        if isinstance(value, np.ndarray):
            operands.append(value.view(np.intc))
            return cls(f"a{len(operands) - 1}", operands)
        return value if isinstance(value, Uint32Expression) else cls(f"({np.uint32(value).view(np.int32)})", operands)

    def _with(self, operator: str, other: Uint32Expression | np.ndarray | int) -> Uint32Expression:
        right = Uint32Expression.of(other, self.operands)
        return Uint32Expression(f"({self.text} {operator} {right.text})", self.operands)

    def __add__(self, other: Uint32Expression | np.ndarray) -> Uint32Expression:
        return self._with("+", other)

    __radd__ = __add__

    def __mul__(self, other: int) -> Uint32Expression:
        return self._with("*", other)

    def __xor__(self, other: Uint32Expression) -> Uint32Expression:
        return self._with("^", other)

    def __rshift__(self, bits: int) -> Uint32Expression:
        return self._with(">>", bits)._with("&", (1 << 32 - bits) - 1)
