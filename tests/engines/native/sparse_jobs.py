"""What the tests of sparse plans share. Run as a script, it runs random shapes between forbidden pages."""

import json
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from unittest import mock

import numpy as np

from deeppre.engines.base import INPUT_TYPES, Job, Steps
from deeppre.engines.native.codegen.builder import I8, I32
from deeppre.engines.native.instruction_sets import PORTABLE, Multiplier, chosen
from deeppre.engines.native.sparse import binding, session
from deeppre.engines.native.sparse.session import SparseSession
from deeppre.inference.sessions import write_known
from deeppre.models.autoencoder import Autoencoder
from deeppre.models.feedforward import picks_plan
from deeppre.models.optimizers import OPTIMIZERS
from deeppre.models.steps import TrainingStep, sparse_training_plans, training_plans

DICTIONARY = Autoencoder(top_k=1, decoder="linear", normalize_decoder=True, revive_after=60)


def simulated(name, lanes, tile_vectors, unsigned_left):
    """The shape of another CPU's registers and its 8-bit product, in instructions that any CPU has."""

    def step(sums, left, right):
        widen = "zext" if unsigned_left else "sext"
        products = left.view(I8, 4).convert(widen, I32) * right.view(I8, 4).convert("sext", I32)
        return reduce(lambda total, n: total + products.shuffle(range(n, 4 * lanes, 4)), range(4), sums)

    multipliers = {**PORTABLE.multipliers, "int8": Multiplier(4, step, 4, most_rows=1)}
    shape = {"lanes": lanes, "tile_rows": 1, "tile_vectors": tile_vectors, "unsigned_left": unsigned_left}
    return replace(PORTABLE, name=name, multipliers=multipliers, **shape)


def step_of(model, optimizer="adam"):
    return TrainingStep.of(model.step_graph(centred=True), OPTIMIZERS[optimizer])


def trained(engine, model, precision, rows, units, k, batch_size, threads=1, order=None, optimizer="adam"):
    """What one pass changes in each variable."""
    step, random = step_of(model, optimizer), np.random.default_rng(1)
    plans = (sparse_training_plans if engine.is_sparse else training_plans)(step, precision)
    sizes = {"visible": rows.shape[1], "hidden": units}
    running = engine(Job({"step": plans["step"]}, {"step": batch_size}, sizes, precision, threads, exact_threads=True))
    shapes = replace(model, n_components=units).shapes(rows.shape[1])
    first = {name: random.normal(0, rows.shape[1] ** -0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    if model.normalize_decoder:
        first["decoder"] /= np.linalg.norm(first["decoder"], axis=1, keepdims=True)
    write_known(running, first | {"factor": 0.5, "centre": 0.1, "balance": random.uniform(0.5, 2, rows.shape[1])})
    settings = model.settings | {f"lr_scale.{name}": 1 for name in shapes} | {"learning_rate": 1e-3, "momentum": 0.5}
    settings |= {
        "weight_decay": 0 if model.normalize_decoder else 1e-3,
        "top_k": k,
        "candidates": 2 * k + 2,
        "guard": 0,
    }
    running.run("step", {"data": rows}, order, Steps(1, 3, settings))
    return {name: running.read(name) - first.get(name, 0) for name in step.carried}


def picks(rows, weights, bias, k, precision, candidates, guard, threads=1, place=np.asarray):
    """Dense codes, from the two arrays that a sparse plan fills."""
    sizes = dict(zip(("units0", "units1"), weights.shape, strict=True))
    running = SparseSession(Job({"it": picks_plan(precision)}, {"it": 50}, sizes, precision, threads, True))
    write_known(running, {"factor": 1.0, "balance": 1.0, "weights0": weights, "bias0": bias})
    values, units = place(np.ones((len(rows), k), np.float32)), place(np.ones((len(rows), k), np.int32))
    arrays = {"data": rows, "codes": values, "codes.units": units, "result": place(np.ones((len(rows), 1), np.float32))}
    running.run("it", arrays, None, Steps(settings={"top_k0": k, "candidates": candidates, "guard": guard}))
    codes = np.zeros((len(rows), len(bias)), np.float32)
    np.add.at(codes, (np.arange(len(rows))[:, None], units), values)
    return codes


def outcome(seed, precision, place):
    random = np.random.default_rng(seed)
    visible, units, batch_size = (int(n) for n in random.choice([*range(1, 70), 32, 64, 96, 200, 300, 700], 3))
    visible += 2100 * (seed % 5 == 0)  # chunked sums
    k, threads = int(random.integers(1, min(units, 40) + 1)), int(random.integers(1, 4))
    rows = random.uniform(0, 9, (batch_size + int(random.integers(batch_size + 1)), visible))
    rows = place(rows.astype(INPUT_TYPES[seed % 3]), writable=False)
    order = place(random.permutation(len(rows)), writable=False) if seed % 2 else None
    changes = trained(SparseSession, DICTIONARY, precision, rows, units, k, batch_size, threads, order)
    codes = picks(rows, random.normal(size=(visible, units)), np.zeros(units), k, precision, k, 1, threads, place)
    assert all(np.isfinite(values).all() for values in changes.values())
    return [values.tobytes() for values in (*changes.values(), codes)]


def compare(seeds):
    """The number of jobs that gave the same bits in ordinary memory and with the fence on either side."""
    from engines.native.fenced import fenced, fenced_allocate

    count = 0
    for precision in SparseSession.ladder({}, 1):
        for seed in range(int(seeds)):
            expected = outcome(seed, precision, lambda array, writable=True: array.copy())
            for side in ("after", "before"):
                print(chosen().name, seed, precision, side, file=sys.stderr)
                with ExitStack() as stack:
                    stack.enter_context(mock.patch.object(binding, "allocate", fenced_allocate(side)))
                    stack.enter_context(mock.patch.object(session, "allocate", fenced_allocate(side, 0)))
                    assert outcome(seed, precision, partial(fenced, side=side)) == expected
            count += 1
    return count


if __name__ == "__main__":
    print(json.dumps(compare(*sys.argv[1:])))
