"""What is particular to the MKL engine; test_engines.py checks its results."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import numpy as np
import pytest
from engine_jobs import distance, make_rows, peak_bytes_of_a_step, runnable, start, step_of, train
from llvmlite import binding

from deeppre.engines import reference
from deeppre.engines.mkl import evaluator, library
from deeppre.engines.mkl.epilogues import fuse
from deeppre.engines.mkl.session import GATHER_SHARE, MklSession
from deeppre.errors import UsageError
from deeppre.models import MODELS
from deeppre.plan.graph import RANDOM_OPS, Node

RBM = step_of("rbm", "sgd", False)


@pytest.fixture(autouse=True)
def needs_mkl():
    runnable("mkl")


@pytest.mark.parametrize("op", RANDOM_OPS)
def test_random_numbers_equal_the_reference_to_the_bit(op):
    node, key = Node(op, (), ("rows", "units"), 3), np.array([[0xDEADBEEF]], np.uint32)
    found, expected = np.empty((2, 300, 77), np.float32)
    evaluator.draw(node, key, found)
    reference.draw(node, key, 0, expected)
    np.testing.assert_array_equal(found, expected)


def test_bfloat16_is_rounded_to_the_nearest_and_ties_to_even():
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, -(1 + 2**-8 + 2**-20), 0, -np.inf], np.float32)
    bits = np.empty(5, library.BFLOAT16)
    evaluator.round_to_bfloat16(values, bits)
    assert list((bits.astype(np.int32) << 16).view(np.float32)) == [1, 1 + 2**-6, -(1 + 2**-7), 0, -np.inf]


@pytest.mark.parametrize("model", MODELS)
def test_float32_epilogues_never_widen(model):
    import numexpr

    session = start(MklSession, step_of(model, "adam", True), "float32", make_rows(20, 7), 5, 20)
    passes = [each for stage in session.job.plans["step"].stages for each in fuse(stage).passes]
    programs = [evaluator.compiled(each.text, "f" * len(each.operands)) for each in passes]
    signatures = {step[0].rpartition(b"_")[2] for program in programs for step in numexpr.disassemble(program)}
    assert b"fff" in signatures and not any(b"d" in signature for signature in signatures)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_step_allocates_a_small_fraction_of_a_batch(model, precision):
    assert peak_bytes_of_a_step(MklSession, step_of(model, "adam", True), precision, 2000, 256) < 2000 * 256 * 4 / 10


def test_a_large_batch_is_shared_out_and_thread_counts_are_restored():
    import numexpr

    rows, service = make_rows(3 * GATHER_SHARE // 256 + 1, 256), library.load().service
    before = numexpr.get_num_threads(), service.get_max_threads()
    sessions = [start(MklSession, RBM, "float32", rows, 40, len(rows), threads) for threads in (1, 3, 4)]
    expected = train(sessions[0], rows)["weights"]
    assert (numexpr.get_num_threads(), service.get_max_threads()) == before
    with ThreadPoolExecutor(2) as pool:  # two sessions at once, with different counts
        for found in pool.map(train, sessions[1:], [rows] * 2):
            assert distance(found["weights"], expected) < 1e-3
    assert (numexpr.get_num_threads(), service.get_max_threads()) == before


@pytest.mark.parametrize(
    ("amx", "batch_size", "first"), [(True, 1000, "bfloat16"), (True, 10, "float32"), (False, 1000, "float32")]
)
def test_auto_starts_in_bfloat16_only_where_it_pays(monkeypatch, amx, batch_size, first):
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: {"amx-bf16": amx})
    ladder = MklSession.ladder({"visible": 1024, "hidden": 512}, batch_size)
    assert (ladder[0], ladder[-1]) == (first, "float32")


def test_a_missing_library_is_explained(monkeypatch):
    monkeypatch.setattr("importlib.metadata.files", lambda name: None)
    with pytest.raises(UsageError, match="needs the packages mkl"):
        MklSession.precisions()


NEIGHBOURS = {
    "torch": "import torch; (torch.ones(300, 300) @ torch.ones(300, 300)).exp()",
    "sklearn": "from sklearn.cluster import KMeans; KMeans(3).fit(rows)",
}
SCRIPT = """
import multiprocessing, subprocess, sys
from engine_jobs import *
from engine_jobs import step_of

rows = make_rows(600, 300)
def weights(engine):
    session = start(engine_class(engine), step_of("rbm", "sgd", False), "float32", rows, 200, 300, threads=2)
    return train(session, rows)["weights"]
def check():
    assert distance(weights("mkl"), weights("reference")) < 1e-3
def check_in_a_fork():
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0

{before}
engine_class("mkl").precisions()
assert "mkl" not in sys.modules
check_in_a_fork()
environment = subprocess.check_output("env")
check()
assert subprocess.check_output("env") == environment
{after}
check()
check_in_a_fork()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("neighbour", NEIGHBOURS)
@pytest.mark.parametrize("when", ["before", "after"])
def test_other_openmp_users_and_forks_get_right_results_and_the_same_environment(neighbour, when):
    if not find_spec(neighbour):
        pytest.skip(f"{neighbour} is not installed")
    script = SCRIPT.format_map({"before": "", "after": "", when: NEIGHBOURS[neighbour]})
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KMP_")}
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=environment, check=True)


@pytest.mark.skipif(not which("valgrind"), reason="valgrind's CPU has no VNNI, so MKL loads its AVX2 kernels there")
def test_an_8_bit_product_that_saturates_is_found():
    script = """
import numpy as np
from deeppre.engines.mkl.library import has_exact_int8, load
print(load().multiply_int8(np.full((1, 64), 255, np.uint8), np.full((64, 1), 127, np.int8)).item(), has_exact_int8())
"""
    command = ["valgrind", "--quiet", "--tool=none", sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True).split() == ["1048544", "False"]


def test_the_8_bit_product_is_numpys_for_values_too_small_to_saturate():
    random = np.random.default_rng(0)
    left, right = random.integers(128, size=(5, 70), dtype=np.uint8), random.integers(-127, 128, (9, 70), np.int8).T
    np.testing.assert_array_equal(library.load().multiply_int8(left, right), left.astype(int) @ right)
