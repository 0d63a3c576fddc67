"""Top-k, fine-tuning, checkpoints and ranks on the cuda engine: at real sizes on a GPU, and tiny in the interpreter."""

import pickle

import mpi_jobs
import numpy as np
import pytest
from engine_jobs import distance, make_rows
from sklearn.base import clone

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, StackClassifier

pytest.importorskip("torch", reason="the cuda extra is not installed")
triton = pytest.importorskip("triton", reason="the cuda extra is not installed")

ON_A_GPU = not triton.knobs.runtime.interpret
VISIBLE, HIDDEN, TOP, BATCH_SIZE, K = (300, 1100, 70, 250, 32) if ON_A_GPU else (11, 9, 5, 8, 3)
X = make_rows(2 * BATCH_SIZE - 3, VISIBLE)  # the second batch is short
LABELS = X[:, :3].argmax(axis=1)
SGD = {"batch_size": BATCH_SIZE, "n_iter": 2, "optimizer": "sgd", "learning_rate": 0.02, "random_state": 0}
TOLERANCE = {"float32": 2e-3, "bfloat16": 0.2}  # from the reference in float32, as a share of what training changed

precisions = pytest.mark.parametrize("precision", ["float32", "bfloat16"] if ON_A_GPU else ["float32"])


def assert_same_change(found, expected, start, precision):
    assert distance(found - start, expected - start) < TOLERANCE[precision]


def pretrained():
    return Stack([VISIBLE, HIDDEN, TOP], engine="reference", precision="float32", **SGD).fit(X)


@precisions
def test_top_k_trains_and_encodes_as_the_reference_does(precision):
    model = SparseAutoencoder(HIDDEN, top_k=K, engine="reference", precision="float32", **SGD)
    start, expected = clone(model).set_params(max_steps=1).fit(X), clone(model).fit(X)
    found = model.set_params(engine="cuda", precision=precision).fit(X)
    assert (found.engine_, found.precision_) == ("cuda", precision)
    assert_same_change(found.decoder_, expected.decoder_, start.decoder_, precision)
    codes = found.transform(X)
    assert np.count_nonzero(codes, axis=1).max() == K
    rows_agree = np.isclose(codes, found.set_params(engine="reference").transform(X), atol=1e-4).all(axis=1)
    assert rows_agree.mean() > 0.99  # rounding may decide a near tie


@precisions
def test_fine_tuning_follows_the_reference(precision):
    start, expected = pretrained(), pretrained().finetune(X)
    found = pretrained().finetune(X, engine="cuda", precision=precision)
    assert (found.finetuning_["engine"], found.finetuning_["precision"]) == ("cuda", precision)
    for layers in zip(found.layers_, expected.layers_, start.layers_, strict=True):
        assert_same_change(*(layer.components_ for layer in layers), precision)
        assert_same_change(*(layer.decoder_ for layer in layers), precision)


@precisions
def test_a_classifier_with_dropout_follows_the_reference(precision):
    model = StackClassifier(pretrained(), dropout=0.2, engine="reference", precision="float32", **SGD)
    expected = model.fit(X, LABELS).coefs_[-1].copy()
    model.set_params(engine="cuda", precision=precision).fit(X, LABELS)
    assert (model.engine_, model.precision_) == ("cuda", precision)
    assert_same_change(model.coefs_[-1], expected, 0, precision)  # the softmax starts at zero
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances, model.set_params(engine="reference").predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("model", [SparseAutoencoder(HIDDEN, corruption=0.2), RBM(HIDDEN, persistent=True)], ids=str)
def test_a_checkpoint_resumes_to_the_same_bits(tmp_path, model):
    def interrupt(record):
        if record["step"] == 4:
            raise KeyboardInterrupt

    options = {"engine": "cuda", "precision": "bfloat16", "optimizer": "adam", "batch_size": BATCH_SIZE, "n_iter": 3}
    model = clone(model).set_params(random_state=0, **options)
    saving = clone(model).set_params(checkpoint=tmp_path / "run.checkpoint", checkpoint_seconds=0, resume=True)
    with pytest.raises(KeyboardInterrupt):
        clone(saving).set_params(callback=interrupt).fit(X)
    records = []
    resumed = saving.set_params(callback=records.append).fit(X)
    assert records[0]["step"] > 2, "it began again"
    whole = model.fit(X)
    assert (resumed.engine_, resumed.n_steps_) == ("cuda", 6)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        np.testing.assert_array_equal(getattr(resumed, name), getattr(whole, name))


ON_EACH_RANK = """
import pickle, sys
from pathlib import Path
from mpi4py import MPI

folder, comm = Path(sys.argv[1]), MPI.COMM_WORLD
models, rows = pickle.loads((folder / "job").read_bytes())
for number, model in enumerate(models):
    model.set_params(comm=comm).fit(rows).save(folder / f"model{number}-rank{comm.rank}.h5")
"""


@mpi_jobs.needs_mpi
def test_two_ranks_that_share_a_device_train_as_one_process_does(tmp_path):
    models = [SparseAutoencoder(HIDDEN, engine="cuda", precision="float32", **SGD)]
    if ON_A_GPU:
        models.append(RBM(HIDDEN, persistent=True, engine="cuda", precision="bfloat16", **SGD))
    (tmp_path / "job").write_bytes(pickle.dumps((models, X)))
    mpi_jobs.finish(mpi_jobs.start(2, "-m", "mpi4py", "-c", ON_EACH_RANK, str(tmp_path)))
    for number, model in enumerate(models):
        first, second = (deeppre.load(tmp_path / f"model{number}-rank{rank}.h5") for rank in range(2))
        assert first.engine_ == "cuda"
        np.testing.assert_array_equal(first.components_, second.components_)
        model.set_params(engine="reference", precision="float32")
        start, expected = clone(model).set_params(max_steps=1).fit(X), model.fit(X)
        assert_same_change(first.components_, expected.components_, start.components_, first.precision_)
