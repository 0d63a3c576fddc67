"""Small training jobs with every variable set, for holding engines to the reference."""

import tracemalloc

import numpy as np
import pytest

from deeppre.engines import engine_class
from deeppre.engines.base import Job, Steps
from deeppre.errors import UsageError
from deeppre.models import MODELS
from deeppre.models.feedforward import forward_plan
from deeppre.models.optimizers import OPTIMIZERS
from deeppre.models.steps import TrainingStep, training_plans
from deeppre.models.units import SIGMOID
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import cut

SETTINGS = {
    "learning_rate": 0.05,
    "momentum": 0.8,
    "weight_decay": 1e-3,
    "sparsity_target": 0.1,
    "sparsity_weight": 0.5,
}
PARAMETERS = ("weights", "decoder", "hidden_bias", "visible_bias")
SETTINGS |= {f"lr_scale.{name}": 0.1 for name in PARAMETERS}


def step_of(model, optimizer, centred, **options):
    graph = MODELS[model](**options).step_graph(centred, OPTIMIZERS[optimizer].is_full_batch)
    return TrainingStep.of(graph, OPTIMIZERS[optimizer])


def name_of(step):
    return f"{'autoencoder' if 'decoder' in step.parameters else 'rbm'}-{step.optimizer.name}"


def sigmoid_plan(depth, precision):
    """The forward pass of so many sigmoid layers."""
    return forward_plan(((SIGMOID, False),) * depth, precision)


def make_rows(n_rows, visible, seed=0):
    """Correlated values in (0, 1)."""
    rng = np.random.default_rng(seed)
    mixed = rng.normal(size=(n_rows, 4)) @ rng.normal(size=(4, visible)) + rng.normal(size=visible)
    return (1 / (1 + np.exp(-mixed / 2))).astype(np.float32)


def first_values(rows, hidden, scale=1.0):
    rng, visible = np.random.default_rng(1), rows.shape[1]
    return {
        "weights": rng.normal(0, visible**-0.5, (visible, hidden)),
        "decoder": rng.normal(0, hidden**-0.5, (hidden, visible)),
        "hidden_bias": rng.normal(-1, 0.3, hidden),
        "visible_bias": rng.normal(0, 0.3, visible),
        "mean_activation": 0.2,
        "factor": scale,
        "offset": 0.0,
        "centre": rows.mean(0) * scale,
        "low": rows.min(0) * scale,
        "high": rows.max(0) * scale,
    }


def start(engine, step, precision, rows, hidden, batch_size, threads=1, unsigned_left=None):
    """A session that is ready for its first step."""
    unsigned_left = engine.takes_unsigned_left() if unsigned_left is None else unsigned_left
    plans = training_plans(step, precision, unsigned_left)
    batch_sizes = {name: batch_size if name == "step" else 50 for name in plans}
    sizes = {"visible": rows.shape[1], "hidden": hidden}
    session = engine(Job(plans, batch_sizes, sizes, precision, threads, exact_threads=True))
    for name, value in first_values(rows, hidden, 1 / 255 if rows.dtype == np.uint8 else 1.0).items():
        if name in session.variables:
            session.write(name, value)
    if "prime" in plans:
        session.run("prime", {"data": rows[:50]}, None, Steps(settings=SETTINGS))
    return session


def parameters(session):
    return {name: session.read(name) for name in PARAMETERS if name in session.variables}


def train(session, rows, seed=7):
    """One shuffled pass; returns the parameters' changes."""
    before = parameters(session)
    order = np.random.default_rng(2).permutation(len(rows))
    session.run("step", {"data": rows}, order, Steps(1, seed, SETTINGS))
    return {name: value - before[name] for name, value in parameters(session).items()}


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def run_program(engine, program, sizes, values, rows, step=1):
    """One float64 step of any program on `rows`, from these variables; returns the new value of each target."""
    plan = cut(with_precision(program, "float64"))
    session = engine(Job({"step": plan}, {"step": len(rows) + 2}, sizes, "float64", threads=1))
    for name in session.variables.keys() & values.keys():
        session.write(name, values[name])
    session.run("step", {"data": rows}, None, Steps(step, settings=SETTINGS))
    return {target.attr: session.read(target.attr) for target in program}


def peak_bytes_of_a_step(engine, step, precision, batch_size, width):
    rows = make_rows(batch_size, width)
    session = start(engine, step, precision, rows, width, batch_size)
    session.run("step", {"data": rows}, None, Steps(settings=SETTINGS))
    tracemalloc.start()
    try:
        session.run("step", {"data": rows}, None, Steps(settings=SETTINGS))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def runnable(name):
    """The engine's class, or a skip with its own reason."""
    try:
        engine_class(name).precisions()
    except UsageError as reason:
        pytest.skip(str(reason))
    return engine_class(name)
