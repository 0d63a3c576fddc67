import pytest
from engine_jobs import step_of

from deeppre.plan.graph import batch, variable, walk
from deeppre.plan.phases import in_phases
from deeppre.plan.precision import training_programs


def products(*programs):
    return sum(node.op == "product" for program in programs for node in walk(program.values()))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("model, matrices", [("autoencoder", [0, 2]), ("rbm", [1])])
def test_all_gradients_are_in_the_last_exchange_and_no_product_is_repeated(model, matrices, precision):
    step = step_of(model, "adam", centred=True)
    step = training_programs(step.program, step.probe, precision)["step"]
    phases, closing = in_phases(step, "step", keeps=True)
    assert [sum(total.is_matrix for total in phase.sums) for phase in phases] == matrices
    assert products(closing, *(phase.programs["rows"] for phase in phases)) == products(step)
    assert closing.keys() == step.keys()


def test_what_cannot_be_combined_is_refused():
    with pytest.raises(TypeError, match="parts of a batch"):
        in_phases({variable("highest", (None, "visible")): batch("data", "visible").max(0)}, "step", keeps=True)
