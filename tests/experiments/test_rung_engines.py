"""The engines that only the ablation runs are held to the reference, as the others are."""

import threading
from contextlib import closing

import numpy as np
import pytest
from engine_jobs import distance, make_rows, name_of, runnable, start, step_of, train

import deeppre
from deeppre.engines import ABLATION_ENGINES, engine_class
from deeppre.engines.loops import session as loops
from deeppre.engines.mkl import evaluator
from deeppre.engines.reference import ReferenceSession

ROWS = make_rows(170, 37)  # the last of three batches is short
STEPS = step_of("autoencoder", "adam", centred=True), step_of("rbm", "sgd", centred=False)


def changes(engine, step, threads=1):
    with closing(start(engine, step, "float32", ROWS, 21, 67, threads)) as session:
        return {**train(session, ROWS), "squared_error": session.read("squared_error")}


@pytest.mark.parametrize("step", STEPS, ids=name_of)
@pytest.mark.parametrize("name", ABLATION_ENGINES)
def test_training_follows_the_reference(name, step):
    found, expected = changes(runnable(name), step), changes(ReferenceSession, step)
    assert max(distance(found[key], expected[key]) for key in expected) < 1e-3


@pytest.mark.parametrize("step", STEPS, ids=name_of)
def test_loops_are_shared_among_threads_and_change_no_bit(step, monkeypatch):
    multiply, runners = loops.kernels.product(), set()
    monkeypatch.setattr(loops, "LEAST_SHARE", 1)
    monkeypatch.setattr(loops.kernels, "product", lambda: lambda *a: (runners.add(threading.get_ident()), multiply(*a)))
    serial = changes(engine_class("loops"), step)
    assert runners == {threading.get_ident()}
    parallel = changes(engine_class("loops"), step, threads=3)
    assert len(runners) > 1
    for key in serial:
        np.testing.assert_array_equal(parallel[key], serial[key])


def test_only_the_unfused_engine_makes_a_pass_and_an_array_for_each_operation(monkeypatch):
    evaluate, outs = evaluator.evaluate, []
    monkeypatch.setattr(evaluator, "evaluate", lambda *arguments: (outs.append(arguments[2]), evaluate(*arguments)))
    changes(runnable("mkl"), STEPS[0])
    fused, outs[:] = list(outs), []
    changes(runnable("mkl-unfused"), STEPS[0])
    assert len(outs) > 2 * len(fused)
    assert len({out.ctypes.data for out in outs}) == len(outs)
    assert len({out.ctypes.data for out in fused}) <= len(fused) / 3


@pytest.mark.parametrize("name", ABLATION_ENGINES)
def test_they_are_no_choice_of_a_users(name):
    with pytest.raises(deeppre.UsageError, match="engine must be one of"):
        deeppre.RBM(2, engine=name).fit(ROWS)
