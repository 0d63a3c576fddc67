"""The machine's arithmetic ceiling, measured: the register tile alone, on operands that never leave L1."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from deeppre.engines.native.instruction_sets import chosen
from deeppre.engines.native.memory import address, allocate
from deeppre.engines.native.routines import product_routine
from deeppre.engines.native.table import PRODUCT
from deeppre.errors import UsageError

DEPTH, TERMS, ROUNDS = 64, 100_000, 9


@cache
def ceiling(precision: str, threads: int) -> float:
    """Operations a second, the best of a few rounds; a multiplication and an addition count as two."""
    isa = chosen()
    if isa.multipliers[precision].by_library:
        raise UsageError("MKL's products have no register tile to measure. Unset DEEPPRE_ISA.")
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 9)(product_routine(isa, precision))
    rows, stride = isa.rows_in_tile(precision), DEPTH * isa.lanes * 4
    memory = allocate(
        {"operands": isa.tile_vectors * stride} | dict.fromkeys(range(threads), isa.panel * isa.lanes * 4)
    )
    head = {"depth": DEPTH, "chunk": DEPTH, "right_stride": stride, "terms": TERMS}
    record = np.array([head.get(name, 0) for name in PRODUCT] + [address(memory["operands"])] * (2 * TERMS))

    def multiply(thread: int) -> None:
        routine(address(record), 0, rows, 0, isa.panel, address(memory[thread]), isa.lanes**2 * 4, rows, isa.panel)

    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            list(pool.map(multiply, range(threads)))
            seconds.append(time.perf_counter() - began)
    return 2 * threads * TERMS * DEPTH * isa.multipliers[precision].group * rows * isa.panel / min(seconds)
