import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

import deeppre
from deeppre import Stack, StackClassifier
from deeppre.cli import main
from deeppre.data import as_dataset
from deeppre.training.partly_labelled import with_labelled_rows_repeated
from deeppre.training.task import FitCall, TrainingSet

X, y = load_digits(return_X_y=True)
FEW = np.where(np.arange(len(y)) < 40, y, -1)


@pytest.fixture(scope="module")
def stack():
    return Stack([64, 64], random_state=0).fit(X)


def test_unlabelled_rows_raise_the_accuracy(stack):
    alone, together = (
        StackClassifier(stack, unlabeled=-1, consistency=weight, precision="float32", random_state=0).fit(X, FEW)
        for weight in (0, 1)
    )
    assert (together.engine_, together.precision_) == ("native", "float32") and list(together.classes_) == [*range(10)]
    assert together.score(X, y) > alone.score(X, y) + 0.03
    assert together.score(X, FEW) == together.score(X[:40], y[:40])


def test_every_way_to_mark_a_missing_label_gives_the_same_model(stack, tmp_path):
    def weights(data, labels, **options):
        return StackClassifier(stack, max_steps=320, random_state=0, **options).fit(data, labels).coefs_[0].tobytes()

    np.save(tmp_path / "x.npy", X)
    words = np.where(FEW < 0, "?", FEW.astype(str))
    assert (
        weights(X, FEW, unlabeled=-1) == weights(X, np.where(FEW < 0, np.nan, FEW)) == weights(X, words, unlabeled="?")
    )
    assert weights(tmp_path / "x.npy", FEW, unlabeled="-1") == weights(X, FEW, unlabeled=-1) != weights(X, FEW)


def test_labelled_rows_are_repeated_alike_in_memory_and_from_a_file():
    data = with_labelled_rows_repeated(TrainingSet(as_dataset(X.copy()), FEW[:, None].astype(np.float32), 10))
    rows, kept = data.dataset.in_place()
    assert np.array_equal(rows[kept], data.dataset.read_as(X.dtype, 0, len(kept)))
    assert 0.1 < (data.labels >= 0).mean() <= 0.125 and np.array_equal(data.labels[:, 0], FEW[kept])


@pytest.mark.parametrize("is_fitted", [False, True])
def test_the_control_has_the_same_network_and_none_of_the_pretraining(is_fitted):
    stack = Stack([64, 30, 20], max_steps=50, random_state=0)
    stack = stack.fit(X) if is_fitted else stack
    control, pretrained = (
        StackClassifier(stack, pretrain=pretrain, max_steps=1, learning_rate=0, random_state=0).fit(X, y)
        for pretrain in (False, True)
    )
    assert [each.shape for each in control.coefs_] == [each.shape for each in pretrained.coefs_]
    assert abs(np.corrcoef(control.coefs_[1].ravel(), pretrained.coefs_[1].ravel())[0, 1]) < 0.2
    assert control.set_params(max_steps=2000, learning_rate=None).fit(X, y).score(X, y) > 0.9


def test_the_commands_take_few_labels_and_judge_classes_and_anomalies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(X[:600, 18:24], columns=list("abcdef")).assign(label=y[:600] % 3 * (y[:600] > 4))
    table.to_csv("all.csv", index=False)
    table.assign(label=table.label.mask(table.index % 4 > 0, -1)).to_csv("few.csv", index=False)

    def run(line):
        done = CliRunner().invoke(main, line, catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout) if "--json" in line else done.stdout

    run("pretrain all.csv --layers auto,3 --steps 200 --seed 0 --no-pictures")
    line = "finetune stack.h5 few.csv --label label --unlabeled -1 --no-pretrain --steps 400 --seed 0 --json"
    assert run(line)["held_out"] == 14  # a tenth of the 150 labelled rows, less one of each class
    predicted = deeppre.load("finetuned.h5").predict("all.csv")
    facts = run("evaluate finetuned.h5 all.csv --label label --json")
    assert facts["confusion_matrix"] == confusion_matrix(table.label, predicted).tolist()
    assert facts["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(table.label, predicted))
    assert facts["majority_baseline"] == pytest.approx((table.label == 0).mean())
    assert "true \\ predicted" in run("evaluate finetuned.h5 all.csv --label label")
    assert "Confusion matrix of 600 rows" in run("report finetuned.h5 all.csv --label label --json")["pictures"]

    table.assign(c=table.c.mask(table.index == 7, 40)).to_csv("odd.csv", index=False)
    facts = run("evaluate stack.h5 odd.csv --label label --normal 0 --json")
    assert (facts["worst_rows"][0]["row"], facts["worst_rows"][0]["worst_feature"]) == (7, "c")
    histogram = facts["score_histogram"]
    assert (sum(histogram["rows"]), sum(histogram["normal_rows"])) == (600, (table.label == 0).sum())
    assert "highest scores" in run("evaluate stack.h5 all.csv")
    assert "Anomaly scores" in run("report stack.h5 all.csv --label label --normal 0 --json")["pictures"]


def test_a_class_never_loses_its_only_label_to_validation():
    labels = np.full((100, 1), -1, np.float32)
    labels[[3, 20, 50, 60, 70, 80], 0] = 0, 1, 2, 2, 2, 2
    for seed in range(10):
        data = TrainingSet(as_dataset(X[:100]), labels, 3).split(Stack(validation_fraction=0.7), FitCall(seed))
        assert data.validation["labels"].tolist() == [[2], [2]]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["a", "b", float("nan")], ["a", "b"]),
        (["a", "b", " "], ["a", "b"]),
        (pd.Series([3, 4, None], dtype="Int64"), [3, 4]),
        (np.ma.masked_equal([3, 4, 0], 0), [3, 4]),
        (np.array([3, 4, -1]).astype(np.uint8), [3, 4]),
    ],
)
def test_a_missing_label_in_any_form_is_no_class(stack, labels, classes):
    model = StackClassifier(stack, unlabeled=-1, max_steps=1, freeze=True).fit(X[:3], labels)
    assert repr(model.classes_.tolist()) == repr(classes)


def test_a_class_named_like_a_gap_gets_a_warning_and_a_chunk_with_no_labels_is_passed_over(stack, caplog):
    model = StackClassifier(stack, freeze=True).partial_fit(X[:4], ["EU", "NA", "EU", "NA"])
    assert "'NA' is taken as a class" in caplog.text
    assert model.partial_fit(X[4:6], [None, None]).n_steps_ == 1 and "passed over" in caplog.text


def test_commands_that_start_from_a_model_hold_out_the_rows_that_it_never_saw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)

    def run(line):
        return json.loads(CliRunner().invoke(main, f"{line} --steps 5 --json", catch_exceptions=False).stdout)

    run("pretrain x.npy --layers 64,64 --no-pictures --seed 1 --out a.h5")
    second = run("pretrain x.npy --from a.h5 --no-pictures --seed 2 --out b.h5")
    third = run("finetune b.h5 x.npy --seed 3")
    unseen = deeppre.data.split_rows(as_dataset(X), third["held_out"], 1)[1]
    assert second["layers"][0]["variance_kept"] == pytest.approx(deeppre.load("b.h5").score(unseen), abs=1e-4)
    assert third["variance_kept"] == pytest.approx(deeppre.load("finetuned.h5").score(unseen), abs=1e-6)
