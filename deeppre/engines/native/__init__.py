"""The native engine: kernels generated through LLVM, run by a team of threads."""

import llvmlite.binding as llvm

from deeppre.engines.native.compiler import cache_folder
from deeppre.engines.native.instruction_sets import INSTRUCTION_SETS, LEAST_AMX_BATCH, can_run, candidates


def describe() -> dict[str, str]:
    """What this engine makes of the machine, for `deeppre doctor`."""
    best = candidates(LEAST_AMX_BATCH)
    others = [isa.name for isa in INSTRUCTION_SETS if can_run(isa) and isa not in best]
    return {
        "cpu": llvm.get_host_cpu_name(),
        "instruction set": " or ".join(isa.name for isa in best),
        "can also run": ", ".join(others) or "none",
        "kernel cache": str(cache_folder()),
    }
