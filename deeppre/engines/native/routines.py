"""The compiled pieces that a run is made of. None depends on a size, so each serves every layer and every batch."""

import ctypes
import os
from functools import cache, lru_cache, partial
from typing import Any

from deeppre.engines.mkl import library as mkl
from deeppre.engines.native.codegen.builder import Module
from deeppre.engines.native.codegen.driver import write_driver
from deeppre.engines.native.codegen.library_products import write_library_product
from deeppre.engines.native.codegen.products import write_product
from deeppre.engines.native.codegen.shares import write_add_shares, write_multiply_shares
from deeppre.engines.native.codegen.stages import write_stages
from deeppre.engines.native.codegen.transfers import write_gather, write_scatter
from deeppre.engines.native.compiler import compiled
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import Layouts, MatrixLayout
from deeppre.errors import UsageError
from deeppre.plan.stages import Plan


class Runtime:
    """The routines that every plan uses. Calls through ctypes release the GIL."""

    def __init__(self, isa: InstructionSet) -> None:
        def write(module: Module, isa: InstructionSet) -> None:
            for writer in (write_driver, write_gather, write_scatter):
                writer(module, isa)

        lead, serve, self.gather, self.scatter = compiled(isa, "runtime", write, ["lead", "serve", "gather", "scatter"])
        word = ctypes.c_int64
        self.lead = ctypes.CFUNCTYPE(word, word, word)(lead)
        self.serve = ctypes.CFUNCTYPE(None, word, word, word)(serve)
        libc = ctypes.CDLL(None)
        self.sched_yield, self.clock = _address(libc.sched_yield), _address(libc.clock_gettime)


runtime = cache(Runtime)


@cache
def product_routine(isa: InstructionSet, precision: str) -> int:
    write = (
        write_library_product if isa.multipliers[precision].by_library else partial(write_product, precision=precision)
    )
    return compiled(isa, f"product {precision}", write, ["product"])[0]


@cache
def share_routines(isa: InstructionSet) -> list[int]:
    """The kernel that computes a split product's shares, and the routine that adds them up."""

    def write(module: Module, isa: InstructionSet) -> None:
        write_multiply_shares(module, isa)
        write_add_shares(module, isa)

    return compiled(isa, "shares", write, ["multiply_shares", "add_shares"])


@cache
def affinity_functions() -> dict[str, int]:
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError("This operating system cannot keep a thread on one core. Turn pinning off.")
    library = ctypes.CDLL(None)
    return {"get_affinity": _address(library.sched_getaffinity), "set_affinity": _address(library.sched_setaffinity)}


@cache
def library_functions() -> dict[str, int]:
    """The addresses of what `write_library_product` calls."""
    loaded = mkl.load()
    return {"gemm": _address(loaded.int8_gemm), "set_threads": _address(loaded.library.MKL_Set_Num_Threads_Local)}


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def stage_kernels(isa: InstructionSet, plan: Plan, layouts: Layouts) -> list[int]:
    return _stage_kernels(isa, plan, tuple(layouts.get(node, ()) for node in plan.arrays))


@lru_cache(256)
def _stage_kernels(isa: InstructionSet, plan: Plan, kept: tuple[tuple[MatrixLayout, ...], ...]) -> list[int]:
    layouts = dict(zip(plan.arrays, kept, strict=True))
    names = [f"stage{n}" for n in range(len(plan.stages))]
    return compiled(isa, f"{plan.listing} {layouts}", partial(write_stages, plan=plan, layouts=layouts), names)
