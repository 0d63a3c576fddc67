"""Writers of LLVM IR. What they write depends on a plan and an instruction set, never on sizes or threads."""
