import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows
from matplotlib.figure import Figure

from deeppre import UsageError
from deeppre.cli import main
from deeppre.cpus import available_cpus
from deeppre.data import as_dataset
from deeppre.experiments import plot_sweep, ranks, sweep, sweeps, trial

TINY = sweeps.Scale({"autoencoder": (40, 20), "rbm": (48, 16)}, (16, 8), (40, 80), 200, 20, float("inf"))
OPTIONS = {"precision": "float32", "models": "rbm"}


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    monkeypatch.setattr(trial, "MAX_REPEATS", 1)
    monkeypatch.setattr(sweeps, "SMALL", TINY)
    monkeypatch.setattr(sweeps, "FULL", replace(TINY, data_rows=(60,)))
    monkeypatch.setattr(sweeps, "NETWORKS", ((16, 8), (25, 12)))
    monkeypatch.setattr(sweeps, "BATCH_SIZES", (25, 50))
    monkeypatch.setattr(sweeps, "patch_rows", lambda width, count, seed: as_dataset(make_rows(count, width)))


@pytest.fixture
def set_clock(monkeypatch):
    """Steps really run, but a row takes a second on one native thread, and ten in NumPy."""
    train = trial.Trial.train

    def on_a_set_clock(self, rows, order):
        train(self, rows, order)
        return len(order) * {"native": self.session.threads**-0.5, "reference": 10}[self.session.name]

    monkeypatch.setattr(trial.Trial, "train", on_a_set_clock)


@pytest.fixture
def launches(monkeypatch):
    """Stands in for mpiexec, and answers with what the list's `reply` makes of the number of ranks."""

    class Launches(list):
        reply = staticmethod(lambda count: (0, json.dumps({"layers": [{"seconds": 6 / count}]}), ""))

    def launch(command, **_):
        made.append(command)
        return subprocess.CompletedProcess(command, *made.reply(int(command[2])))

    made = Launches()
    monkeypatch.setattr(ranks, "find_launcher", lambda: "mpiexec")
    monkeypatch.setattr(ranks, "available_cpus", lambda: 3)
    monkeypatch.setattr(ranks, "run", launch)
    return made


def test_each_axis_varies_its_own_size_against_one_core_and_numpy(set_clock):
    result = sweep(["network", "data", "batch", "threads"], n_jobs=6, **OPTIONS)
    sizes = {
        axis: [(p["hidden"], p["rows"], p["batch_size"], p["cores"]) for p in result[axis]] for axis in sweeps.AXES[:4]
    }
    assert sizes == {
        "network": [(8, 48, 16, 6), (12, 48, 16, 6)],
        "data": [(8, 40, 20, 6), (8, 80, 20, 6)],
        "batch": [(8, 200, 25, 6), (8, 200, 50, 6)],
        "threads": [(8, 200, 20, cores) for cores in (1, 2, 4, 6)],
    }
    for point in (point for axis in sizes for point in result[axis]):
        rows, gain = point["rows"], point["cores"] ** 0.5
        keys = "seconds", "one_core_seconds", "numpy_seconds", "speedup", "efficiency", "speedup_over_numpy"
        np.testing.assert_allclose(
            [point[key] for key in keys], [rows / gain, rows, 10 * rows, gain, 1 / gain, 10 * gain]
        )
        assert (point["engine"], point["precision"], point["extrapolated"]) == ("native", "float32", [])
    ax = plot_sweep(result, "data", Figure().subplots())
    np.testing.assert_allclose([line.get_ydata()[1] for line in ax.lines], [800, 80, 80 / 6**0.5])
    assert [point["rows"] for point in sweep("data", full=True, **OPTIONS)["data"]] == [60]


@pytest.mark.skipif(available_cpus() < 2, reason="needs two CPUs")
def test_the_sweep_of_threads_gives_the_serial_share_of_a_whole_fit_and_its_limit(set_clock):
    one, two = sweep("threads", n_jobs=2, **OPTIONS)["threads"]
    assert one["serial_share"] is None and 0 < two["serial_share"] < 1
    assert two["speedup_limit"] == pytest.approx(2 / two["serial_share"] - 1)
    line = "sweep threads --model rbm --threads 2 --limit inf"
    assert "of the rbm's whole fit is serial" in CliRunner().invoke(main, line).stdout


def test_the_command_marks_what_it_extrapolates(set_clock, launches, tmp_path):
    outs = [f"--out={tmp_path / name}" for name in ("s.csv", "s.png")]
    line = "sweep data ranks --model rbm --precision float32 --threads 2 --limit 450"
    text = CliRunner().invoke(main, [*line.split(), *outs], catch_exceptions=False).stdout
    assert " 400 " in text and "~800" in text and "~ is extrapolated" in text
    with (tmp_path / "s.csv").open(newline="") as file:
        assert [row["extrapolated"] for row in csv.DictReader(file)] == ["", *["numpy_seconds"] * 3]
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")


def test_ranks_take_their_times_from_the_pretrain_command(launches):
    points = sweep("ranks", n_jobs=3, **OPTIONS)["ranks"]
    assert [(p["cores"], p["seconds"], p["efficiency"]) for p in points] == [(1, 6, 1), (2, 3, 1), (3, 2, 1)]
    assert launches[-1][:7] == ["mpiexec", "-n", "3", sys.executable, "-m", "deeppre", "pretrain"]


def test_no_more_ranks_are_launched_than_there_are_cpus(launches):
    assert "a CPU of its own" in sweep("ranks", n_jobs=4, **OPTIONS)["ranks"][-1]["reason"]
    assert {command[2] for command in launches} == {"1", "2"}


def test_the_launched_line_is_one_that_pretrain_takes(launches):
    def in_this_process(count):
        done = CliRunner().invoke(main, launches[-1][6:], catch_exceptions=False)
        layers.extend(json.loads(done.stdout)["layers"])
        return done.exit_code, done.stdout, done.stderr

    layers, launches.reply = [], in_this_process
    (point,) = sweep("ranks", n_jobs=1, **OPTIONS)["ranks"]
    assert point["seconds"] == min(layer["seconds"] for layer in layers)
    assert {(layer["engine"], layer["precision"], layer["steps"]) for layer in layers} == {("native", "float32", 10)}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((1, "", "first\nno slots\n"), "exited with 1: no slots"),
        ((2, "", "Error: in use\nWarning: idle"), "2: Error: in use"),
        ((0, "{}{}", ""), "trained apart"),
    ],
)
def test_a_failed_launch_is_listed_with_its_reason(launches, reply, reason):
    launches.reply = lambda count: reply
    (point,) = sweep("ranks", n_jobs=1, **OPTIONS)["ranks"]
    assert point["seconds"] is None and reason in point["reason"]


@pytest.mark.parametrize(("launcher", "lacking"), [(None, "mpiexec"), ("mpiexec", "mpi4py")])
def test_without_mpi_the_ranks_say_what_to_install(launcher, lacking, monkeypatch):
    monkeypatch.setattr(ranks, "which", lambda *_, **__: launcher)
    monkeypatch.setattr(ranks, "find_spec", lambda name: None)
    result = sweep("ranks", n_jobs=1, **OPTIONS)
    assert f"needs {lacking}" in result["ranks"][0]["reason"]
    assert plot_sweep(result, ax=Figure().subplots()).texts[0].get_text() == "not on this machine"


def test_an_unknown_axis_is_refused():
    with pytest.raises(UsageError, match="no sweep 'depth'"):
        sweep("depth")
