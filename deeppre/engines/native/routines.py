"""The compiled pieces that a run is made of. None depends on a size, so each serves every layer and every batch."""

import ctypes
from functools import cache, partial

from llvmlite import ir

from deeppre.engines.native.codegen.driver import write_driver
from deeppre.engines.native.codegen.products import write_product
from deeppre.engines.native.codegen.stages import write_stages
from deeppre.engines.native.codegen.transfers import write_gather, write_scatter
from deeppre.engines.native.compiler import compiled
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import Layouts
from deeppre.plan.stages import Plan


class Runtime:
    """The routines that every plan uses. Calls through ctypes release the GIL."""

    def __init__(self, isa: InstructionSet) -> None:
        def write(module: ir.Module, isa: InstructionSet) -> None:
            for writer in (write_driver, write_gather, write_scatter):
                writer(module, isa)

        lead, serve, self.gather, self.scatter = compiled(isa, "runtime", write, ["lead", "serve", "gather", "scatter"])
        word = ctypes.c_int64
        self.lead = ctypes.CFUNCTYPE(word, word, word)(lead)
        self.serve = ctypes.CFUNCTYPE(None, word, word, word)(serve)
        self.give_way = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0


runtime = cache(Runtime)


@cache
def product_routine(isa: InstructionSet, precision: str) -> int:
    return compiled(isa, f"product {precision}", partial(write_product, precision=precision), ["product"])[0]


def stage_kernels(isa: InstructionSet, plan: Plan, layouts: Layouts) -> list[int]:
    description = f"{plan.listing} {[layouts.get(node) for node in plan.arrays]}"
    names = [f"stage{n}" for n in range(len(plan.stages))]
    return compiled(isa, description, partial(write_stages, plan=plan, layouts=layouts), names)
