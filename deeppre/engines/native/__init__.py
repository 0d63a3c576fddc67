"""The native engine: kernels generated through LLVM, run by a team of threads."""


def describe() -> dict[str, str]:
    """What this engine makes of the machine, for `deeppre doctor`."""
    import llvmlite.binding as llvm

    from deeppre.engines.native.compiler import cache_folder
    from deeppre.engines.native.instruction_sets import chosen, runnable

    return {
        "cpu": llvm.get_host_cpu_name(),
        "instruction set": chosen().name,
        "can also run": ", ".join(isa.name for isa in runnable() if isa is not chosen()) or "none",
        "kernel cache": str(cache_folder()),
    }
