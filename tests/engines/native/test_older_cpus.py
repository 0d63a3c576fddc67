"""On emulated older CPUs, the right instruction set is found, and nothing newer slips into its code."""

import platform
import shutil

import pytest
from engines.native.jobs import RUNNABLE, TOLERANCES, run_script

QEMU = shutil.which("qemu-x86_64-static")


@pytest.mark.skipif(not QEMU or platform.machine() != "x86_64", reason="needs x86-64 and qemu-user-static")
@pytest.mark.parametrize(("cpu", "isa", "precision"), [("Nehalem", "portable", "float32"), ("Haswell", "avx2", "int8")])
def test_an_older_cpu_trains_like_the_reference(cpu, isa, precision):
    if isa in RUNNABLE:
        run_script("jobs", precision, DEEPPRE_ISA=isa)  # fills the cache, since an emulated compiler is slow
    report = run_script("jobs", precision, emulator=[QEMU, "-cpu", cpu], DEEPPRE_ISA="", OPENBLAS_CORETYPE=cpu)
    assert report["isa"] == isa
    assert report["gap"] < TOLERANCES[precision]
