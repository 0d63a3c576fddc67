"""However the work is shared, the bits are the same; and the threads that do it behave as guests in the process."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine_jobs import SETTINGS, make_rows, start, train
from engines.native.jobs import AUTOENCODER, RBM, TOLERANCES, gap_to_reference, run_script, state

from deeppre.engines.base import Steps
from deeppre.engines.native.blocking import CHUNK
from deeppre.engines.native.session import NativeSession

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")
SHAPES = {  # visible, hidden, batch size
    "own rows": (21, 19, 2688),  # which 2, 3 and 7 threads divide evenly
    "columns": (203, 411, 17),
    "both ways": (115, 67, 150),
    "long batch": (19, 50, 4 * CHUNK + 77),  # summed in chunks even at four values a lane
    "long width": (4 * CHUNK + 77, 19, 35),
}


@pytest.mark.parametrize("precision", NativeSession.precisions())
@pytest.mark.parametrize("shape", SHAPES)
def test_neither_threads_nor_calls_change_a_bit(shape, precision):
    visible, hidden, batch_size = SHAPES[shape]
    step = RBM if shape.startswith("long") else AUTOENCODER
    rows = make_rows(2 * batch_size + 5, visible)
    alone = start(NativeSession, step, precision, rows, hidden, batch_size)
    assert gap_to_reference(alone, step, rows) < TOLERANCES[precision]
    expected, order = state(alone), np.random.default_rng(2).permutation(len(rows))  # as in `train`
    for threads, calls in [(2, 1), (3, 3), (7, 2), (64, 1)]:
        session = start(NativeSession, step, precision, rows, hidden, batch_size, threads)
        for n, part in enumerate(np.split(order, batch_size * np.arange(1, calls))):
            session.run("step", {"data": rows}, part, Steps(1 + n, 7, SETTINGS))
        assert session.bound["step"].call(batch_size).threads == threads
        assert [name for name, bits in state(session).items() if bits != expected[name]] == [], threads


def trained(threads, passes=1):
    rows = make_rows(100, 67)
    session = start(NativeSession, AUTOENCODER, "float32", rows, 53, 20, threads)
    for _ in range(passes):
        train(session, rows)
    return state(session)


def assert_passes_in_a_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_forked_child_starts_its_own_threads():
    rows = make_rows(100, 67)
    inherited, expected = start(NativeSession, AUTOENCODER, "float32", rows, 53, 20, 3), trained(3, passes=2)
    train(inherited, rows)

    def carry_on():
        train(inherited, rows)
        assert state(inherited) == trained(3, passes=2) == expected

    assert_passes_in_a_fork(carry_on)


def test_python_threads_may_train_at_once():
    expected = trained(1, passes=20)
    with ThreadPoolExecutor(4) as pool:
        assert all(found == expected for found in pool.map(trained, [3, 2, 1, 4] * 2, [20] * 8))


def test_workers_are_woken_wherever_they_are_in_falling_asleep():
    rows = make_rows(20, 67)
    sessions = [start(NativeSession, AUTOENCODER, "float32", rows, 53, 20, threads) for threads in (1, 2, 4)]
    for pause in np.geomspace(1e-5, 1e-2, 100):
        time.sleep(pause)
        for session in sessions:
            train(session, rows)
    assert state(sessions[0]) == state(sessions[1]) == state(sessions[2])


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to confine threads to one core")
def test_waiting_threads_give_way_on_a_crowded_core():
    """Were they only to spin, each of these hundreds of barriers would use up a time slice for every thread."""

    def crowd():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        before = time.process_time()
        assert trained(16, passes=10) == expected
        assert time.process_time() - before < 5

    expected = trained(1, passes=10)
    assert_passes_in_a_fork(crowd)


def test_a_thousand_sessions_leak_no_thread_file_or_memory():
    """In a process of its own, where nothing else comes or goes."""
    growth = run_script("many_sessions", "1000")
    assert growth["threads"] == growth["files"] == 0
    assert growth["objects"] < 1000 and growth["bytes"] < 10 << 20  # one session has ten times its share of either


@pytest.mark.parametrize("threads", [1, 2])
def test_the_caller_keeps_its_subnormal_numbers(threads):
    trained(threads)
    smallest = np.array([1], np.uint32).view(np.float32)
    assert (smallest + smallest).view(np.uint32) == 2
