"""Generated code checks no bounds, so here the operating system does."""

from engines.native.jobs import run_script

from deeppre.engines.native.instruction_sets import chosen

SEEDS = 14


def test_kernels_stay_inside_their_arrays_and_ignore_the_padding():
    isa = chosen()
    assert run_script("fenced", str(SEEDS), DEEPPRE_ISA=isa.name) == SEEDS * len(isa.multipliers)
