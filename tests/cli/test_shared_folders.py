"""Commands in a folder that others write to at the same time, on the file systems of clusters."""

import errno
import json
import os
import subprocess
import sys
from contextlib import chdir
from functools import cache, partial
from pathlib import Path

import file_systems
import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows
from file_systems import FORK, exit_codes

import deeppre
from deeppre.cli import main

X = make_rows(120, 16)
SHORT = "--epochs 2 --threads 1"
PRETRAIN = f"pretrain x.npy --layers 16,4 {SHORT} --no-pictures"
WRITERS = {  # by the name that each writes without --out
    "stack.h5": PRETRAIN,
    "finetuned.h5": f"finetune rbm.h5 x.npy {SHORT}",
    "classifier.h5": f"train backprop x.npy --label y.npy {SHORT}",
    "gsn.h5": "train gsn x.npy --label y.npy",
    "codes.npy": "encode rbm.h5 x.npy",
    "scores.npy": "score rbm.h5 x.npy",
    "predictions.npy": "predict digits.h5 x.npy",
    "samples.png": "sample rbm.h5 --steps 2 --count 4",
    "model.onnx": "export rbm.h5",
    "report.html": "report rbm.h5",
    "patches.h5": "patches x.npy --size 4 --count 10",
}
NAMED = [(f"out{Path(name).suffix}", line) for name, line in WRITERS.items()]
NAMED += [(name, WRITERS["codes.npy"]) for name in ("out.csv", "out.parquet")]
NAMED += [("out.png", WRITERS["report.html"]), ("out.npy", WRITERS["samples.png"])]
NAMED += [("out.json", "ablate x.npy --rungs baseline --layers 16,4 --steps 1 --batch-size 8 --no-loader")]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("inputs")):
        np.save("x.npy", X)
        np.save("y.npy", y := X[:, 0] > X[:, 1])
        deeppre.RBM(3, n_iter=1, n_jobs=1).fit(X).save("rbm.h5")
        deeppre.BackpropClassifier(3, n_iter=1, n_jobs=1).fit(X, y).save("digits.h5")
    return list(folder.iterdir())


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in inputs:
        Path(path.name).symlink_to(path)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def written():
    return sorted(name for name in os.listdir() if not os.path.islink(name))


def before_publishing(monkeypatch, action):
    """A draft is flushed to the disk just before it gets its name."""
    fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), action()))


@pytest.mark.parametrize(("name", "line"), NAMED)
def test_a_file_that_appears_at_out_is_kept_with_the_result_and_a_script_is_stopped(name, line, monkeypatch):
    before_publishing(monkeypatch, lambda: Path(name).write_text("theirs"))
    result, moved = run(f"{line} --out {name}", 2), name.replace("out", "out-2")
    assert f"Saved {moved}" in result.output and f"The result is in {moved}" in result.stderr
    assert written() == [moved, name] and Path(name).read_text() == "theirs" and Path(moved).stat().st_size > 100


@pytest.mark.parametrize("name", WRITERS)
def test_without_out_the_next_name_is_as_good(name, monkeypatch):
    before_publishing(monkeypatch, lambda: Path(name).write_text("theirs"))
    moved = json.loads(run(f"{WRITERS[name]} --json").stdout)["out"]
    assert written() == [moved, name] and Path(name).read_text() == "theirs"


def test_pictures_replace_only_those_of_the_same_model_file(monkeypatch):
    line = PRETRAIN.replace("--no-pictures", "--pictures --json")
    before_publishing(monkeypatch, lambda: Path("run-curves.png").write_text("theirs"))
    first, second, again = (
        json.loads(run(f"{line} --out {more}").stdout)["pictures"] for more in ("run.1", "run.2", "run.1 --force")
    )
    assert first == again == ["run-filters.png", "run-curves-2.png"] and not set(first) & set(second)
    assert Path("run-curves.png").read_text() == "theirs"


@pytest.mark.parametrize("file_system", [file_systems.with_locks_local_to_a_host, file_systems.cifs])
@pytest.mark.parametrize("more", ["", "--resume", "--checkpoint shared", "--out stack.h5"])
def test_runs_that_begin_together_all_keep_their_checkpoints_and_models(more, file_system, monkeypatch):
    file_system(monkeypatch)
    before_publishing(monkeypatch, cache(FORK.Barrier(3, timeout=240).wait))  # each waits at its first checkpoint

    def job(seed):
        file_systems.on_host(monkeypatch, f"node{seed}")
        result = CliRunner().invoke(main, f"{PRETRAIN} --checkpoint-seconds 0 --json --seed {seed} {more}".split())
        out = json.loads(result.stdout)["out"]
        assert deeppre.load(out).seed_ == seed
        assert result.exit_code == (2 if "--out" in more and out != "stack.h5" else 0)

    assert exit_codes(*(partial(job, seed) for seed in (1, 2, 3))) == [0, 0, 0]
    assert written() == ["stack-2.h5", "stack-3.h5", "stack.h5"]


@pytest.mark.skipif(not file_systems.FLOCK, reason="the mock is for Linux")
@pytest.mark.parametrize("number", [errno.ENOLCK, 524])
def test_hdf5_is_read_and_written_where_flock_fails(number):
    with h5py.File("plain.h5", "w") as file:
        file["x"] = X
    with h5py.File("linked.h5", "w") as file:
        file["x"] = h5py.ExternalLink("plain.h5", "x")
    with h5py.File("virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[...] = h5py.VirtualSource("plain.h5", "x", X.shape)
        file.create_virtual_dataset("x", layout)
    np.savetxt("x.csv", X, delimiter=",")

    def job():
        if not file_systems.refuse_flock(number):
            os._exit(77)
        with pytest.raises(OSError, match="unable to lock"):
            h5py.File("plain.h5")
        for name in "plain.h5", "linked.h5", "virtual.h5", "x.csv":
            with deeppre.open_data(name) as dataset:
                np.testing.assert_allclose(dataset, X)
        run("patches virtual.h5 --size 4 --count 50 --threads 1")
        run(f"pretrain patches.h5 --layers 16,4 {SHORT} --no-pictures --resume")
        run("encode stack.h5 patches.h5 --threads 1")

    (code,) = exit_codes(job)
    if code == 77:
        pytest.skip("this kernel has no filters for system calls")
    assert code == 0


def test_where_there_are_locks_a_file_that_is_being_written_is_still_refused():
    code = "import h5py; f = h5py.File('x.h5', 'w'); f['x'] = [[1.0]]; f.flush(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert "if a program is writing it" in run("encode rbm.h5 x.h5", 2).stderr
        writer.communicate(b"\n")
