"""From a module's text to an object file."""

import os
from pathlib import Path

import llvmlite.binding as llvm

from deeppre.engines.native.codegen.builder import Module
from deeppre.engines.native.instruction_sets import InstructionSet


def target_machine(isa: InstructionSet) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ",".join(f"+{feature}" for feature in isa.features)
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(isa.cpu, features, opt=2, jit=True)


def object_file(isa: InstructionSet, functions: Module, name: str) -> bytes:
    machine, defined = target_machine(isa), {function.name: function.text for function in functions}
    declared = {other: text for function in functions for other, text in function.declarations.items()}
    head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"'
    source = "\n".join([head, *(declared | defined).values()])
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.verify()
        _optimize(module, machine)
        if folder := os.environ.get("DEEPPRE_SHOW_CODE"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{name}.ll").write_text(str(module))
            with module.clone() as copy:
                Path(folder, f"{name}.s").write_text(machine.emit_assembly(copy))
        return bytes(machine.emit_object(module))


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """The IR is already vectorised and unrolled. LLVM's standard pipeline compiles a third longer for no gain."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
