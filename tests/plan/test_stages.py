from functools import cache
from itertools import product

import numpy as np
import pytest
from engine_jobs import SETTINGS, run_program, runnable, sigmoid_plan, step_of

from deeppre.models import MODELS
from deeppre.models.steps import training_plans
from deeppre.plan.graph import ROWS, SCALAR, batch, copy, maximum, minimum, setting, sigmoid, variable
from deeppre.plan.stages import cut

STEPS = list(product(MODELS, ("sgd", "momentum", "adam"), (False, True)))


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_a_step_is_five_products_with_every_epilogue_fused(step):
    stages = [stage for stage in training_plans(step_of(*step), "float32")["step"].stages if stage.is_matrix]
    assert sum(len(node.terms) for stage in stages for node in stage.products) == 5
    assert [stage.level for stage in stages if not stage.products] == [0]  # only the batch's scaling stands alone
    assert len(stages) == {"autoencoder": 6, "rbm": 5}[step[0]]  # the RBM's two phases are one accumulation


@pytest.mark.parametrize("depth", [1, 3])
def test_inference_is_one_stage_a_layer_after_the_scaling(depth):
    assert [len(stage.products) for stage in sigmoid_plan(depth, "float32").stages] == [0] + [1] * depth


def assert_sound(plan):
    """Variables are written once, after their last reader; all else is read after it is written."""
    for reader, writer in product(plan.stages, repeat=2):
        variables = {target for target in writer.stores if target.op == "variable"}
        if reader is writer:
            assert not variables & {operand for node in reader.products for operand in node.args}
        else:
            assert not reader.writes & writer.writes
            assert reader.level < writer.level or not reader.reads & variables
            assert reader.level > writer.level or not reader.reads & (writer.writes - variables)
    assert [stage.level for stage in plan.stages] == sorted(stage.level for stage in plan.stages)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("step", STEPS, ids=str)
def test_a_variable_is_written_after_its_last_reader(step, precision):
    for plan in training_plans(step_of(*step), precision).values():
        assert_sound(plan)


SIZES = {"a": 3, "b": 4}
AXES = [("a", "b"), ("a", "b"), ("b", "a"), (None, "a"), (None, "b"), (None, "b"), SCALAR]
MOVES = [
    lambda x, y: x + y,
    lambda x, y: x - y,
    lambda x, y: x * y,
    lambda x, y: x * y.T,
    lambda x, y: x / (1 + y * y),
    lambda x, y: x @ y,
    lambda x, y: x.T @ y,
    lambda x, y: x @ y.T,
    lambda x, y: maximum(x, -y),
    lambda x, y: minimum(x, 0.5),
    lambda x, y: sigmoid(x),
    lambda x, y: x.sum(0) if x.is_matrix else x,
    lambda x, y: x.max(1) if x.axes[1] and x.axes[0] != ROWS else x,
]


def random_program(rng):
    variables = [variable(f"v{n}", axes) for n, axes in enumerate(AXES)]
    pool = [*variables, batch("data", "a"), batch("data", "a") @ variables[0], setting("momentum")]
    while len(pool) < 45:
        try:
            node = rng.choice(MOVES)(*rng.choice(pool, 2))
        except TypeError:  # the axes do not fit
            continue
        if node.axes[0] != node.axes[1] or node.axes == SCALAR:
            pool += [node] if node.axes[1] != ROWS else []
    return {v: rng.choice([node for node in pool if node.axes in (v.axes, SCALAR)][-6:]) for v in variables}


def evaluate_directly(program, leaves):
    @cache
    def value(node):
        args = [value(arg) for arg in node.args]
        if not args:
            return np.atleast_2d(node.attr if node.op == "constant" else leaves[node.attr])
        if node.op == "product":
            letters = [(n.axes[0][0] + n.axes[1][0]) for n in (*node.args, node)]
            terms = range(0, len(args), 2)
            return sum(np.einsum(f"{letters[n]},{letters[n + 1]}->{letters[-1]}", *args[n : n + 2]) for n in terms)
        if node.op in ("sum", "max"):
            return getattr(np, node.op)(args[0], node.attr)[None]
        return 1 / (1 + np.exp(-args[0])) if node.op == "sigmoid" else getattr(np, node.op)(*args)

    return {target.attr: value(node) for target, node in program.items()}


@pytest.mark.parametrize("engine", ["reference", "mkl"])
def test_random_programs_give_what_direct_evaluation_gives(engine):
    planned = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        program, rows = random_program(rng), rng.normal(size=(5, SIZES["a"]))
        values = {v.attr: rng.normal(size=[SIZES.get(axis, 1) for axis in v.axes]) for v in program}
        try:
            assert_sound(cut(program))
        except ValueError:  # each of two variables would have to be written after the other
            continue
        planned += 1
        found = run_program(runnable(engine), program, SIZES, values, rows)
        for name, expected in evaluate_directly(program, values | SETTINGS | {"data": rows}).items():
            np.testing.assert_allclose(found[name] - expected, 0, atol=1e-9, err_msg=f"seed {seed}, {name}")
    assert planned > 140


@pytest.mark.parametrize("engine", ["reference", "mkl"])
@pytest.mark.parametrize("move", [copy, lambda node: node], ids=["copied", "plain"])
def test_variables_can_swap(engine, move):
    p, q = variable("p", ("a", "b")), variable("q", ("a", "b"))
    found = run_program(runnable(engine), {p: move(q), q: move(p)}, SIZES, {"p": 1, "q": 2}, np.zeros((1, 3)))
    assert (found["p"] == 2).all() and (found["q"] == 1).all()


def test_equal_expressions_are_one_node_and_axes_must_fit():
    x, w = batch("data", "a"), variable("w", ("a", "b"))
    assert sigmoid(x @ w) is sigmoid(x @ w)
    for mistake in (lambda: x @ w.T, lambda: x + w, lambda: w.T * 2):
        with pytest.raises(TypeError, match="axes"):
            mistake()
