"""The three ways to share a batch, pinning, and stopping a long call."""

import ctypes
import os
import signal
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import plan_forms as forms
import pytest
from engine_jobs import make_rows, start, train
from engines.native.jobs import AUTOENCODER, RBM, TOLERANCES, gap_to_reference, state

from deeppre.engines.native import binding, blocking, schedule
from deeppre.engines.native.session import NativeSession
from deeppre.engines.native.sharing import SHARINGS
from deeppre.errors import UsageError

KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4, ctypes.c_int32, ctypes.c_int64)
needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="threads cannot be pinned here")


def engine_with(**options):
    class Engine(NativeSession):
        def __init__(self, job):
            super().__init__(replace(job, **options))

    return Engine


@pytest.mark.parametrize("precision", NativeSession.precisions())
@pytest.mark.parametrize(
    ("step", "visible", "hidden", "batch_size", "split"),
    [(AUTOENCODER, 21, 19, 4391, True), (RBM, 9, 35, 4100, True), (AUTOENCODER, 230, 200, 1536, False)],
)
def test_who_ran_a_block_changes_no_bit(precision, step, visible, hidden, batch_size, split):
    rows = make_rows(2 * batch_size + 601, visible)
    alone = start(NativeSession, step, precision, rows, hidden, batch_size)
    assert gap_to_reference(alone, step, rows) < TOLERANCES[precision]
    if not alone.isa.multipliers[precision].by_library and precision == "float32":
        assert bool(alone.bound["step"].split) == split
    for sharing in SHARINGS:
        for threads in (2, 3):
            session = start(engine_with(sharing=sharing), step, precision, rows, hidden, batch_size, threads)
            train(session, rows)
            assert session.bound["step"].sharing == sharing
            assert state(session) == state(alone), (sharing, threads)


@pytest.mark.parametrize("precision", NativeSession.precisions())
def test_cutting_long_tasks_changes_no_bit(monkeypatch, precision):
    rows, states, counts = make_rows(900, 230), [], []
    for longest in (blocking.LONGEST_TASK, 500):
        for module in (blocking, schedule):
            monkeypatch.setattr(module, "LONGEST_TASK", longest)
        made = []
        monkeypatch.setattr(binding, "_schedule", partial(uncached_schedule, made))
        session = start(NativeSession, AUTOENCODER, precision, rows, 400, 768, 2)
        train(session, rows)
        states.append(state(session))
        counts.append(sum(len(block) for each in made for phase in each.phases for own in phase for block in own))
    assert states[0] == states[1] and counts[1] > counts[0]


def uncached_schedule(made, isa, plan, sizes, *rest):
    made.append(schedule.make_schedule(isa, plan, dict(sizes), *rest))
    return made[-1]


def watched(before_task, threads=2, **options):
    """A session and its step. `before_task` is called, on the thread that runs it, at each block of rows."""
    arrays = {"data": make_rows(4096, 16), "labels": np.zeros((4096, 1), np.uint8)}
    programs = {"step": forms.softmax_step()}
    session = forms.begin(engine_with(**options), "float32", programs, 4096, threads, visible=16, hidden=9)
    bound = session._bind("step")
    stage = next(stage for stage in bound.plan.stages if stage.products)
    kernel = KERNEL(bound.kernels[stage])
    session.watcher = KERNEL(lambda *arguments: (before_task(), kernel(*arguments))[1])
    bound.kernels[stage] = ctypes.cast(session.watcher, ctypes.c_void_p).value
    return session, partial(session.run, "step", arrays, steps=forms.steps(), order=None)


@pytest.mark.parametrize("sharing", SHARINGS)
def test_others_take_over_the_blocks_of_a_thread_that_is_held_up(sharing):
    """The caller's thread does not finish its first block until the worker has done more than half of them all."""
    dry_run = []
    watched(lambda: dry_run.append(1), sharing=sharing)[1]()
    caller, blocks, helped = threading.get_ident(), Counter(), threading.Event()

    def before_task():
        on_caller = threading.get_ident() == caller
        blocks[on_caller] += 1
        if blocks[False] > len(dry_run) / 2:
            helped.set()
        if on_caller and blocks[True] == 1:
            helped.wait(0.1 if sharing == "static" else 30)

    watched(before_task, sharing=sharing)[1]()
    assert helped.is_set() == (sharing != "static")
    assert sharing != "static" or blocks[True] == blocks[False] > 0


def test_an_unknown_way_of_sharing_is_refused():
    with pytest.raises(UsageError, match="static, queue, steal"):
        watched(print, sharing="fair")


@needs_affinity
@pytest.mark.parametrize("allowed", [1, 2])
@pytest.mark.parametrize("pinned", [False, True])
def test_pinned_threads_keep_to_the_callers_cores_and_get_their_own_back(pinned, allowed):
    inside, former = {}, os.sched_getaffinity(0)
    cores = set(sorted(former)[-allowed:])
    _, step = watched(
        lambda: inside.update({threading.get_native_id(): os.sched_getaffinity(0)}), 3, sharing="static", pinned=pinned
    )
    step()
    os.sched_setaffinity(0, cores)
    try:
        before = {thread: os.sched_getaffinity(thread) for thread in inside}
        step()
        assert {thread: os.sched_getaffinity(thread) for thread in inside} == before
    finally:
        os.sched_setaffinity(0, former)
    assert len(inside) == 3
    if pinned:
        assert all(len(own) == 1 for own in inside.values()) and set.union(*inside.values()) == cores
    else:
        assert inside == before


@pytest.mark.parametrize(("threads", "sharing"), [(1, "static"), (3, "static"), (3, "steal")])
@pytest.mark.parametrize("raises", [True, False])
def test_signals_are_handled_inside_a_long_step(monkeypatch, threads, sharing, raises):
    """The first block sends a signal, and no block goes on until its handler has run."""
    monkeypatch.setattr(binding, "LONG_CALL", 0)
    sent, handled = threading.Lock(), threading.Event()

    def handler(*_):
        handled.set()
        if raises:
            raise KeyboardInterrupt

    def before_task():
        if sent.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
            while raises and handled.wait(30) and not call.stopped:
                time.sleep(0.001)
        handled.wait(30)

    (session, step), (expected, plain_step) = (watched(hook, threads, sharing=sharing) for hook in (before_task, int))
    call, first = session.bound["step"].call(4096), forms.state(session)
    former = signal.signal(signal.SIGINT, handler)
    try:
        if raises:
            with pytest.raises(KeyboardInterrupt):
                step()
            np.testing.assert_equal(forms.state(session), first)  # it never came to the update
        step()
    finally:
        signal.signal(signal.SIGINT, former)
    plain_step()
    assert handled.is_set() and state(session) == state(expected)
    assert not any(thread.name.startswith("deeppre-lead") for thread in threading.enumerate())
