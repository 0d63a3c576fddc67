"""`GSNClassifier`, and the command that trains it."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from sklearn.datasets import load_iris
from sklearn.utils import estimator_checks

import deeppre
from deeppre import GSNClassifier, UsageError
from deeppre.cli import main
from deeppre.data import loader, order
from deeppre.gsn import passes
from deeppre.gsn.workers import children

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "data/mnist-500.npz"
with np.load(DIGITS) as sample:
    PICTURES, LABELS = sample["images"], sample["labels"]
X, y, UNSEEN, THEIR_LABELS = (
    PICTURES[:400].reshape(400, -1),
    LABELS[:400],
    PICTURES[400:].reshape(100, -1),
    LABELS[400:],
)


def small(**options):
    return GSNClassifier(**{"n_pyramids": 101, "random_state": 0, **options})


def assert_same(first, second):
    np.testing.assert_equal(first.pyramids_.arrays(), second.pyramids_.arrays())
    np.testing.assert_array_equal(first.decision_function(UNSEEN), second.decision_function(UNSEEN))


@estimator_checks.parametrize_with_checks([GSNClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_scikit_learns_check_of_names():
    estimator_checks.check_dataframe_column_names_consistency("GSNClassifier", small())


def test_the_defaults_learn_digits_even_when_sorted_by_class():
    by_class = np.argsort(y)
    assert GSNClassifier(random_state=0).fit(X[by_class], y[by_class]).score(UNSEEN, THEIR_LABELS) > 0.75


def test_the_defaults_learn_a_narrow_table_in_any_units():
    rows, labels = load_iris(return_X_y=True)
    rows = 1e9 + rows * [1e-3, 1, 1e3, -1]
    assert GSNClassifier(random_state=0).fit(rows[::2], labels[::2]).score(rows[1::2], labels[1::2]) > 0.9


@pytest.mark.parametrize("common", [0, 1])
def test_rows_that_tell_nothing_get_the_commonest_class(common):
    rows = np.ones((5, 3))
    assert GSNClassifier().fit(rows, [common] * 4 + [1 - common]).predict(rows[:1]) == common


@pytest.mark.parametrize("topology", ["chain", "tree"])
@pytest.mark.parametrize("threads", [2, 13, 150])
def test_threads_and_topology_change_nothing(threads, topology):
    assert_same(small(n_jobs=threads, topology=topology).fit(X, y), small(n_jobs=1).fit(X, y))


@pytest.mark.parametrize(("topology", "mean_links"), [("chain", 6.5), ("tree", 1.75)])
def test_twelve_workers_lie_as_far_from_the_root_as_in_the_paper(topology, mean_links):
    links = {0: 0}
    for worker in range(13):
        links |= dict.fromkeys(children(worker, 13, topology), links[worker] + 1)
    assert sum(links.values()) / 12 == mean_links


ON_RANKS = """
import sys, numpy as np, deeppre
from mpi4py import MPI
comm, digits = MPI.COMM_WORLD, deeppre.open_data(sys.argv[1], label="labels")
rows, labels = np.asarray(digits), digits.labels
alone = deeppre.GSNClassifier(101, random_state=0, n_jobs=1).fit(rows, labels)
for topology in "chain", "tree":
    model = deeppre.GSNClassifier(101, random_state=comm.rank, n_jobs=2, comm=comm, topology=topology).fit(rows, labels)
    np.testing.assert_equal(model.pyramids_.arrays(), alone.pyramids_.arrays())
    np.testing.assert_equal(model.decision_function(rows), alone.decision_function(rows))
few = deeppre.GSNClassifier(1, comm=comm).fit([[0], [1]], [5, 7])  # some ranks have no pyramid
assert few.predict([[1], [0]]).tolist() == [7, 5]
with np.testing.assert_raises_regex(deeppre.UsageError, "different data"):
    model.fit(np.roll(rows, comm.rank, axis=0), labels)
print(f"rank {comm.rank} agrees")
"""


def test_ranks_change_nothing():
    pytest.importorskip("mpi4py")
    small().fit(X, y).predict(X)  # so that the ranks find the compiled code
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", "3", sys.executable, "-m", "mpi4py", "-c", ON_RANKS, DIGITS]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=ROOT)
    assert result.stdout.count("agrees") == 3, result.stderr


def test_every_kind_of_input_gives_the_same_model(tmp_path, monkeypatch):
    for module, name, size in [
        (order, "WINDOW_VALUES", 70 * 784),
        (loader, "PIECE_VALUES", 30 * 784),
        (passes, "BATCH_VALUES", 64 * 784),
        (passes, "GROUP_BITS", 128 * 784),
    ]:
        monkeypatch.setattr(module, name, size)  # so that there are several of each
    expected = small().fit(X, y)
    assert expected.score(X, y) > 0.6
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"], file["y"] = X, y
        kinds = [PICTURES[:400], X.astype(np.float32), X.astype(int), scipy.sparse.csr_array(X), file["x"]]
        for rows in [*kinds, tmp_path / "x.npy", np.load(tmp_path / "x.npy", mmap_mode="r")]:
            assert_same(small().fit(rows, y), expected)
            np.testing.assert_array_equal(expected.predict(rows), expected.predict(X))
    with deeppre.open_data(tmp_path / "x.h5", key="x", label="y") as labelled:
        assert_same(small().fit(labelled), expected)
        assert small(memory="200K").fit(labelled).score(labelled) > 0.6


def test_a_rows_votes_do_not_depend_on_its_neighbours(monkeypatch):
    model = small().fit(X, y)
    together = model.decision_function(X)
    np.testing.assert_array_equal(model.decision_function(X[129:130]), together[129:130])
    monkeypatch.setattr(passes, "VOTE_VALUES", 1)
    np.testing.assert_array_equal(model.decision_function(X), together)


def test_one_call_of_partial_fit_is_fit():
    assert_same(small().partial_fit(X, y), small().fit(X, y))


def test_partial_fit_after_fit_only_adds():
    model = small().fit(X[:100], y[:100])
    before, fill = model.pyramids_, model.fill_
    after = model.partial_fit(X[100:], y[100:]).pyramids_
    assert (after.wiring == before.wiring).all()
    assert (after.memory & before.memory == before.memory).all()
    assert model.fill_ > fill > 0
    assert model.class_count_.tolist() == np.bincount(y).tolist()


@pytest.mark.parametrize("rows", [np.arange(400), np.argsort(y)], ids=["mixed", "sorted"])
def test_small_batches_learn_about_as_well_as_one(rows):
    model = GSNClassifier(random_state=0).partial_fit(X[rows[:1]], y[rows[:1]], classes=range(10))
    assert set(model.predict(UNSEEN)) == {y[rows[0]]}
    for batch in np.array_split(rows[1:], 10):
        model.partial_fit(X[batch], y[batch])
    assert model.score(UNSEEN, THEIR_LABELS) > small(n_pyramids=None).fit(X, y).score(UNSEEN, THEIR_LABELS) - 0.05


def test_the_wiring_is_final_once_every_class_has_enough_rows():
    rows, labels = np.random.default_rng(0).random((600, 3)), np.arange(600) % 2
    model = small().partial_fit(rows[:400], labels[:400])
    assert len(model._early.rows) == 400
    wiring = model.partial_fit(rows[400:], labels[400:]).pyramids_.wiring
    assert model._early is None
    assert (model.partial_fit(rows, 1 - labels).pyramids_.wiring == wiring).all()


def test_saved_and_pickled_models_go_on_alike(tmp_path):
    model = small().fit(X, y.astype(str))
    model.save(tmp_path / "gsn.h5")
    twins = deeppre.load(tmp_path / "gsn.h5"), pickle.loads(pickle.dumps(model))
    model.partial_fit(UNSEEN, THEIR_LABELS.astype(str))
    for twin in twins:
        assert twin.get_params() == model.get_params()
        assert_same(twin.partial_fit(UNSEEN, THEIR_LABELS.astype(str)), model)
        assert twin.predict(X).tolist() == model.predict(X).tolist()


def test_a_table_with_text_is_encoded_as_in_training(tmp_path):
    table = pd.DataFrame({"colour": ["red", "green", "blue"] * 20, "size": np.arange(60.0) % 7})
    small().fit(table, table.colour == "red").save(tmp_path / "gsn.h5")
    assert deeppre.load(tmp_path / "gsn.h5").predict(table[:2]).tolist() == [True, False]


@pytest.mark.parametrize("name", ["wiring", "pairs", "memory", "thresholds"])
def test_arrays_that_compiled_code_would_overrun_are_not_loaded(tmp_path, name):
    model = small().fit(X, y)
    array = getattr(model.pyramids_, name)
    model.pyramids_ = replace(model.pyramids_, **{name: array + 784 if array.dtype == np.int32 else array[:, 1:]})
    model.save(tmp_path / "gsn.h5")
    with pytest.raises(UsageError, match="damaged"):
        deeppre.load(tmp_path / "gsn.h5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_pyramids": 8}, "at least 9 pyramids"),
        ({"n_pyramids": 10**12}, "fewer or smaller"),
        ({"depth": 10**9}, "Lower the depth"),
        ({"connectivity": 7}, "from 2 to 6"),
    ],
)
def test_impossible_sizes_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        small(**options).fit(X, y)


def test_a_bad_value_is_named_and_leaves_the_model_as_it_was(monkeypatch):
    monkeypatch.setattr(passes, "BATCH_VALUES", 1)
    monkeypatch.setattr(passes, "GROUP_BITS", 1)
    model, rows = small().partial_fit(UNSEEN, THEIR_LABELS), X.astype(np.float32)
    rows[399, 5] = np.nan
    for call in model.fit, model.partial_fit, model.score:
        with pytest.raises(UsageError, match="NaN at row 399, column 5"):
            call(rows, y)
    assert_same(model, small().fit(UNSEEN, THEIR_LABELS))


def test_the_command_trains_the_papers_network(tmp_path):
    line = ["train", "gsn", DIGITS, "--label", "labels", "--config", ROOT / "configs/gsn.toml", "--pyramids", "432"]
    line += ["--holdout", "0", "--seed", "0", "--out", tmp_path / "gsn.h5", "--json"]
    result = CliRunner().invoke(main, list(map(str, line)), catch_exceptions=False)
    model = deeppre.load(tmp_path / "gsn.h5")
    assert model.pyramids_.memory.shape == (432, 31, 2)
    assert json.loads(result.stdout)["accuracy"] == model.score(PICTURES, LABELS) > 0.7
