"""Results that join back to the input, and the check of scale that every method and command passes through."""

from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits

import deeppre
from deeppre.cli import main

RANDOM = np.random.default_rng(0)
FACTOR = RANDOM.normal(size=300)
TABLE = pd.DataFrame({"id": ["=1+1", "007", *(f"row{n}" for n in range(298))]})
TABLE = TABLE.assign(**{name: FACTOR + 0.1 * RANDOM.normal(size=300) for name in "abcd"})
TABLE["label"] = np.where(FACTOR > 0, "high", "low")
QUICK = {"n_iter": 30, "precision": "float32", "random_state": 0}


@pytest.fixture(autouse=True)
def files(tmp_path):
    with chdir(tmp_path):
        TABLE.to_csv("table.csv", index=False)
        yield


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read(name):
    return pd.read_parquet(name) if name.endswith("parquet") else pd.read_csv(name, dtype={"id": str})


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_tables_start_with_the_identifiers_and_hold_what_the_methods_give(ending):
    with deeppre.open_data("table.csv", label="label") as table:
        stack = deeppre.Stack([None, 2], **QUICK).fit(table)
        classifier = deeppre.StackClassifier(stack, **QUICK).fit(table)
    stack.save("stack.h5"), classifier.save("classifier.h5")
    wanted = {
        "encode stack.h5": (["code_0", "code_1"], stack.transform),
        "score stack.h5": (["score"], stack.reconstruction_error),
        "predict classifier.h5 --probabilities": (["probability_high", "probability_low"], classifier.predict_proba),
    }
    for command, (names, method) in wanted.items():
        run(f"{command} table.csv --out out.{ending} --force")
        found = read(f"out.{ending}")
        assert list(found) == ["id", *names]
        assert list(found.id) == ["'=1+1" if ending == "csv" else "=1+1", *TABLE.id[1:]]
        np.testing.assert_allclose(found[names].squeeze(axis=1), method("table.csv"), rtol=1e-6)
    run(f"predict classifier.h5 table.csv --out classes.{ending}")
    assert list(read(f"classes.{ending}").prediction) == list(classifier.predict("table.csv"))


def test_per_feature_scores_add_up_and_point_at_the_odd_column():
    model = deeppre.SparseAutoencoder(1, **QUICK | {"n_iter": 200}).fit(deeppre.open_data("table.csv", label="label"))
    model.save("model.h5")
    TABLE.assign(c=TABLE.c + 4 * (TABLE.index == 5)).to_csv("odd.csv", index=False)
    run("score model.h5 odd.csv --per-feature --out why.csv"), run("score model.h5 odd.csv --per-feature --out why.npy")
    why = read("why.csv")
    assert list(why) == ["id", "score", *"abcd"] and why.score.argmax() == 5
    assert why.loc[5, list("abcd")].astype(float).idxmax() == "c"
    np.testing.assert_allclose(why.score, model.reconstruction_error("odd.csv"), rtol=1e-5)
    np.testing.assert_allclose(why[list("abcd")].sum(axis=1), why.score, rtol=1e-6)
    np.testing.assert_array_equal(np.load("why.npy"), model.reconstruction_error("odd.csv", per_feature=True))


def test_a_file_within_a_folder_of_data_is_never_replaced(tmp_path):
    (tmp_path / "shards").mkdir()
    for n in range(2):
        np.save(f"shards/{n}.npy", RANDOM.random((9, 4)))
    deeppre.RBM(2, n_iter=1, engine="reference").fit("shards").save("model.h5")
    assert "is an input" in run("encode model.h5 shards --out shards/1.npy --force", status=2).stderr
    assert np.load("shards/1.npy").shape == (9, 4)


DIGITS, LABELS = load_digits(return_X_y=True)
METHODS = "transform", "score", "reconstruction_error", "partial_fit", "predict", "predict_proba", "gibbs"
METHODS += "free_energy", "score_samples", "decision_function", "finetune"


@pytest.mark.parametrize(
    "rows", [(15 * DIGITS[:200]).astype(np.uint8), 4000 * DIGITS[:200, 18:30]], ids=["bytes", "wide"]
)
@pytest.mark.parametrize("name", sorted(deeppre.ESTIMATORS.keys() - {"PatchFeatures"}))  # which refuses such images
def test_every_method_notices_data_on_another_scale(name, rows, caplog):
    model = getattr(deeppre, name)(random_state=0)
    if name != "GSNClassifier":
        model.set_params(n_iter=1, engine="reference")
    if name == "StackClassifier":
        model.set_params(stack=deeppre.Stack([None, 4], n_iter=1))
    for method in (method for method in METHODS if hasattr(model, method)):
        model.fit(rows, LABELS[:200])
        labels = [LABELS[:200]] if method in ("score", "partial_fit") else []
        for given, count in (rows, 0), (rows / rows.max(), 1):
            caplog.clear()
            getattr(model, method)(given, *labels)
            assert caplog.text.count("Give it on the scale of the training data") == count, method


def test_a_command_says_so_once(caplog):
    deeppre.Stack([64, 4], n_iter=1, engine="reference").fit(15 * DIGITS).save("model.h5")
    np.save("fractions.npy", DIGITS / 16)
    for command in "encode", "score", "evaluate":
        caplog.clear()
        run(f"{command} model.h5 fractions.npy")
        assert caplog.text.count("fractions.npy has fractions of 1") == 1
