"""Compiled kernels are kept on disk, serve every shape, and are run only if they are what was asked for."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine_jobs import SETTINGS, make_rows, start
from engines.native.jobs import AUTOENCODER, RUNNABLE, TOLERANCES, run_script

from deeppre.engines.base import Job, Steps
from deeppre.engines.native import compiler
from deeppre.engines.native.codegen.builder import I64, Code
from deeppre.engines.native.codegen.stages import write_stages
from deeppre.engines.native.instruction_sets import PORTABLE, chosen
from deeppre.engines.native.layouts import PLAIN
from deeppre.engines.native.session import NativeSession
from deeppre.plan.graph import batch, copy, output, setting, uniform, variable
from deeppre.plan.stages import cut


@pytest.fixture
def call(monkeypatch, tmp_path):
    """Calls a routine as a new process would, with an empty cache at first. If it is compiled, it gives `answer`."""
    monkeypatch.setenv("DEEPPRE_CACHE_DIR", str(tmp_path))

    def call(answer, isa=PORTABLE, description="answer"):
        def write(module, isa):
            code = Code(module, "answer", [], isa.lanes, returns=I64)
            code.finish(code.value(answer))

        with monkeypatch.context() as patch:
            patch.setattr(compiler, "_loaded", {})
            return ctypes.CFUNCTYPE(ctypes.c_int64)(*compiler.compiled(isa, description, write, ["answer"]))()

    return call


def cache_entries(folder):
    """When each was written. Every compilation writes one."""
    return {entry: entry.stat().st_mtime_ns for entry in folder.iterdir()}


def test_processes_fill_one_cache_at_once_and_a_later_one_compiles_nothing(tmp_path):
    def process(seed):
        return run_script(
            "jobs", "float32", DEEPPRE_ISA="portable", DEEPPRE_CACHE_DIR=str(tmp_path), PYTHONHASHSEED=seed
        )

    with ThreadPoolExecutor() as pool:
        racers = list(pool.map(process, "1234"))
    entries, later = cache_entries(tmp_path), process("5")
    assert entries and all(entry.suffix == ".kernels" for entry in entries)
    assert cache_entries(tmp_path) == entries
    assert all(later == racer for racer in racers)
    assert later["gap"] < TOLERANCES["float32"]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:32], lambda b: b[:-1], lambda b: b + b"\0", lambda b: b[:99] + b"?" + b[100:]],
    ids=["empty", "seal only", "truncated", "extended", "altered"],
)
def test_a_damaged_entry_is_rebuilt(call, tmp_path, damage):
    assert (call(1), call(2)) == (1, 1)
    [entry] = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (call(3), call(4)) == (3, 3)


@pytest.mark.parametrize(
    "other", [{"description": "other"}, {"isa": next(iter(RUNNABLE.values()))}], ids=["routine", "isa"]
)
def test_an_entry_under_another_name_is_rebuilt(call, tmp_path, other):
    if other.get("isa") is PORTABLE:
        pytest.skip("this CPU has only one instruction set")
    call(1)
    [entry] = tmp_path.iterdir()
    assert call(2, **other) == 2
    [foreign] = set(tmp_path.iterdir()) - {entry}
    entry.write_bytes(foreign.read_bytes())
    assert (call(3), call(4)) == (3, 3)


def test_plans_that_differ_only_in_their_operands_have_their_own_kernels():
    a, b = (variable(name, ("visible", "hidden")) for name in "ab")
    x, ones = copy(batch("data", "visible")), np.ones((1, 3), np.float32)
    for first, second in ((a, b), (b, a)):
        plan = cut({output("result", "hidden"): (x @ first) * (x @ second), a: variable("new", (None, "hidden"))})
        session = NativeSession(Job({"step": plan}, {"step": 1}, {"visible": 3, "hidden": 3}, "float32", 1))
        session.write("new", 1.0)
        session.run("step", {"data": ones, "result": np.empty_like(ones)}, None, Steps())
        assert (session.read("a").sum(), session.read("b").sum()) == (9, 0)


def test_a_changed_generator_retires_the_entries(call, monkeypatch):
    call(1)
    monkeypatch.setattr(compiler, "_GENERATOR", "another version")
    assert call(2) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(call, monkeypatch, tmp_path):
    (tmp_path / "file").touch()  # unlike a folder's permissions, this stops root too
    monkeypatch.setenv("DEEPPRE_CACHE_DIR", str(tmp_path / "file" / "kernels"))
    assert (call(1), call(2)) == (1, 2)


@pytest.mark.parametrize("precision", NativeSession.precisions())
def test_sizes_rates_rows_and_threads_compile_nothing(monkeypatch, precision):
    monkeypatch.setenv("DEEPPRE_ISA", chosen().name)  # with AMX, the batch size would choose between two

    def train(n_rows, visible, hidden, batch_size, threads, rate):
        rows = make_rows(n_rows, visible)
        session = start(NativeSession, AUTOENCODER, precision, rows, hidden, batch_size, threads)
        session.run("step", {"data": rows}, None, Steps(settings=SETTINGS | {"learning_rate": rate}))

    train(32, 16, 16, 16, 1, 0.1)
    before = set(compiler._loaded)
    train(301, 700, 3, 130, 2, 0.003)
    assert before and set(compiler._loaded) == before


def test_stages_that_differ_only_in_their_arrays_and_streams_share_a_body():
    def bodies(depth):
        x = batch("data", "units0")
        for n in range(depth):
            x = copy(x) @ variable(f"weights{n}", (f"units{n}", f"units{n + 1}")) * setting(f"gain{n}")
            x = x + uniform(x, n)
        plan, module = cut({output("result", f"units{depth}"): x}), []
        write_stages(module, PORTABLE, plan, {node: (PLAIN,) for node in plan.arrays if node.op != "output"})
        return sum("fmul" in function.text for function in module), len(plan.stages)

    assert (bodies(2), bodies(9)) == ((2, 3), (2, 10))
