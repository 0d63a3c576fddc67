"""deeppre among other code: pools of processes and threads, and the state that a whole process shares."""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from engine_jobs import make_rows
from threadpoolctl import threadpool_info, threadpool_limits

from deeppre import RBM, Stack
from deeppre.blas import one_blas_thread
from deeppre.store.checkpoint import read_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::deeppre.errors.HealthWarning")
X = make_rows(300, 20)
OPTIONS = {"n_iter": 3, "n_jobs": 2, "precision": "float32"}
FORK = multiprocessing.get_context("fork")


def models():
    return [RBM(9, random_state=seed, **OPTIONS) for seed in range(3)]


def in_pool(pool):
    with pool:
        return [future.result(60) for future in [pool.submit(model.fit, X) for model in models()]]


POOLS = {
    "fork": lambda: in_pool(ProcessPoolExecutor(2, FORK)),
    "spawn": lambda: in_pool(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))),
    "threads": lambda: in_pool(ThreadPoolExecutor(3)),
    "joblib": lambda: joblib.Parallel(2, idle_worker_timeout=1)(joblib.delayed(model.fit)(X) for model in models()),
}


@pytest.mark.parametrize("pool", POOLS)
def test_workers_learn_what_their_parent_has(pool):
    expected = [model.fit(X) for model in models()]
    for one, other in zip(POOLS[pool](), expected, strict=True):
        assert (one.engine_, one.precision_) == ("native", "float32")
        np.testing.assert_array_equal(one.transform(X), other.transform(X))


def process_state():
    return {
        "handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "cpus": joblib.cpu_count(),
        "pools": threadpool_info(),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tobytes()),  # noqa: NPY002
        "subnormals": float(np.float32(1e-30) * np.float32(1e-10)),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": (logging.root.level, list(logging.root.handlers)),
    }


def test_no_state_of_the_process_changes(tmp_path):
    def work():
        stack = Stack([20, 9, 4], pin_threads=True, checkpoint=tmp_path / "c", **OPTIONS).fit(X)
        stack.finetune(X, optimizer="lbfgs").save(tmp_path / "m.h5")
        stack.score(X)

    import scipy.optimize  # noqa: F401  (it brings a BLAS of its own)

    before = process_state()
    work()
    assert process_state() == before


def test_fits_that_overlap_give_blas_its_threads_back():
    with threadpool_limits(2, "blas"):
        before, first, second = threadpool_info(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert {pool["num_threads"] for pool in threadpool_info() if pool["internal_api"] == "openblas"} == {1}
        second.__exit__(None, None, None)
        assert threadpool_info() == before


def test_sigterm_saves_and_then_ends_a_script_as_it_would_have(tmp_path):
    def script():
        def terminate(record):
            os.kill(os.getpid(), signal.SIGTERM)

        RBM(9, checkpoint=tmp_path / "c", callback=terminate, **OPTIONS).fit(X)

    (child := FORK.Process(target=script)).start()
    child.join(60)
    assert child.exitcode == -signal.SIGTERM and read_checkpoint(tmp_path / "c").tasks[0].live.steps == 19


def test_a_thousand_fits_leak_no_memory_thread_or_file(tmp_path):
    """In a process of their own, whose heap other tests have not left in pieces."""
    script = Path(__file__).with_name("thousand_fits.py")
    growth = np.array(subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True).split(), int)
    assert (growth <= [0, 0, 500, 5 << 20]).all(), growth


def test_killed_jobs_resume_to_the_same_bytes(tmp_path):
    script = Path(__file__).parents[1] / "benchmarks" / "kills.py"
    result = subprocess.run([sys.executable, script, "--quick", "--folder", tmp_path], capture_output=True, text=True)
    assert result.returncode == 0 and "3 kills" in result.stdout, result.stderr
