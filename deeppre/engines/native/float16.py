"""Widening float16 with the CPU's own instruction. NumPy takes one value at a time, too slowly to feed training."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from deeppre.engines.native.codegen.builder import F32, I64, POINTER, Code, Module, vector
from deeppre.engines.native.compiler import compiled
from deeppre.engines.native.instruction_sets import PORTABLE, InstructionSet, chosen
from deeppre.engines.native.memory import address


def widen(out: np.ndarray, values: np.ndarray) -> None:
    """`out[...] = values`, from float16 to float32. Both are C-contiguous, and of one size."""
    if (isa := chosen()) is PORTABLE:
        out[...] = values
    else:
        _routine(isa)(address(out), address(values), values.size)


@cache
def _routine(isa: InstructionSet) -> Callable[[int, int, int], None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(compiled(isa, "widen", _write, ["widen"])[0])


def _write(module: Module, isa: InstructionSet) -> None:
    code = Code(module, "widen", [POINTER, POINTER, I64], isa.lanes)
    out, values, count = code.arguments
    whole = count // isa.lanes * isa.lanes
    for first, end, step, kind in (0, whole, isa.lanes, vector("half", isa.lanes)), (whole, count, 1, "half"):
        with code.loop(first, end, step) as n:
            (out + n * 4).store((values + n * 2).load(kind).convert("fpext", F32))
    code.finish()
