import json
import os
import signal
from itertools import count
from pathlib import Path

import file_systems
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows

import deeppre
from deeppre.cli import main
from deeppre.training.trainer import Trainer

X = 3 * make_rows(300, 10)
TRAIN = "pretrain x.npy --layers 10,6,3 --epochs 4"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def result_of(line):
    return json.loads(run(f"{line} --json").stdout)


def stop(line, at=6, number=signal.SIGINT):
    calls, usual = count(1), Trainer.run

    def counted(self, plan, *rest):
        if plan == "step" and next(calls) == at:
            signal.raise_signal(number)
        usual(self, plan, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "run", counted)
        return run(line, 128 + number).stderr


def files():
    return {name: Path(name).read_bytes() for name in os.listdir()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("line", [TRAIN, "pretrain --layers 16,6,3 --patches 300 --holdout 30 --epochs 4"])
def test_a_signal_saves_and_resume_needs_no_seed_and_no_name(line, number):
    assert "stack.h5.checkpoint. To go on, run the same command with --resume" in stop(line, number=number)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    resumed = result_of(f"{line} --resume")
    whole = result_of(f"{line} --seed {resumed['seed']}")
    assert sorted(files()) == ["stack-2.h5", "stack.h5", "x.npy"] and files()["stack.h5"] == files()["stack-2.h5"]
    for one, other in zip(resumed["layers"], whole["layers"], strict=True):
        timed = ("seconds", "loader_wait_seconds", "rows_per_second")
        assert {**one, **dict.fromkeys(timed)} == {**other, **dict.fromkeys(timed)}
        assert one["rows_per_second"] == pytest.approx(other["rows"] / one["seconds"])


@pytest.mark.parametrize(
    "command",
    ["finetune stack.h5", "finetune stack.h5 --label y.npy", "train backprop --label y.npy", "train recirculation"],
)
def test_the_other_commands_resume(command):
    np.save("y.npy", X[:, 0] > X[:, 1])
    run(TRAIN)
    stop(line := f"{command} x.npy --epochs 4", at=2)
    resumed = result_of(f"{line} --resume")
    assert result_of(f"{line} --resume") | {"seconds": 0, "warnings": 0} == resumed | {"seconds": 0, "warnings": 0}
    whole = result_of(f"{line} --seed {resumed['seed']}")
    assert len(files()) == 5 and files()[resumed["out"]] == files()[whole["out"]]


@pytest.mark.parametrize("more", ["", "--out m.h5", "--out m.h5 --force", "--checkpoint c"])
@pytest.mark.parametrize("killed", ["never", "before saving", "before removing"])
def test_a_requeued_job_finds_its_work_done(more, killed, monkeypatch):
    line, unlink = f"{TRAIN} --resume {more}", Path.unlink
    with monkeypatch.context() as patch:
        if killed != "never":
            patch.setattr(Path, "unlink", lambda path, **_: path.name[0] == "." and unlink(path, missing_ok=True))
        first = result_of(line)
    saved = files()[first["out"]]
    assert len(files()) == (2 if killed == "never" else 3)
    if killed == "before saving":
        os.remove(first["out"])
        assert "--resume" in run(f"{TRAIN} --out {first['out']} {more.replace('--force', '')}", 2).stderr
    monkeypatch.setattr(Trainer, "run", None)
    again = result_of(line)
    assert (again["out"], again["layers"][1]["cost"]) == (first["out"], first["layers"][1]["cost"])
    assert "variance kept" in run(line).stdout and len(files()) == 2 and files()[first["out"]] == saved


def test_a_finished_finetuning_says_that_nothing_was_trained_or_saved():
    run(TRAIN)
    line = "finetune stack.h5 x.npy --epochs 2 --resume"
    assert "Saved finetuned.h5" in run(line).stdout
    assert run(line).stdout.endswith("finetuned.h5 is left as it was.\n") and result_of(line)["seconds"] == 0


def test_a_finished_pretraining_does_not_claim_to_have_saved():
    run(TRAIN)
    assert "stack.h5 is left as it was" in (text := run(f"{TRAIN} --resume").stdout) and "Saved" not in text


@pytest.mark.parametrize("holdout", [0, 7])
def test_rows_of_other_labels_do_not_count_as_held_out(holdout):
    np.save("y.npy", np.arange(len(X)) % 3)
    assert result_of(f"{TRAIN} --label y.npy --only 1 --holdout {holdout}")["held_out"] == holdout


def test_the_model_of_another_run_does_not_pass_for_this_one():
    run(f"{TRAIN} --seed 1")
    assert "--epochs was 4 and is now 2" in run(f"{TRAIN} --epochs 2 --resume --out stack.h5", 2).stderr
    assert "--seed was 1 and is now 2" in run(f"{TRAIN} --seed 2 --resume --out stack.h5", 2).stderr
    assert result_of(f"{TRAIN} --epochs 2 --resume")["out"] == "stack-2.h5"
    np.save("x.npy", X[::-1])
    assert "hash of the data" in run(f"{TRAIN} --resume", 2).stderr
    assert result_of(f"{TRAIN} --resume --force")["layers"][0]["seconds"] > 0


def negate(table):
    table.iloc[:, :4] *= -1


def swap_names(table):
    table.columns = ["b", "a", *table.columns[2:]]


def rename_category(table):
    table["town"] = table["town"].replace("Rye", "Wye")


def swap_labels(table):
    table.loc[:29, "label"] = 1 - table["label"][:30]


@pytest.mark.parametrize("change", [negate, swap_names, rename_category, swap_labels])
@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("command", ["pretrain --layers auto,3 --no-pictures", "train backprop"])
def test_resume_takes_no_other_data_for_the_same(command, is_finished, change):
    table = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(town=["Ely", "Rye"] * 150, label=[0, 0, 1] * 100)
    table.to_csv("t.csv", index=False)
    line = f"{command} t.csv --label label --epochs 4 --seed 0 --resume"
    run(line) if is_finished else stop(line, at=2)
    change(table)
    table.to_csv("t.csv", index=False)
    before = files()
    assert "the hash of the" in run(line, 2).stderr and files() == before


def test_resume_notices_any_row_be_it_held_out_or_not():
    np.save("x.npy", X[:20])
    run(line := f"{TRAIN} --no-pictures --holdout 5 --resume")
    for row in range(20):
        np.save("x.npy", np.where(np.arange(20)[:, None] == row, 0, X[:20]))
        assert "is from another run" in run(line, 2).stderr


def test_data_that_has_moved_resumes():
    stop(TRAIN)
    os.rename("x.npy", "moved.npy")
    assert "Going on from stack.h5.checkpoint" in run(f"{TRAIN.replace('x.npy', 'moved.npy')} --resume").stderr


def test_the_jobs_of_an_array_each_find_their_own_files(monkeypatch):
    """They begin together on different hosts, with no --out, and are requeued in another order."""
    line = f"{TRAIN} --resume --no-pictures --seed"
    for seed in 1, 2, 3:
        file_systems.on_host(monkeypatch, f"node{seed}")
        stop(f"{line} {seed}")
    file_systems.on_host(monkeypatch, "node4")
    for seed, name in (2, "stack-2.h5"), (3, "stack-3.h5"), (1, "stack.h5"):
        assert f"Going on from {name}.checkpoint" in run(f"{line} {seed}").stderr
        assert f"{name} is left as it was" in run(f"{line} {seed}").stdout and deeppre.load(name).seed_ == seed
    assert len(files()) == 4


def test_a_run_whose_default_name_was_taken_resumes_under_the_next():
    stop(f"{TRAIN} --seed 1")
    run(f"{TRAIN} --seed 2 --out other.h5")
    os.rename("other.h5", "stack.h5")
    result = run(f"{TRAIN} --seed 1 --resume")
    assert "Going on from stack.h5.checkpoint" in result.stderr and "Saved stack-2.h5" in result.stdout
    assert [deeppre.load(name).seed_ for name in ("stack.h5", "stack-2.h5")] == [2, 1] and len(files()) == 3


def test_an_unfinished_checkpoint_is_lost_only_by_force():
    stop(TRAIN)
    before = files()
    assert "--resume, or start again with --force" in run(f"{TRAIN} --out stack.h5", 2).stderr
    assert "n_iter was 4 and is now 3" in run(f"{TRAIN} --epochs 3 --resume", 2).stderr
    assert "is a checkpoint, not data" in run("pretrain stack.h5.checkpoint --out m.h5", 2).stderr
    assert "is a checkpoint, not a model" in run("encode stack.h5.checkpoint x.npy", 2).stderr
    assert "does not exist" in run("pretrain absent.npy --force", 2).stderr
    assert "left as it is" in run(TRAIN).stderr
    assert files().items() > before.items() and "stack-2.h5" in files()
    run(f"{TRAIN} --epochs 3 --force")
    assert sorted(files()) == ["stack-2.h5", "stack.h5", "x.npy"]


def test_a_checkpoint_replaces_nothing_else():
    deeppre.RBM(2).fit(X).save("m.h5")
    Path("o.h5.checkpoint").write_bytes(Path("x.npy").read_bytes())
    before = files()
    assert "is an input" in run(f"{TRAIN} --checkpoint x.npy --force", 2).stderr
    assert "is an input" in run("pretrain o.h5.checkpoint --out o.h5 --force", 2).stderr
    assert "not a checkpoint" in run(f"{TRAIN} --checkpoint m.h5 --force", 2).stderr
    assert "both" in run(f"{TRAIN} --checkpoint n.h5 --out n.h5", 2).stderr
    assert "cannot be written" in run(f"{TRAIN} --checkpoint absent/c", 2).stderr
    assert files() == before


def test_a_stack_that_has_only_learned_its_rows_by_heart_is_reported():
    np.save("noise.npy", np.random.default_rng(0).random((140, 200)))
    (warning,) = result_of("pretrain noise.npy --layers 200,8 --holdout 100 --seed 0")["warnings"]
    assert warning.startswith("The codes of layer 1 reconstruct the data no better")


def test_a_useless_layer_is_reported():
    result = run(f"{TRAIN} --layers 10,6 --weight-decay 100 --epochs 30 --seed 0 --json")
    (warning,) = json.loads(result.stdout)["warnings"]
    assert warning.startswith("Layer 1 learned nothing") and f"Warning: {warning}" in result.stderr
    assert result_of("pretrain x.npy --layers 10,6,3 --seed 0")["warnings"] == []
