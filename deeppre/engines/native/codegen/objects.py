"""From a module's text to object files, on as many cores as there are."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from deeppre.cpus import available_cpus
from deeppre.engines.native.codegen.builder import Module
from deeppre.engines.native.instruction_sets import InstructionSet

PART_CHARACTERS = 25_000  # some 10 ms of compiling; a part costs 1 ms however short it is

# These write to LLVM's registry, so they come before any thread reads it.
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def target_machine(isa: InstructionSet) -> llvm.TargetMachine:
    features = ",".join(f"+{feature}" for feature in isa.features)
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(isa.cpu, features, opt=2, jit=True)


def object_files(isa: InstructionSet, module: Module, name: str) -> list[bytes]:
    """To be linked with each other. Nothing is inlined, so a function's code does not depend on the part it is in."""
    parts: list[Module] = []
    for function in sorted(module, key=lambda function: -len(function.text)):
        if not parts or sum(len(other.text) for other in parts[-1]) > PART_CHARACTERS:
            parts.append([])
        parts[-1].append(function)
    with ThreadPoolExecutor(available_cpus(), "deeppre-compiler") as pool:
        return list(pool.map(partial(_object_file, isa, name), parts))


def _object_file(isa: InstructionSet, name: str, part: Module) -> bytes:
    machine, defined = target_machine(isa), {function.name: function.text for function in part}
    declared = {other: text for function in part for other, text in function.declarations.items()}
    head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"'
    source = "\n".join([head, *(declared | defined).values()])
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.verify()
        _optimize(module, machine)
        if folder := os.environ.get("DEEPPRE_SHOW_CODE"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{name}-{part[0].name}.ll").write_text(str(module))
            with module.clone() as copy:
                Path(folder, f"{name}-{part[0].name}.s").write_text(machine.emit_assembly(copy))
        return _emit(module, machine)


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """The IR is already vectorised and unrolled. LLVM's standard pipeline compiles a third longer for no gain."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))


def _emit(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
    """`machine.emit_object(module)`, without the one lock that llvmlite holds around all calls into LLVM.

    That lock is for callers who share a context. Here the context and the machine belong to this thread alone.
    """
    emit = ctypes.CDLL(ffi.lib._name).LLVMPY_TargetMachineEmitToMemory
    emit.restype = ffi.LLVMMemoryBufferRef
    with ffi.OutputString() as error:
        if not (buffer := emit(machine, module, True, error)):
            raise RuntimeError(str(error))
    content = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return content
