import os
import shutil
import signal
import threading
from contextlib import chdir
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows
from sklearn.base import clone

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, StackClassifier, UsageError
from deeppre.cli import main
from deeppre.data import Dataset, Scaling, as_dataset
from deeppre.data.patches.photos import PHOTOS
from deeppre.engines import engine_class
from deeppre.models.autoencoder import Autoencoder
from deeppre.store import checkpoint
from deeppre.store.checkpoint import read_checkpoint
from deeppre.training import first_release, minibatch
from deeppre.training import precision as precision_check
from deeppre.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::deeppre.errors.HealthWarning")
X = 100 + 5 * make_rows(203, 12)
Y = (X[:, 0] > np.median(X[:, 0])).astype(int)
SHORT = {"n_iter": 4, "batch_size": 32, "random_state": 1}
NARROW = [name for name in ("int8", "bfloat16") if name in engine_class("native").precisions()]
# These two stand for the runs that users have under way when they upgrade. Never write them again.
FORMAT_1, COMMANDS_FORMAT_1 = (Path(__file__).with_name(f"format-1{name}.checkpoint") for name in ("", "-command"))
# What the first release made of those runs when nothing stopped them.
FORMAT_1_RESULT, COMMANDS_FORMAT_1_RESULT = (
    each.with_name(f"{each.stem}-run.h5") for each in (FORMAT_1, COMMANDS_FORMAT_1)
)
FORMAT_1_ROWS = np.arange(240).reshape(40, 6) % 7 * (np.arange(40)[:, None] % 3)


class Killed(BaseException):
    """Nothing catches it, so nothing is saved on the way out."""


def kill():
    raise Killed


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def stopping(how, at):
    """A callback that does so at that record of the call. Each pass over the data ends in one."""
    records = count(1)
    return lambda _: how() if next(records) == at else None


def stop(model, how, at, data=X):
    with pytest.raises(Killed if how is kill else KeyboardInterrupt):
        model.set_params(callback=stopping(how, at)).fit(data, Y)
    return model.set_params(callback=None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


def saving(model, path, **more):
    return clone(model).set_params(checkpoint=path, checkpoint_seconds=0, resume=bool(path), **more)


def assert_same(one, other):
    assert one.history_ == other.history_ and (one.n_iter_, one.precision_) == (other.n_iter_, other.precision_)
    for left, right in zip(one._layers(), other._layers(), strict=True):
        assert left.variables.keys() == right.variables.keys()
        for name, values in left.variables.items():
            np.testing.assert_array_equal(values, right.variables[name], name, strict=True)


def assert_resumes(model, path, stops, data=X):
    """Each stop comes in the run that resumes from the one before."""
    whole = clone(model).fit(data, Y)
    for n, at in enumerate(stops):
        stop(saving(model, path), (kill, ctrl_c)[n % 2], at, data)
        assert read_checkpoint(path).tasks
    assert_same(saving(model, path).fit(data, Y), whole)
    assert_same(saving(model, path, callback=stopping(kill, 1)).fit(data, Y), whole)  # with nothing left to train
    assert os.listdir(path.parent) == [path.name]
    return whole


@pytest.mark.parametrize("precision", [*NARROW, "float32", "float64"])
@pytest.mark.parametrize("kind", ["autoencoder", "rbm"])
def test_a_resumed_stack_has_the_same_bits(kind, precision, path):
    whole = assert_resumes(Stack([12, 7, 3], model=kind, precision=precision, **SHORT), path, [3, 2, 3])
    assert (whole.engine_, whole.precision_) == ("reference" if precision == "float64" else "native", precision)


@pytest.mark.parametrize(
    "model",
    [
        SparseAutoencoder(5, **SHORT | {"batch_size": 1}, learning_rate=0.1, momentum=0.9, initial_momentum=0.5),
        RBM(5, persistent=True, visible="gaussian", sparsity_target=0.2, **SHORT),
        StackClassifier(Stack([12, 5], n_iter=2), dropout=0.2, **SHORT),
        StackClassifier(Stack([12, 5], n_iter=2), freeze=True, **SHORT),
    ],
)
def test_so_have_other_models(model, path):
    assert_resumes(model, path, [2, 2])


def test_so_has_a_file_that_is_read_in_chunks(path, tmp_path_factory):
    with h5py.File(data := tmp_path_factory.mktemp("data") / "x.h5", "w") as file:
        file["x"] = np.tile(X, (8, 1))
    model = Stack([12, 7, 3], memory="64K", **SHORT | {"n_iter": 2})
    assert_resumes(model, path, [2, 1, 2], data)


def test_so_has_a_run_that_moves_to_a_wider_precision(path, monkeypatch):
    monkeypatch.setattr(engine_class("native"), "ladder", lambda *_: (*NARROW, "float32"))
    monkeypatch.setattr(precision_check, "SHORTEST_GAP_ROWS", 128)

    def share(trainer, sample, steps):
        return float(steps.first > {"int8": 10, "bfloat16": 20}[trainer.spec.precision])

    monkeypatch.setattr(Trainer, "rounding_share", share)
    whole = assert_resumes(SparseAutoencoder(7, **SHORT), path, [2, 1, 1, 1, 1])
    assert whole.precision_ == "float32" and any(record["note"] for record in whole.history_)


def test_so_has_early_stopping_even_if_ctrl_c_comes_at_its_end(path):
    options = SHORT | {"n_iter": 40, "learning_rate": 30, "sparsity_target": 0.3}
    model = SparseAutoencoder(7, early_stopping=True, n_iter_no_change=2, **options)
    records = len(clone(model).fit(X).history_)
    assert 3 < records < 40
    assert_resumes(model, path, [3, records - 2])


def test_a_long_step_is_not_waited_for(path, monkeypatch):
    monkeypatch.setattr(minibatch, "SLICE_OPERATIONS", dict.fromkeys(minibatch.SLICE_OPERATIONS, 1))
    monkeypatch.setattr("deeppre.training.recovery.COPYING_SHARE", 1)
    model = saving(RBM(7, **SHORT), path).set_params(checkpoint_seconds=1000)
    stop(model, ctrl_c, 1)  # within the seventh step
    assert model.n_steps_ == read_checkpoint(path).tasks[0].live.steps == 6 and model.transform(X).any()
    assert_same(model.fit(X), RBM(7, **SHORT).fit(X))


def test_so_has_lbfgs(path, monkeypatch):
    monkeypatch.setattr("deeppre.training.full_batch.RESTART_ITERATIONS", 3)
    assert_resumes(SparseAutoencoder(5, optimizer="lbfgs", n_iter=14, random_state=0), path, [5, 4])


def test_so_has_fine_tuning(path):
    def pretrained():
        return Stack([12, 7, 3], **SHORT).fit(X)

    options = {"checkpoint": path, "checkpoint_seconds": 0, "resume": True}
    for how in kill, ctrl_c:
        with pytest.raises((Killed, KeyboardInterrupt)):
            pretrained().finetune(X, **options, callback=stopping(how, 2))
    resumed, whole = pretrained().finetune(X, **options), pretrained().finetune(X)
    assert_same(resumed, whole)
    assert resumed.finetuning_ == whole.finetuning_
    with pytest.raises(UsageError, match="first weights"):
        whole.finetune(X, **options)


def test_the_seed_comes_from_the_checkpoint_and_threads_may_change(path):
    model = RBM(7, **SHORT | {"random_state": None})
    stop(saving(model, path, n_jobs=1), kill, 3)
    resumed = saving(model, path, n_jobs=2).fit(X)
    assert_same(resumed, model.set_params(random_state=resumed.seed_).fit(X))
    assert resumed._timing.rows == 4 * len(X)


@pytest.mark.parametrize("other", ["reference", "cuda"])
def test_another_engine_goes_on(other, path, monkeypatch):
    if other == "cuda":
        pytest.importorskip("triton")
    monkeypatch.setattr(engine_class("native"), "ladder", lambda *_: (*NARROW, "float32"))
    model = SparseAutoencoder(7, **SHORT | {"batch_size": 128})
    for engine, at in ("native", 3), (other, 2):
        stop(saving(model, path, engine=engine), kill, at)
        assert read_checkpoint(path).tasks[0].live.engine == engine
    resumed, whole = saving(model, path).fit(X), clone(model).fit(X)
    assert resumed.n_steps_ == whole.n_steps_
    np.testing.assert_allclose(resumed.decoder_, whole.decoder_, atol=0.003)  # a step moves them by 0.004


def test_after_ctrl_c_the_model_is_usable_and_the_handlers_are_as_they_were():
    handlers, threads = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)], threading.active_count()
    stack = Stack([12, 7, 3, 2], **SHORT)
    stop(stack, ctrl_c, 6)
    assert [layer.n_steps_ for layer in stack.layers_] == [28, 14] and stack.transform(X).shape == (203, 3)
    assert [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert threading.active_count() <= threads


@pytest.mark.parametrize(
    ("change", "data", "message"),
    [
        ({"batch_size": 16}, X, "batch_size was 32 and is now 16"),
        ({"random_state": 2}, X, "the seed was 1 and is now 2"),
        ({}, X[1:], "shape was 203 x 12 and is now 202 x 12"),
        ({}, X[::-1], "hash of the data"),
        ({"checkpoint": None}, X, "resume needs a file"),
        ({"resume": False}, X, "unfinished run"),
    ],
)
def test_another_run_is_refused_and_the_file_stays(change, data, message, path):
    stop(saving(RBM(7, **SHORT), path), kill, 3)
    before = path.read_bytes()
    with pytest.raises(UsageError, match=message):
        saving(RBM(7, **SHORT), path).set_params(**change).fit(data)
    assert path.read_bytes() == before


@pytest.mark.parametrize("options", [{}, {"validation_fraction": 0.1}, {"binarize": 0.5}])
def test_one_changed_value_is_noticed_in_a_dataset_that_was_fitted_before(options, path):
    dataset = as_dataset(rows := np.tile(X, (60, 1)))  # of two blocks
    model = saving(RBM(2, max_steps=2, random_state=0, **options), path).fit(dataset)
    rows[-1, -1] += 1e-3
    with pytest.raises(UsageError, match="hash of the data"):
        model.fit(dataset)


def test_the_hash_needs_no_reading_of_its_own(path):
    class Counted(Dataset):
        def read_into(self, out, start):
            counts[-1] += len(out)
            out[...] = X[start : start + len(out)]

    counts = []
    for checkpoint_path in None, path:
        counts.append(0)
        saving(RBM(7, **SHORT), checkpoint_path).fit(Counted(X.shape, X.dtype, "X"))
    assert counts[0] == counts[1]


def test_labels_that_move_to_unlabelled_rows_are_other_labels(path):
    model = saving(StackClassifier(Stack([12, 5], n_iter=1), **SHORT), path).fit(X, [np.nan, *Y[1:]])
    with pytest.raises(UsageError, match="hash of the labels"):
        model.fit(X, [*Y[1:], np.nan])


def test_another_whitening_is_refused_but_not_another_rounding_of_it(path):
    def patches(epsilon):
        return deeppre.patches(X, 3, 200, whiten=True, squash=False, epsilon=epsilon, random_state=0)

    model, rounded = saving(RBM(2, **SHORT), path).fit(patches(0.1)), patches(0.1)
    rounded.preparation.whitening[...] *= 1 + 1e-6
    model.fit(rounded)
    with pytest.raises(UsageError, match="the whitening's gain was"):
        model.fit(patches(0.11))


def test_the_hashes_are_those_that_checkpoints_hold(path):
    """If this fails, no run that is under way can be resumed."""
    rows = np.resize(np.arange(251, dtype=np.uint8), (999, 300))
    model = saving(StackClassifier(Stack([300, 2], max_steps=1), max_steps=1), path)
    model.fit(rows, rows[:, 0] % 2)
    hashes = [value[:8] for name, value in read_checkpoint(path).identity.items() if "hash" in name]
    assert hashes == ["eea84c8a", "ccd13e14", "822bb737", "c1528950", "00000000"]


def test_a_finished_checkpoint_may_be_taken(path):
    RBM(7, n_iter=1, checkpoint=path).fit(X)
    RBM(3, n_iter=1, checkpoint=path).fit(X)
    assert read_checkpoint(path).identity["n_components"] == 3 and os.listdir(path.parent) == [path.name]


def test_two_fits_with_one_checkpoint_keep_their_progress_apart(path, caplog):
    def rival():
        stop(saving(RBM(3, **SHORT), path), kill, 3)

    model = saving(RBM(7, **SHORT), path).set_params(checkpoint_seconds=1000, callback=stopping(rival, 1)).fit(X)
    moved = path.with_name("run-2.checkpoint")
    assert f"This is written to {moved}" in caplog.text
    assert read_checkpoint(moved).finished and not read_checkpoint(path).finished
    assert_same(saving(RBM(3, **SHORT), path).fit(X), RBM(3, **SHORT).fit(X))
    assert_same(saving(RBM(7, **SHORT), moved, callback=stopping(kill, 1)).fit(X), model)


@pytest.mark.parametrize(
    ("damage", "message"),
    [("cut", "is damaged"), ("flipped", "is damaged"), ("later", "Upgrade"), ("model", "is not a checkpoint")],
)
def test_a_bad_file_is_refused_by_name(damage, message, path):
    model = saving(RBM(7, **SHORT), path).fit(X)
    with h5py.File(path, "r+") as file:
        position = file["task1/final/weights"].id.get_offset()
        file.attrs[checkpoint.MARK] += damage == "later"
    content = bytearray(path.read_bytes())
    content[position] ^= damage == "flipped"
    path.write_bytes(content[:-100] if damage == "cut" else content)
    if damage == "model":
        model.save(path)
    with pytest.raises(UsageError, match=rf"run\.checkpoint .*{message}"):
        model.fit(X)


def test_a_full_disk_keeps_the_last_checkpoint_and_the_run(path, monkeypatch, caplog):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    def fill_disk(record):
        if record["step"] == 14:
            monkeypatch.setattr(os, "fsync", disk_full)

    model = saving(RBM(7, **SHORT), path, callback=fill_disk).fit(X)
    assert model.n_steps_ == 28 and "No space left" in caplog.text
    assert read_checkpoint(path).tasks[0].live.steps == 7 and os.listdir(path.parent) == [path.name]


@pytest.mark.skipif("int8" not in NARROW, reason="this CPU has no 8-bit products")
def test_after_an_upgrade_the_8_bit_scales_are_measured_again(path, monkeypatch, caplog):
    model, primed, prime = RBM(7, precision="int8", **SHORT), [], Trainer.prime
    with monkeypatch.context() as patch:
        patch.setattr(deeppre, "__version__", "0.0.1")
        stop(saving(model, path), kill, 3)
    monkeypatch.setattr(Trainer, "prime", lambda *arguments: primed.append(prime(*arguments)))
    resumed = saving(model, path).fit(X)
    assert len(primed) == 1 and "is from deeppre 0.0.1" in caplog.text
    np.testing.assert_allclose(resumed.components_, clone(model).fit(X).components_, atol=0.01)


@pytest.mark.parametrize("stopped_at", [3, 6])  # in the first layer, and after it
def test_weights_that_another_release_trained_on_another_scale_are_not_kept(stopped_at, path, monkeypatch, caplog):
    model = Stack([12, 7, 3], precision="float32", **SHORT)
    with monkeypatch.context() as patch:
        patch.setattr(deeppre, "__version__", "0.0.1")
        patch.setattr(
            Autoencoder,
            "choose_scaling",
            lambda _, data: Scaling(np.full(12, 1 / 255), np.zeros(12)) if not data.depth else data.unit_interval(),
        )
        stop(saving(model, path), kill, stopped_at)
    assert_same(saving(model, path).fit(X), clone(model).fit(X))
    assert "Layer 1 does not suit this release" in caplog.text


def fixture_run(path, callback=None, rows=FORMAT_1_ROWS):
    """It leaves the batch size, rate and penalties to their defaults, which a run's second half must keep."""
    layers = [SparseAutoencoder(3), RBM(2, persistent=True, early_stopping=True)]
    stack = Stack(layers, n_iter=4, precision="float32", random_state=0, callback=callback)
    return saving(stack, path).fit(rows)


def fixture_command(*more):
    np.save("rows.npy", FORMAT_1_ROWS)
    command = "pretrain rows.npy --layers 6,3,2 --epochs 4 --batch-size 8 --precision float32 --checkpoint-seconds 0"
    result = CliRunner().invoke(main, [*command.split(), "--no-pictures", *more], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_alike(resumed, whole):
    for left, right in zip(resumed._layers(), whole._layers(), strict=True):
        assert [record["step"] for record in left.history] == [record["step"] for record in right.history]
        assert left.parameters.keys() == right.parameters.keys()
        for name, values in left.parameters.items():
            np.testing.assert_allclose(values, right.variables[name], rtol=1e-3, atol=1e-6, err_msg=name)


def test_a_checkpoint_of_format_1_still_resumes(path):
    path.write_bytes(FORMAT_1.read_bytes())
    (first, second), records = (old := read_checkpoint(path)).tasks, []
    assert first.final and second.live and second.best
    resumed = fixture_run(path, records.append)
    assert_alike(resumed, deeppre.load(FORMAT_1_RESULT))
    assert len(records) == 2 and resumed.layers_[0]._timing == first.timing  # the rest came from the file
    lost = old.identity.keys() - read_checkpoint(path).identity.keys()
    assert all(name.startswith("the checksum") for name in lost)  # so each option is still compared


def test_but_not_on_other_data(path):
    path.write_bytes(FORMAT_1.read_bytes())
    with pytest.raises(UsageError, match="checksum of the data"):
        fixture_run(path, rows=FORMAT_1_ROWS[::-1])


def test_so_does_a_commands(tmp_path):
    with chdir(tmp_path):
        Path("stack.h5.checkpoint").write_bytes(COMMANDS_FORMAT_1.read_bytes())
        fixture_command("--resume")  # which finds the file, and the seed in it
    assert_alike(deeppre.load(tmp_path / "stack.h5"), deeppre.load(COMMANDS_FORMAT_1_RESULT))
    old, new = read_checkpoint(COMMANDS_FORMAT_1).origin, checkpoint.origin_in(tmp_path / "stack.h5")
    assert old["command"].items() <= new["command"].items() and old["seed"] == new["seed"]


def test_a_run_on_patches_of_format_1_keeps_its_whitening_optimizer_and_penalties(tmp_path):
    command = "pretrain camera.png --layers 16,4 --whiten --patches 2000 --steps 200000 --learning-rate 0.01"
    command += " --precision float32 --no-pictures --threads 1 --resume"
    saved = Path(__file__).with_name("format-1-patches.checkpoint")
    with chdir(tmp_path):
        shutil.copy(Path(PHOTOS) / "camera.png", ".")
        shutil.copy(saved, "stack.h5.checkpoint")
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    (layer,), begun = deeppre.load(tmp_path / "stack.h5").layers_, read_checkpoint(saved).tasks[0].live
    assert (layer.settings_["optimizer"], layer.settings_["sparsity_target"]) == ("sgd", 0.3)
    assert layer.history_[: len(begun.history)] == list(begun.history)
    assert layer.history_[-1]["error"] == pytest.approx(begun.history[-1]["error"], rel=0.05)


def test_a_top_k_run_of_format_1_keeps_its_scaling_and_its_huge_rows(path):
    rows = ((np.arange(40 * 64).reshape(40, 64) ** 2 % 101 - 50) * np.linspace(1, 4, 64)).astype(np.float32)
    rows[7] *= 100
    shutil.copy(Path(__file__).with_name("format-1-top-k.checkpoint"), path)
    model = SparseAutoencoder(4, top_k=2, decoder="linear", max_steps=12, batch_size=10, precision="float32")
    resumed = saving(model.set_params(random_state=0), path).fit(rows)
    whole = deeppre.load(Path(__file__).with_name("format-1-top-k-run.h5"))
    assert_alike(resumed, whole)
    np.testing.assert_allclose(resumed.transform(rows), whole.transform(rows), atol=1e-5)


def test_large_data_has_the_checksums_of_format_1():
    rows = np.resize(np.arange(251, dtype=np.uint8), (2**16 + 999, 2**10))  # more blocks than are read
    labels = np.array(["a", "bé"], object)[rows[:, 0] % 2]
    identity = first_release.checksums(as_dataset(rows), labels, deeppre.load(FORMAT_1.with_suffix(".h5"))._layers())
    assert list(identity.values()) == ["93727771", "067ac86d", "6ccaf62c"]
