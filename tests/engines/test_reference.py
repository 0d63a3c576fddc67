import numpy as np
import plan_forms as forms
import pytest
from engine_jobs import make_rows, peak_bytes_of_a_step, step_of

from deeppre.engines import host
from deeppre.engines.reference import ReferenceSession
from deeppre.models import MODELS
from deeppre.plan.graph import batch, sigmoid, uniform, variable


@pytest.mark.parametrize("model", MODELS)
def test_a_step_allocates_no_more_for_a_larger_batch_than_its_row_numbers(model):
    step = step_of(model, "adam", True)
    small, large = (peak_bytes_of_a_step(ReferenceSession, step, "float32", rows, 128) for rows in (1000, 5000))
    assert large - small < 4000 * 16


def test_a_batch_of_several_pieces_gives_the_bits_of_its_parts():
    x, rows = batch("data", "hidden"), make_rows(5000, 19)
    program = {forms.result: sigmoid(x * variable("gain", (None, "hidden"))) + uniform(x, 3)}
    session = forms.begin(ReferenceSession, "float32", {"it": program}, len(rows), hidden=19)
    session.write("gain", np.arange(19))
    whole, parts = np.empty((2, *rows.shape), np.float32)
    session.run("it", {"data": rows, "result": whole}, None, forms.steps())
    for first in range(0, len(rows), 500):
        part = slice(first, first + 500)
        session.run("it", {"data": rows[part], "result": parts[part]}, None, forms.steps(first_row=first))
    assert rows[part].size < host.PIECE < rows.size / 2
    np.testing.assert_array_equal(whole, parts)
