"""The commands that run a model file without scikit-learn give what its estimator gives."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits

import deeppre
from deeppre.estimators import summary
from deeppre.estimators.stored import StoredModel, open_model

X, y = load_digits(return_X_y=True)
QUICK = {"n_iter": 5, "precision": "float32", "random_state": 0}
COMMANDS = """
import sys
from deeppre.cli import main

for line in sys.argv[1:]:
    main(line.split(), standalone_mode=False)
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def models():
    stack = deeppre.Stack([64, 16, 8], model="rbm", **QUICK).fit(X)
    return {
        "rbm": deeppre.RBM(8, binarize=0.6, **QUICK).fit(X),
        "stack": stack,
        "binarized": deeppre.Stack([deeppre.RBM(8, binarize=0.3)], **QUICK).fit(X),
        "finetuned": deeppre.Stack([64, 8], **QUICK).fit(X).finetune(X),
        "classifier": deeppre.StackClassifier(stack, **QUICK).fit(X, y + 10),
    }


def test_commands_give_the_estimators_results_without_importing_scikit_learn(models, tmp_path):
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
    done = subprocess.run([sys.executable, "-c", COMMANDS, *lines], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not {"sklearn", "scipy", "matplotlib", "duckdb"}.intersection(done.stdout.split())
    for n, values in enumerate(wanted.values()):
        np.testing.assert_array_equal(np.load(tmp_path / f"{n}.npy"), values, strict=True)


@pytest.mark.parametrize("name", ["rbm", "stack", "finetuned", "classifier"])
def test_a_stored_model_is_described_as_its_estimator_is(models, name, tmp_path):
    models[name].save(tmp_path / name)
    stored, loaded = open_model(tmp_path / name), deeppre.load(tmp_path / name)
    assert isinstance(stored, StoredModel)
    for describe in summary.headline, summary.facts_in_words, summary.options_in_words, summary.histories:
        assert describe(stored) == describe(loaded)
    for method in "transform", "reconstruction_error", "predict", "sample":
        assert stored.can(method) == hasattr(loaded, method)
