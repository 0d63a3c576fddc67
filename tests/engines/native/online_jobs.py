"""Programs for the online path. Run as a script, it trains random shapes with a forbidden page beside every array."""

import json
import sys
from functools import cache
from itertools import pairwise

import numpy as np
import plan_forms as forms
from engine_jobs import SETTINGS, make_rows, step_of
from engines.native.fenced import fenced, fenced_allocate
from engines.native.jobs import AUTOENCODER, RBM, state

from deeppre.engines.base import INPUT_TYPES, Job, Steps
from deeppre.engines.native import session as native
from deeppre.engines.native.online import costs, memory
from deeppre.models.optimizers import momentum
from deeppre.models.steps import training_plans
from deeppre.plan.graph import BATCH_ROWS, batch, exp, sigmoid, uniform, variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import cut

data, weights, RATE = forms.data, forms.weights, forms.RATE


def tied_denoising():
    """Its update also reads a vector along each axis, and a scalar, that change from step to step."""
    x = data * (uniform(data, 0) < 0.7)
    h = sigmoid(x @ weights)
    error = h @ weights.T - data
    back = (error @ weights) * (h - h * h)
    pull = (error.mean().T * h.mean() + h.mean().sum(1) * weights) * 0.01
    return {weights: weights - RATE * ((x.T @ back + error.T @ h) / BATCH_ROWS + pull)}


def deep_softmax():
    matrices = [variable(f"layer{n}", axes) for n, axes in enumerate(pairwise(["visible", "hidden", "top", "classes"]))]
    below = [data]
    for matrix in matrices[:-1]:
        below.append(sigmoid(below[-1] @ matrix))
    logits = below[-1] @ matrices[-1]
    chances = exp(logits - logits.max(1).T)
    error, program = chances / chances.sum(1).T - batch("labels", "classes"), {}
    for x, matrix in zip(below[::-1], matrices[::-1], strict=True):
        program |= momentum(matrix, x.T @ error / BATCH_ROWS)
        error = (error @ matrix.T) * (x - x * x)
    return program


FORMS = {
    "tied": tied_denoising,
    "deep": deep_softmax,
    "top-k": lambda: forms.top_k_step()[0],
    "chains": forms.persistent_step,
}
STEPS = {"autoencoder": AUTOENCODER, "rbm": RBM, "adam": step_of("autoencoder", "adam", True)}


@cache
def plans_of(name, precision):
    if name in STEPS:
        return training_plans(STEPS[name], precision)
    return {"step": cut(with_precision(FORMS[name](), precision))}


def finest(owned):
    """A stand-in for the cost model, which takes the most blocks with this axis among the owned."""

    def choose(isa, plan, sizes):
        owning = [each for each in costs.strategies(isa, plan, dict(sizes)) if owned in each.lowering.owned]
        return owning[-1]

    return choose


def begin(engine, name, precision, batch_size, threads=1, visible=67, hidden=141, exact_threads=True):
    plans, sizes = plans_of(name, precision), {"visible": visible, "hidden": hidden, "top": 35, "classes": 5}
    batch_sizes = {plan: batch_size if plan == "step" else 20 for plan in plans}
    session = engine(Job(plans, batch_sizes, sizes | {"chains": batch_size}, precision, threads, exact_threads))
    rng = np.random.default_rng(0)
    for name in sorted(session.variables.keys() - {"chains"}):
        if "." not in name:
            session.write(name, rng.normal(0, 0.1, session.shape_of(name)))
    for name in session.variables.keys() & {"factor", "mean_activation"}:
        session.write(name, 0.5)
    return session


def inputs(n_rows, visible=67):
    return {"data": make_rows(n_rows, visible), "labels": np.eye(5, dtype=np.uint8)[np.arange(n_rows) % 5]}


def advance(session, arrays, order, first=1):
    """The rate differs at every step, so an update that waits must keep the rate of its own."""
    numbers = first + np.arange(-(-len(arrays["data"] if order is None else order) // session.job.batch_sizes["step"]))
    session.run("step", arrays, order, Steps(first, 7, SETTINGS | {"k": 9, "learning_rate": 0.02 / (1 + numbers % 3)}))


def outcome(seed, precision, place):
    rng = np.random.default_rng(seed)
    visible, hidden = (int(n) for n in rng.choice([1, 9, 15, 16, 17, 32, 33, 48, 64, 96, 97, 130], 2))
    name = ("autoencoder", "rbm", "top-k")[seed % 3 if precision == "float32" and hidden >= 9 else 1]
    batch_size, threads = int(rng.choice([1, 1, 2, 7, 14, 15])), int(rng.integers(1, 6))
    native.chosen_strategy = finest("visible" if name == "top-k" else "hidden")
    session = begin(native.NativeSession, name, precision, batch_size, threads, visible, hidden)
    rows = make_rows(batch_size + int(rng.integers(2 * batch_size + 1)), visible).astype(rng.choice(INPUT_TYPES))
    advance(session, {"data": place(rows)}, place(rng.permutation(len(rows))) if seed % 2 else None)
    assert session.online
    assert np.isfinite(session.read("weights", place(np.empty((visible, hidden), np.float32)))).all()
    return state(session)


def compare(seeds):
    """The number of jobs that gave the same bits in ordinary memory and with the fence on either side."""
    allocate, count = memory.allocate, 0
    for precision in {"float32", "bfloat16"} & {*native.NativeSession.precisions()}:
        for seed in range(int(seeds)):
            memory.allocate = allocate
            expected = outcome(seed, precision, np.copy)
            for side in ("after", "before"):
                print(seed, precision, side, file=sys.stderr)
                memory.allocate = fenced_allocate(side)
                assert outcome(seed, precision, lambda array, side=side: fenced(array, side)) == expected
            count += 1
    return count


if __name__ == "__main__":
    print(json.dumps(compare(*sys.argv[1:])))
