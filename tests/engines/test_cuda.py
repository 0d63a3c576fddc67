"""What only the cuda engine has: tiles, transfers, graphs and its messages. They run on a GPU or in the interpreter."""

import linecache
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from engine_jobs import SETTINGS, distance, make_rows, parameters, start, step_of, train

import deeppre
from deeppre.engines.base import Job, Steps
from deeppre.engines.cuda import schedule, tiles
from deeppre.engines.cuda.session import CudaSession
from deeppre.engines.cuda.tiles import Tile
from deeppre.engines.reference import ReferenceSession
from deeppre.errors import UsageError
from deeppre.plan.graph import ROWS, batch, exp, output, uniform, variable
from deeppre.plan.stages import cut

torch = pytest.importorskip("torch", reason="the cuda extra is not installed")
triton = pytest.importorskip("triton", reason="the cuda extra is not installed")

from deeppre.engines.cuda import device, kernels, runner, transfers  # noqa: E402

AUTOENCODER, RBM = step_of("autoencoder", "sgd", False), step_of("rbm", "sgd", False)
on_a_gpu = pytest.mark.skipif(triton.knobs.runtime.interpret, reason="too large for the interpreter; needs a GPU")


def assert_follows_the_reference(step, precision, rows, hidden, batch_size):
    with closing(start(CudaSession, step, precision, rows, hidden, batch_size)) as session:
        found = train(session, rows)
    for name, expected in train(start(ReferenceSession, step, precision, rows, hidden, batch_size), rows).items():
        assert distance(found[name], expected) < (0.02 if precision == "bfloat16" else 2e-3), name
    return session, found


def run_python(code, **variables):
    """In a process where Triton compiles, which cannot be changed once it is imported."""
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("step", "tile"),
    [
        (AUTOENCODER, Tile(64, 64, 16, split=2, pieces=2, tma=True)),
        (RBM, Tile(64, 32, 32, split=2, pieces=4, transposed=True)),
        (AUTOENCODER, Tile(32, 64, 64, pieces=2, tma=True, transposed=True)),
    ],
)
def test_the_tiles_of_large_jobs_follow_the_reference(monkeypatch, step, tile):
    monkeypatch.setattr(tiles, "level_tile", lambda *_: tile)
    monkeypatch.setattr(schedule, "MERGED_VALUES", 0)
    session, _ = assert_follows_the_reference(step, "bfloat16", make_rows(130, 70), 40, 70)
    *multiplying, preparing = session.schedules["step"].step
    assert multiplying[0].parts[0].tile == tile
    assert preparing.ahead and not preparing.parts


@on_a_gpu
@pytest.mark.parametrize(
    ("step", "precision", "visible", "hidden", "batch_size"),
    [
        (AUTOENCODER, "bfloat16", 1024, 512, 10_000),
        (AUTOENCODER, "bfloat16", 1000, 4001, 1000),
        (AUTOENCODER, "bfloat16", 201, 99, 9001),
        (AUTOENCODER, "float32", 333, 2100, 700),
        (RBM, "bfloat16", 1024, 4096, 200),
        (RBM, "bfloat16", 4999, 101, 17),
    ],
)
def test_large_jobs_follow_the_reference_and_repeat_to_the_bit(step, precision, visible, hidden, batch_size):
    rows = make_rows(3 * batch_size - 5, visible)
    _, first = assert_follows_the_reference(step, precision, rows, hidden, batch_size)
    with closing(start(CudaSession, step, precision, rows, hidden, batch_size)) as again:
        again.keep(rows)
        np.testing.assert_equal(train(again, rows), first)


@on_a_gpu
@pytest.mark.parametrize(("visible", "hidden", "batch_size"), [(784, 196, 100), (1024, 512, 4000), (3000, 100, 10)])
def test_overlapping_kernels_give_the_bits_of_kernels_run_in_turn(monkeypatch, visible, hidden, batch_size):
    rows = make_rows(5000, visible)
    order = np.random.default_rng(0).integers(len(rows), size=300 * batch_size)
    results = []
    for in_turn in (False, True):
        if in_turn:
            monkeypatch.setattr(tiles.Chip, "is_hopper_or_later", False)
            kernels._compile.cache_clear()
        with closing(start(CudaSession, AUTOENCODER, "bfloat16", rows, hidden, batch_size)) as session:
            session.keep(rows)
            session.run("step", {"data": rows}, order, Steps(1, 7, SETTINGS))
            results.append(parameters(session))
    kernels._compile.cache_clear()
    assert np.isfinite(results[0]["weights"]).all()
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("transposed", [False, True])
def test_reductions_along_either_axis_and_random_numbers(monkeypatch, transposed):
    """No model takes a row's maximum or reduces to a scalar, but a plan may."""
    monkeypatch.setattr(tiles, "level_tile", lambda *_: Tile(32, 32, 32, pieces=2, transposed=transposed))
    logits = batch("data", "visible") @ variable("weights", ("visible", "hidden"))
    powers = exp(logits - logits.max(1).T)
    result = powers / powers.sum(1).T + uniform(logits, stream=3) + (-abs(logits)).max(0).sum(1)
    plans = {"it": cut({output("result", "hidden"): result})}
    assert result.axes == (ROWS, "hidden")
    rows, found = make_rows(70, 9), []
    for engine in (CudaSession, ReferenceSession):
        with closing(engine(Job(plans, {"it": 40}, {"visible": 9, "hidden": 50}, "float32", 1))) as session:
            session.write("weights", np.random.default_rng(0).normal(size=(9, 50)))
            found.append(np.empty((70, 50), np.float32))
            session.run("it", {"data": rows, "result": found[-1]}, None, Steps(seed=5))
    np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_kept_and_streamed_rows_give_the_same_bits_however_they_are_cut(monkeypatch, dtype):
    rows = (make_rows(43, 19) * (255 if dtype == np.uint8 else 1)).astype(dtype)
    with closing(start(CudaSession, RBM, "bfloat16", rows, 9, 6)) as session:
        expected = train(session, rows)
    monkeypatch.setattr(transfers, "CHUNK_BYTES", 18 * 19 * 4)
    monkeypatch.setattr(transfers, "PIECE_BYTES", 100)
    monkeypatch.setattr(runner, "CHUNK_STEPS", 3)
    for keep in (False, True):
        with closing(start(CudaSession, RBM, "bfloat16", rows, 9, 6, threads=2)) as session:
            if keep:
                session.keep(rows)
            np.testing.assert_equal(train(session, rows), expected)
            used = session.runner("step", {"data": rows})
            on_device = (used.resident if keep else used.staging.tensors)["data"]
            assert on_device.dtype == (torch.uint8 if dtype == np.uint8 else torch.float32)
        assert session.wait_seconds > 0


def test_rows_that_change_are_never_stale():
    """A buffer is refilled between calls, first beside a kept array and then after it was kept itself."""
    buffer, kept = make_rows(12, 19), make_rows(12, 19, seed=9)
    sessions = [start(engine, AUTOENCODER, "float32", buffer, 9, 12) for engine in (CudaSession, ReferenceSession)]
    for session in sessions:
        for seed, (promised, used) in enumerate([(kept, buffer), (buffer, buffer), (buffer, buffer), (kept, buffer)]):
            buffer[:] = make_rows(12, 19, seed)
            session.keep(promised)
            session.run("step", {"data": used}, None, Steps(1, 7, SETTINGS))
        buffer[:] = np.nan  # the device may still be working, but not from this memory
    for name, expected in parameters(sessions[1]).items():
        np.testing.assert_allclose(sessions[0].read(name), expected, atol=1e-5)
    sessions[0].close()


def test_data_that_does_not_fit_is_streamed(monkeypatch):
    rows = make_rows(12, 19)
    with closing(start(CudaSession, RBM, "float32", rows, 9, 12)) as session:
        monkeypatch.setattr(session.device, "free_bytes", lambda: rows.nbytes)
        session.keep(rows)
        assert session.runner("step", {"data": rows}).streamed == ["data"]


def test_rates_and_row_counts_compile_nothing():
    kernels_so_far = []
    for n_rows, rate in ((8, 0.1), (13, 0.02)):
        model = deeppre.RBM(n_components=5, batch_size=8, n_iter=1, optimizer="sgd", learning_rate=rate, engine="cuda")
        model.fit(make_rows(n_rows, 11))
        kernels_so_far.append({name for name in linecache.cache if name.startswith("<deeppre kernel")})
    assert kernels_so_far[0] and kernels_so_far[0] == kernels_so_far[1]


@pytest.mark.parametrize("batch_size", [10, 15])  # with and without a short batch, which keeps epochs apart
def test_fit_equals_the_reference_and_moves_to_the_cpu(tmp_path, batch_size):
    rows = make_rows(20, 11)
    options = {"n_components": 5, "batch_size": batch_size, "n_iter": 5, "precision": "float32", "random_state": 0}
    found, expected = (deeppre.RBM(engine=engine, **options).fit(rows) for engine in ("cuda", "reference"))
    assert (found.engine_, found.precision_, found.n_steps_) == ("cuda", "float32", 10)
    np.testing.assert_allclose(found.components_, expected.components_, atol=1e-4)
    found.save(tmp_path / "model.h5")
    moved = deeppre.load(tmp_path / "model.h5").set_params(engine="reference")
    np.testing.assert_allclose(moved.transform(rows), found.transform(rows), atol=1e-5)


def test_too_little_memory_is_one_message(monkeypatch):
    def refuse(*_):
        raise torch.OutOfMemoryError

    if triton.knobs.runtime.interpret:
        monkeypatch.setattr(device.Interpreter, "zeros", refuse)
    with pytest.raises(UsageError, match="too little free memory for 11 x 4096 units in batches of 100000000 rows"):
        rows = make_rows(5, 11)
        train(start(CudaSession, RBM, "bfloat16", rows, 4096, 10**8), rows)


@pytest.mark.parametrize(
    ("setup", "message"),
    [("sys.modules['triton'] = None", "deeppre[cuda]"), ("", "no NVIDIA GPU" if torch.version.cuda else "CUDA build")],
)
def test_a_missing_extra_or_device_is_one_message(setup, message):
    code = f"""
import sys
{setup}
from deeppre.engines import UsageError, engine_class
engine = engine_class("cuda")
assert "torch" not in sys.modules
try:
    engine.precisions()
except UsageError as error:
    print(error)
"""
    assert message in run_python(code, CUDA_VISIBLE_DEVICES="")


def test_every_kernel_compiles_ahead_of_time():
    """Each plan of each model and optimizer, and each tile that the rule can choose, for sm_90; some for sm_86."""
    code = """
from deeppre.engines.base import Job
from deeppre.engines.cuda import kernels, layout, schedule, source, tiles
from engine_jobs import sigmoid_plan
from engine_jobs import step_of
from deeppre.models.steps import training_plans
from deeppre.plan.stages import cut
from plan_forms import selection

def plans(model, optimizer, precision, *names):
    found = training_plans(step_of(model, optimizer, optimizer == "adam"), precision)
    return {name: found[name] for name in ("step", *names)}

A10 = tiles.Chip(86, 72, 101376)
work = []
for chip, chosen, visible, hidden, batch_size, dtype in [
    (tiles.H100, plans("autoencoder", "sgd", "bfloat16"), 1024, 512, 10000, "float32"),
    (tiles.H100, plans("rbm", "momentum", "bfloat16"), 1024, 4096, 200, "float32"),
    (tiles.H100, plans("autoencoder", "adam", "bfloat16", "check"), 784, 196, 100, "uint8"),
    (tiles.H100, plans("rbm", "adam", "bfloat16"), 201, 99, 9001, "uint8"),
    (tiles.H100, plans("rbm", "sgd", "float32"), 1, 1, 1, "float32"),
    (tiles.H100, {"chain": sigmoid_plan(1, "float32")}, 784, 500, 2048, "float32"),
    (tiles.H100, {"selection": cut(selection())}, 1, 3000, 200, "float32"),
    (A10, plans("rbm", "sgd", "bfloat16"), 1024, 2048, 200, "float32"),
]:
    sizes = {"visible": visible, "hidden": hidden, "units0": visible, "units1": hidden, "one": 1}
    job = Job(chosen, dict.fromkeys(chosen, batch_size), sizes, "", 1)
    for name in chosen:
        plan = schedule.LaunchSchedule(layout.DeviceLayout(job, name), chip)
        work += [(source.kernel_source(plan, launch, {"data": dtype}), chip) for launch in plan.opening + plan.step]
for text, chip in work:
    kernel = kernels.compiled(text, chip)
    ptx = kernel.asm["ptx"]
    assert kernel.asm["cubin"] and kernel.metadata.shared <= chip.shared_bytes, (kernel.metadata.shared, chip)
    assert f".target sm_{chip.architecture}" in ptx
    assert ("griddepcontrol.wait" in ptx) == (chip is tiles.H100)
    assert "tf32" not in ptx and "add.f32" not in "".join(line for line in ptx.splitlines() if "atom." in line)
    print("tensor cores" if "wgmma.mma_async" in ptx else "other")
"""
    assert run_python(code).count("tensor cores") >= 16
