"""Each column's range and sums, in one pass. NumPy takes six, each too short for threads to share the interpreter."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from deeppre.engines.base import INPUT_TYPES
from deeppre.engines.native.codegen.builder import F64, I8, I64, POINTER, Cell, Code, Module, vector
from deeppre.engines.native.codegen.transfers import READERS
from deeppre.engines.native.compiler import compiled
from deeppre.engines.native.instruction_sets import InstructionSet, chosen
from deeppre.engines.native.memory import address

ROWS_AT_ONCE = 8  # the sums stay in registers for so long
PREFETCH_BYTES = 512
_NAMES = [f"sums_of_{dtype}" for dtype in INPUT_TYPES]


def column_sums(rows: np.ndarray) -> np.ndarray:
    """(5, columns) in float64: the first row, the least and the greatest value, and the sums of the distances from the
    first row and of their squares. Distances keep the digits of faint data on a large offset. A NaN shows in the sums.

    `rows` is of one of `INPUT_TYPES`.
    """
    rows, found = np.ascontiguousarray(rows), np.zeros((5, rows.shape[1]))
    found[:3] = rows[0]
    _routines(chosen())[INPUT_TYPES.index(rows.dtype)](address(rows), len(rows), rows.shape[1], address(found))
    return found


@cache
def _routines(isa: InstructionSet) -> list[Callable[[int, int, int, int], None]]:
    return list(map(ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4), compiled(isa, "column sums", _write, _NAMES)))


def _write(module: Module, isa: InstructionSet) -> None:
    for name, (element, size, _) in zip(_NAMES, READERS, strict=True):
        code = Code(module, name, [POINTER, I64, I64, POINTER], isa.lanes)
        rows, height, width, found = code.arguments
        whole = width // isa.lanes * isa.lanes
        with code.loop(0, height, ROWS_AT_ONCE) as top:
            for start, end, step in (0, whole, isa.lanes), (whole, width, 1):
                with code.loop(start, end, step) as column:
                    places = code.group(found + (width * n + column) * 8 for n in range(5))
                    first, *so_far = places.load(vector(F64, step))
                    low, high, total, squares = cells = [Cell(each) for each in so_far]
                    with code.loop(top, (top + ROWS_AT_ONCE).at_most(height)) as row:
                        place = rows + (row * width + column) * size
                        (place + PREFETCH_BYTES).prefetch()
                        value = place.load(vector(element, step)).convert("uitofp" if element == I8 else "fpext", F64)
                        distance = value - first
                        low.set(low.get().at_most(value))
                        high.set(high.get().at_least(value))
                        total.set(total.get() + distance)
                        squares.set(distance * distance + squares.get())
                    code.group(list(places)[1:]).store(code.group(cell.get() for cell in cells))
        code.finish()
