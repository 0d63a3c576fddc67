"""Generated code checks no bounds, so here the operating system does."""

import numpy as np
import plan_forms as forms
import pytest
from engines.native.jobs import run_script

from deeppre.engines.native.instruction_sets import chosen
from deeppre.engines.native.session import NativeSession

SEEDS = 14


def test_kernels_stay_inside_their_arrays_and_ignore_the_padding():
    isa = chosen()
    assert run_script("fenced", str(SEEDS), DEEPPRE_ISA=isa.name) == SEEDS * len(isa.multipliers)


ROWS = np.zeros((6, 4), np.float32)


@pytest.mark.parametrize(
    ("change", "order"),
    [
        ({"data": np.zeros((6, 8), np.float32)[:, ::2]}, None),
        ({"data": np.asfortranarray(ROWS)}, None),
        ({"data": ROWS.astype(np.int16)}, None),
        ({"data": np.zeros((6, 3), np.float32)}, None),
        ({"result": ROWS[:5].copy()}, None),
        ({"result": np.broadcast_to(ROWS, ROWS.shape)}, None),
        ({}, np.array([0, 6])),
        ({}, np.array([-1])),
    ],
    ids=["strided", "by columns", "type", "narrow", "short output", "read-only output", "past the end", "negative"],
)
def test_arrays_that_would_take_a_kernel_outside_are_refused(change, order):
    session = forms.begin(NativeSession, "float32", {"it": forms.selection()}, 4, hidden=4)
    arrays = {"data": ROWS, "result": ROWS.copy(), "threshold": np.zeros((6, 1), np.float32)}
    session.run("it", arrays, None, forms.steps())
    with pytest.raises(ValueError, match="must be a C-contiguous array"):
        session.run("it", arrays | change, order, forms.steps())
