import csv
import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows
from matplotlib.figure import Figure

from deeppre import UsageError
from deeppre.cli import main
from deeppre.data import order
from deeppre.engines import engine_class
from deeppre.experiments import ablate, ablation, loading, plot_ablation, trial, workload

NAMES = ["baseline", "threads", "mkl", "mkl-fused", "native", "native-bfloat16", "native-int8", "cuda"]
X = make_rows(600, 24)
JOB = {"layers": [24, 16, 8], "batch_size": 32, "max_steps": 60, "n_jobs": 2}
SMALL = "ablate --layers auto,8 --batch-size 32 --steps 4 --model autoencoder --rungs baseline,threads --threads 2"


@pytest.fixture(scope="module", autouse=True)
def quick():
    """No repeats, a rate that teaches tiny layers in few steps, and a loader whose chunks are 128 rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "MAX_REPEATS", 1)
        patch.setattr(ablation, "OPENMP_SPIN_SECONDS", 0)
        patch.setitem(workload.RATES, "adam", 0.02)
        for module in ablation, loading:
            patch.setattr(module, "ROUNDS", 1)
        for module in order, loading:
            patch.setattr(module, "WINDOW_VALUES", 128 * 24)
        yield


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.fixture(scope="module")
def whole():
    """Every rung of both models, and the sessions that trained them."""
    opened, begin = set(), trial.Trial.restart
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial.Trial, "restart", lambda self: (opened.add(self.session), begin(self)))
        result = ablate(X, **JOB, rungs=NAMES[:-1], limit=float("inf"), loader=False)
    return result, {(session.name, session.job.precision, session.threads) for session in opened}


def run(line, *more, status=0):
    result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def measured(table):
    return [rung for rung in table["rungs"] + table["half_cores"] if rung["reason"] is None]


def test_every_rung_learns_the_same(whole):
    result = whole[0]
    assert [table["model"] for table in ablation.tables_of(result)] == ["autoencoder", "rbm"]
    for table in result, result["rbm"]:
        assert [rung["name"] for rung in table["rungs"]] == [rung["name"] for rung in table["half_cores"]] == NAMES[:-1]
        costs = [rung["cost"] for rung in measured(table)]
        assert table["cost_spread"] == pytest.approx(max(costs) / min(costs) - 1)
        assert 0 < table["cost_spread"] < 0.02
        assert max(costs) < 0.97 * table["untrained_cost"]
        assert table["cost_steps"] == 60 and not any(rung["extrapolated"] for rung in measured(table))


def test_each_rung_runs_on_what_it_names(whole):
    result, opened = whole
    assert opened == {(rung["engine"], rung["precision"], rung["threads"]) for rung in measured(result)}
    assert [rung["threads"] for rung in result["rungs"] + result["half_cores"]] == [1, *[2] * 6, *[1] * 7]
    assert result["operations"] == 10 * (24 * 16 + 16 * 8) * 32 * 60
    for rung in measured(result):
        assert rung["speedup"] == pytest.approx(result["rungs"][0]["seconds"] / rung["seconds"])
        assert rung["operations_per_second"] == pytest.approx(result["operations"] / rung["seconds"])


def test_a_rung_that_trains_wrongly_shows_in_its_cost(monkeypatch):
    native, run_steps = engine_class("native"), engine_class("native").run

    def idle(self, plan, arrays, order, steps):
        run_steps(self, plan, arrays, order, replace(steps, settings={**steps.settings, "learning_rate": 0}))

    monkeypatch.setattr(native, "run", idle)
    result = ablate(X, **JOB, models="autoencoder", rungs=["baseline", "native"], loader=False)
    assert result["rungs"][1]["cost"] == pytest.approx(result["untrained_cost"]) and result["cost_spread"] > 0.02


def test_a_slow_rung_is_extrapolated_but_its_cost_is_measured(monkeypatch):
    seconds_for = trial.Trial.seconds_for

    def on_a_set_clock(self, steps):
        seconds_for(self, steps)
        return steps * (1.0 if self.session.name == "loops" else 0.01)

    job = {**JOB, "models": "autoencoder", "rungs": ["baseline", "native"], "loader": False}
    some_steps, all_steps = (ablate(X, **job | {"max_steps": n})["rungs"][1]["cost"] for n in (20, 60))
    monkeypatch.setattr(trial.Trial, "seconds_for", on_a_set_clock)
    result = ablate(X, **job, limit=40)
    slow, fast = result["rungs"]
    assert result["cost_steps"] == 20
    assert (slow["seconds"], slow["extrapolated"], slow["whole_job_cost"]) == (120, True, None)
    assert (fast["seconds"], fast["extrapolated"], fast["whole_job_cost"]) == (1.2, False, all_steps)
    assert slow["cost"] == pytest.approx(some_steps, 1e-3) and fast["cost"] == some_steps
    ax = plot_ablation(result, Figure().subplots())
    assert [bar.get_hatch() is not None for bar in ax.patches] == [True, False] * 2
    assert [bar.get_width() for bar in ax.patches] == [120, 1.2] * 2
    assert "~120 s, 1.00x" in [text.get_text() for text in ax.texts]
    assert "~4.00" in run(SMALL, "x.npy", "--limit", "2", "--no-loader").stdout


def test_repeated_rungs_take_turns_and_show_their_median_and_range(monkeypatch):
    order, times = [], iter([9, 1, 0.5, 7, 0.3, 2, 0.4] * 2)  # the first is the step that sizes the job

    def train(self, contender, name, steps):
        order.append(name)
        return ablation.Outcome([next(times)], 1.0)

    monkeypatch.setattr(ablation.RungTable, "_train", train)
    line = f"{SMALL} x.npy --repeat 3 --limit inf --no-loader"
    output = run(line, "--threads", "1", "--rungs", "baseline,native", "--out", "a.pdf", "--out", "a.json").output
    assert order[1:] == ["baseline", "native"] * 3
    assert "2.00 (1.00-7.00)" in output and "0.400 (0.300-0.500)" in output and "5.00x" in output
    (whiskers, _) = plot_ablation(json.loads(Path("a.json").read_text())).collections
    assert whiskers.get_segments()[0][:, 0].tolist() == [1, 7]
    assert b"/Type3" not in Path("a.pdf").read_bytes() and b"/FontFile2" in Path("a.pdf").read_bytes()


def test_a_lacking_rung_is_listed_with_the_reason(monkeypatch):
    def missing():
        raise UsageError("no wheel here")

    monkeypatch.setattr("deeppre.engines.mkl.library.locate", missing)
    monkeypatch.setattr(engine_class("cuda"), "precisions", missing)
    monkeypatch.setattr(engine_class("native"), "precisions", lambda: ("float32",))
    line = SMALL.replace("baseline,threads", "mkl,mkl-fused,native-int8,cuda") + " x.npy --no-loader --out a.png"
    rungs = json.loads(run(line, "--json").stdout)["rungs"]
    assert [(rung["seconds"], rung["cost"]) for rung in rungs] == [(None, None)] * 4
    assert "int8" in rungs.pop(2)["reason"] and [rung["reason"] for rung in rungs] == ["no wheel here"] * 3
    assert "mkl-fused did not run: no wheel here" in run(line, "--force").stdout


def test_the_interpreter_is_no_gpu(monkeypatch):
    pytest.importorskip("triton")
    pytest.importorskip("torch")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert "TRITON_INTERPRET" in ablate(X, **JOB, rungs="cuda", loader=False)["rungs"][0]["reason"]
    text = run("doctor").stdout
    assert "TRITON_INTERPRET" in text and "usable GPU" not in text


@pytest.mark.parametrize("data", [None, "x.h5"])
def test_the_loader_changes_no_batch(data, monkeypatch):
    with h5py.File("x.h5", "w") as file:
        file["x"] = 7 * X
    loaders, chunks = [], loading.Loader.chunks
    monkeypatch.setattr(loading.Loader, "chunks", lambda self, *epochs: loaders.append(self) or chunks(self, *epochs))
    off, on = ablate(data, **JOB, models="autoencoder", rungs="native", limit=float("inf"))["loader"]
    assert (off["name"], on["name"], on["engine"], len(loaders)) == ("off", "on", "native", 1)
    assert off["rows"] == on["rows"] == (600 if data else 512) and off["cost"] == on["cost"] > 0


def test_data_in_memory_has_no_loader_and_one_thread_has_no_half():
    result = ablate(X, **JOB | {"n_jobs": 1}, models="autoencoder", rungs="native")
    assert result["half_cores"] == [] and "in memory" in result["loader"][0]["reason"]


def test_the_files_hold_the_printed_result_and_names_stay_text():
    Path("x.npy").rename(name := '=SUM(1,2)"x.npy')
    printed = json.loads(run(f"{SMALL} --json --out r.json --out r.csv --out r.svg", name).stdout)
    assert json.loads(Path("r.json").read_text()) == printed and printed["data"] == name
    with open("r.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["comparison"] for row in rows] == ["rungs"] * 2 + ["half_cores"] * 2 + ["loader"] * 2
    assert {row["data"] for row in rows} == {f"'{name}"}
    assert float(rows[1]["seconds"]) == printed["rungs"][1]["seconds"]
    assert "baseline" in Path("r.svg").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--out r.csv", "--force"),
        ("r.csv --out r.csv --force", "is an input"),
        ("--out r.txt", "End its name in .json"),
        ("--out nowhere/r.png", "cannot be written"),
        ("--rungs native,fast", "no rung 'fast'"),
        ("--limit 0", "above 0"),
        ("--limit nan", "above 0"),
        ("--threads 0", "--threads"),
        ("--layers 8", "two or more widths"),
        ("x.npy --layers 9,4", "has 24 features"),
        ("--layers 1000000,1000000", "GiB"),
    ],
)
def test_a_mistake_is_refused_before_any_training(more, message, monkeypatch):
    monkeypatch.setattr(ablation, "train_stack", None)
    Path("r.csv").write_text("mine")
    assert message in run(f"ablate {more}", status=2).stderr
    assert Path("r.csv").read_text() == "mine"
