"""Batches of 1 to 15 rows: the online path is held to the reference, and to its own bits however it is run."""

import os
from dataclasses import replace

import numpy as np
import plan_forms as forms
import pytest
from engine_jobs import SETTINGS, distance, sigmoid_plan
from engines.native.jobs import RUNNABLE, TOLERANCES, run_script, state
from engines.native.online_jobs import FORMS, STEPS, advance, begin, finest, inputs, plans_of

from deeppre import SparseAutoencoder
from deeppre.engines.base import Job, Steps
from deeppre.engines.native import session as native
from deeppre.engines.native.instruction_sets import AVX512_BF16
from deeppre.engines.native.online.costs import chosen_strategy
from deeppre.engines.native.online.lowering import lowerings
from deeppre.engines.native.online.tasks import OnlineTasks
from deeppre.engines.native.session import NativeSession
from deeppre.engines.native.table import BARRIER
from deeppre.engines.reference import ReferenceSession
from deeppre.plan.graph import variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import cut

PRECISIONS = [precision for precision in NativeSession.precisions() if precision != "int8"]
SEEDS = 18


@pytest.fixture
def owning(monkeypatch):
    """Sends every job online in as many blocks as it can have, with this axis among the owned."""
    return lambda axis="hidden": monkeypatch.setattr(native, "chosen_strategy", finest(axis))


def assert_follows_the_reference_and_itself(name, precision, batch_size, runs=((3, 2), (5, 4), (8, 1)), **sizes):
    """Each run is a number of threads and of calls. The last batch is short, and the calls have odd and even steps."""
    arrays = inputs(7 * batch_size - batch_size // 2, sizes.get("visible", 67))
    order = np.random.default_rng(1).permutation(len(arrays["data"]))
    alone, reference = (
        begin(engine, name, precision, batch_size, **sizes) for engine in (NativeSession, ReferenceSession)
    )
    before = forms.state(reference)
    for session in (alone, reference):
        advance(session, arrays, order)
    assert alone.bound["step"] is alone.online
    found, expected = ({key: s.read(key) - before[key] for key in before} for s in (alone, reference))
    for key in before:
        gap = distance(found[key], expected[key]) if expected[key].any() else abs(found[key]).max()
        assert gap < TOLERANCES[precision], key
    for threads, calls in runs:
        session = begin(NativeSession, name, precision, batch_size, threads, **sizes)
        assert session.threads == min(threads, session.online.memory.blocks)
        firsts = [0, 1, 3, 6][:calls]
        for first, part in zip(firsts, np.split(order, batch_size * np.array(firsts[1:], int)), strict=True):
            advance(session, arrays, part, 1 + first)
        assert state(session) == state(alone), threads
    return alone


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize("name", [*STEPS, *FORMS])
def test_every_form_follows_the_reference_and_neither_threads_nor_calls_change_a_bit(owning, name, batch_size):
    owning("visible" if name in ("top-k", "tied", "deep") else "hidden")
    session = assert_follows_the_reference_and_itself(name, "float32", batch_size)
    assert session.online.memory.blocks >= 4


@pytest.mark.parametrize("name", ["autoencoder", "top-k"])
def test_the_other_axis_may_be_owned(owning, name):
    owning("hidden" if name == "top-k" else "visible")
    session = assert_follows_the_reference_and_itself(name, "float32", 3)
    assert (session.online.memory.blocks == 1) == (name == "top-k")  # threads cannot share a row's k-th largest


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["autoencoder", "rbm"])
@pytest.mark.parametrize(
    ("visible", "hidden", "batch_size"), [(1, 1, 1), (1, 19, 15), (19, 1, 2), (64, 32, 1), (177, 40, 14), (129, 97, 7)]
)
def test_awkward_sizes(owning, name, precision, visible, hidden, batch_size):
    owning()
    assert_follows_the_reference_and_itself(name, precision, batch_size, [(2, 3)], visible=visible, hidden=hidden)


@pytest.mark.parametrize("isa", [name for name in RUNNABLE if "avx512" not in name and "vnni" not in name])
@pytest.mark.parametrize(("name", "batch_size"), [("rbm", 1), ("top-k", 13)])
def test_narrower_vectors(owning, monkeypatch, isa, name, batch_size):
    owning("visible")
    monkeypatch.setenv("DEEPPRE_ISA", isa)
    assert assert_follows_the_reference_and_itself(name, "float32", batch_size, [(7, 2)]).isa.name == isa


def test_sixty_four_threads_change_no_bit(owning):
    owning()
    session = assert_follows_the_reference_and_itself("rbm", "float32", 2, [(64, 1), (23, 2)], visible=19, hidden=1030)
    assert session.online.memory.blocks == 64


@pytest.mark.parametrize("name", ["adam", "chains"])
def test_a_session_resumes_to_the_bit_from_its_variables(owning, name):
    owning()
    first, arrays = begin(NativeSession, name, "float32", 5, 3), inputs(13)
    second = NativeSession(first.job)
    advance(first, arrays, None)
    for key in first.variables:
        second.write(key, first.read(key))
    for session in (first, second):
        advance(session, arrays, None, 4)
    assert state(first) == state(second)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to confine threads to cores")
def test_pinned_threads_change_no_bit_and_are_set_free(owning):
    owning()
    free, before = begin(NativeSession, "rbm", "float32", 5, 2), os.sched_getaffinity(0)
    pinned = begin(lambda job: NativeSession(replace(job, pinned=True)), "rbm", "float32", 5, 2)
    for session in (free, pinned):
        advance(session, inputs(10), None)
    assert state(pinned) == state(free)
    assert len(pinned.online.call(5).cores) == 2 and os.sched_getaffinity(0) == before


def test_other_plans_of_the_job_see_and_change_the_same_variables(owning):
    owning()
    weights, total = forms.weights, variable("total", (None, "hidden"))
    others = {"look": {total: (forms.data @ weights).sum(0)}, "halve": {weights: weights * 0.5}}
    plans = {**plans_of("rbm", "float32"), **{n: cut(with_precision(p, "float32")) for n, p in others.items()}}
    job = Job(plans, {"step": 5, "look": 20, "halve": 20}, {"visible": 67, "hidden": 41}, "float32", 2, True)
    seen = {engine(job): [] for engine in (NativeSession, ReferenceSession)}
    for session, totals in seen.items():
        session.write("factor", 1.0)
        for plan in ("step", "look", "step", "look", "halve", "look", "step", "look", "write", "look"):
            if plan == "write":
                session.write("weights", 0.25)
            else:
                session.run(plan, inputs(20), None, Steps(settings=SETTINGS))
                totals += [session.read("total"), session.read("weights")[0]]
    np.testing.assert_allclose(*seen.values(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["autoencoder", "rbm"])
def test_threads_meet_once_a_step_and_every_update_shares_a_pass(owning, name):
    owning()
    online = begin(NativeSession, name, "float32", 1, 2).online
    lowering = online.lowering
    kernels = dict.fromkeys(["fetch", "add", *lowering.sweeps, *lowering.epilogues], 1)
    assert OnlineTasks(online.memory, kernels, online.sizes).of_step(1).count((BARRIER,)) == 1
    assert len(lowering.sweeps) == 3


def strategy_for(name, visible, hidden, rows, precision="float32"):
    sizes = {"visible": visible, "hidden": hidden, "rows": rows, "chains": 16}
    return chosen_strategy(AVX512_BF16, plans_of(name, precision)["step"], tuple(sizes.items()))


def test_a_second_thread_is_taken_only_where_it_pays():
    assert strategy_for("autoencoder", 64, 30, 1).useful_threads(64) == 1
    assert strategy_for("autoencoder", 400, 400, 1).useful_threads(2) == 2
    assert strategy_for("autoencoder", 4096, 4096, 1).useful_threads(64) == 64


def test_other_shapes_and_forms_are_left_to_the_general_path():
    assert strategy_for("rbm", 784, 256, 10, "bfloat16")
    assert not strategy_for("rbm", 784, 256, 16)
    assert not strategy_for("rbm", 784, 256, 10, "int8")
    assert not strategy_for("autoencoder", 64, 30, 15)  # the general path is faster
    assert not strategy_for("chains", 784, 256, 10)  # too many chains
    weights, square = forms.weights, variable("square", ("visible", "visible"))
    normed = {weights: weights / (weights * weights).sum(0) + forms.data.T @ (forms.data @ weights)}
    ring = {square: square + forms.data.T @ forms.data}
    assert not any(lowerings(plan) for plan in (sigmoid_plan(1, "float32"), cut(normed), cut(ring)))


def test_kernels_stay_inside_their_arrays():
    assert run_script("online_jobs", str(SEEDS)) == SEEDS * len(PRECISIONS)


@pytest.mark.filterwarnings("ignore:.*learned nothing")
def test_fit_takes_one_example_at_a_time_in_float32():
    settings = {"n_components": 200, "batch_size": 1, "n_iter": 2, "learning_rate": 0.05, "random_state": 0}
    rows = inputs(40, 200)["data"]
    found, expected = (SparseAutoencoder(engine=e, **settings).fit(rows) for e in ("native", "reference"))
    assert (found.engine_, found.precision_, found.n_steps_) == ("native", "float32", 80)
    assert strategy_for("autoencoder", 200, 200, 1)
    assert distance(found.components_, expected.components_) < 1e-4
