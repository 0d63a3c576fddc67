"""The commands give what the public classes give."""

import json
from contextlib import chdir

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import deeppre
from deeppre.cli import main
from deeppre.estimators import summary

X, y = load_digits(return_X_y=True)
QUICK = {"n_iter": 5, "precision": "float32", "random_state": 0}


@pytest.fixture(scope="module")
def models():
    stack = deeppre.Stack([64, 16, 8], model="rbm", **QUICK).fit(X)
    return {
        "rbm": deeppre.RBM(8, binarize=0.6, **QUICK).fit(X),
        "stack": stack,
        "binarized": deeppre.Stack([deeppre.RBM(8, binarize=0.3)], **QUICK).fit(X),
        "classifier": deeppre.StackClassifier(stack, **QUICK).fit(X, y + 10),
    }


def run(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path):
    with chdir(tmp_path):
        yield


def test_commands_give_the_estimators_results(models, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for name, model in models.items():
        model.save(tmp_path / name)
    stack, lines = models["stack"], ["inspect stack", "export stack --out stack.npz"]
    wanted = {
        "encode stack x.npy": stack.transform(X),
        "score stack x.npy": stack.reconstruction_error(X),
        "encode binarized x.npy": models["binarized"].transform(X),
        "score binarized x.npy": models["binarized"].reconstruction_error(X),
        "encode rbm x.npy": models["rbm"].transform(X),
        "sample stack --count 4 --steps 3 --seed 1": stack.sample(4, n_steps=3, random_state=1),
        "predict classifier x.npy": models["classifier"].predict(X),
        "predict classifier x.npy --probabilities": models["classifier"].predict_proba(X),
    }
    lines += [f"{line} --out {n}.npy" for n, line in enumerate(wanted)]
    for line in lines:
        run(line)
    for n, values in enumerate(wanted.values()):
        np.testing.assert_array_equal(np.load(tmp_path / f"{n}.npy"), values, strict=True)


def test_commands_save_public_classes(tmp_path):
    np.save(tmp_path / "x.npy", X[:300])
    np.save(tmp_path / "y.npy", y[:300] / 1.0)
    kinds = {
        "pretrain x.npy --layers 64,16,8 --model rbm --no-pictures": deeppre.Stack,
        "finetune 0.h5 x.npy": deeppre.Stack,
        "finetune 0.h5 x.npy --label y.npy": deeppre.StackClassifier,
        "train backprop x.npy --label y.npy": deeppre.BackpropClassifier,
        "train recirculation x.npy": deeppre.RecirculationNetwork,
    }
    lines = [f"{line} --epochs 1 --engine reference --out {n}.h5" for n, line in enumerate(kinds)]
    for line in *lines, "evaluate 2.h5 x.npy --label y.npy", "evaluate 0.h5 x.npy --no-likelihood":
        run(line)
    assert [type(deeppre.load(tmp_path / f"{n}.h5")) for n in range(len(kinds))] == list(kinds.values())
    assert [type(layer) for layer in deeppre.load(tmp_path / "0.h5").layers_] == [deeppre.RBM] * 2


def test_a_model_within_an_option_is_shown_as_scikit_learn_would(models):
    assert summary.options_in_words(models["binarized"])["layers"] == str(models["binarized"].layers)
    assert summary.options_in_words(models["classifier"])["stack"] == " ".join(str(models["stack"]).split())


def test_evaluate_compares_with_pca_of_the_same_width():
    np.save("x.npy", rows := X / 16)
    deeppre.Stack([64, 8], **QUICK).fit(rows).save("stack.h5")
    facts = json.loads(run("evaluate stack.h5 x.npy --json").stdout)
    assert facts["pca_variance_kept"] == pytest.approx(PCA(8).fit(rows).explained_variance_ratio_.sum(), rel=1e-5)
