"""What docs/extending.md promises. test_manual.py runs this on a copy of the package that has the page's changes."""

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from engine_jobs import runnable
from sklearn.datasets import load_digits

import deeppre
from deeppre.cli import main

RANDOM = np.random.default_rng(0)
ATOMS = RANDOM.normal(size=(24, 16))
ATOMS /= np.linalg.norm(ATOMS, axis=1, keepdims=True)
CODES = (RANDOM.random((4000, 24)) < 0.08) * RANDOM.uniform(0.5, 1.5, (4000, 24))
X = (CODES @ ATOMS + 0.3).astype(np.float32)


def relu(**options):
    return deeppre.ReluAutoencoder(36, l1=0.25, scaling="none", random_state=0, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "float32"},
        {"optimizer": "sgd", "learning_rate": 0.05, "momentum": 0.9, "batch_size": 200, "precision": "float32"},
        {"optimizer": "lbfgs", "n_iter": 300},
        {"optimizer": "cg", "n_iter": 200},
    ],
    ids=str,
)
def test_each_optimizer_recovers_a_planted_dictionary(options):
    model = relu(**options).fit(X)
    assert (model.engine_, model.precision_) == ("native", "float32")
    np.testing.assert_allclose(np.linalg.norm(model.decoder_, axis=1), 1, atol=1e-5)
    assert (ATOMS @ model.decoder_.T).max(1).min() > 0.95


@pytest.mark.parametrize(
    ("engine", "precision", "batch_size"),
    [
        ("native", "int8", 64),
        ("native", "bfloat16", 64),
        ("native", "float32", 8),
        ("mkl", "float32", 64),
        ("cuda", "float32", 64),
    ],
)
def test_each_engine_follows_the_reference(engine, precision, batch_size):
    if precision not in runnable(engine).precisions():
        pytest.skip(f"this machine has no {precision}")
    options = {"batch_size": batch_size, "max_steps": 3, "learning_rate": 0.3}
    start = relu(engine="reference", **options | {"learning_rate": 0}).fit(X).decoder_
    expected = relu(engine="reference", **options).fit(X).decoder_ - start
    model = relu(engine=engine, precision=precision, **options).fit(X)
    assert (model.engine_, model.precision_) == (engine, precision)
    tolerance = 1e-3 if precision == "float32" else 0.1
    assert np.linalg.norm(model.decoder_ - start - expected) < tolerance * np.linalg.norm(expected)


def test_the_command_trains_a_stack_that_encodes_saves_exports_and_is_fine_tuned(tmp_path):
    data, path = tmp_path / "x.npy", tmp_path / "stack.h5"
    np.save(data, X)
    line = f"pretrain {data} --layers 16,36,8 --model relu --l1 0.05 --epochs 9 --precision float32 --out {path}"
    assert CliRunner().invoke(main, line.split(), catch_exceptions=False).exit_code == 0
    stack = deeppre.load(path)
    assert [(type(layer), layer.l1) for layer in stack.layers_] == [(deeppre.ReluAutoencoder, 0.05)] * 2
    assert np.abs(stack.layers_[0]._layer.parameters["input_bias"]).max() > 0.01
    for model in stack, deeppre.load(path).finetune(X, n_iter=2):
        model.export(tmp_path / "stack.onnx")
        (codes,) = onnxruntime.InferenceSession(tmp_path / "stack.onnx").run(None, {"rows": X})
        np.testing.assert_allclose(codes, model.transform(X), atol=1e-4)
        assert codes.min() == 0 < codes.max() and model.score(X) > 0.3


def test_leaky_units_train_and_export(tmp_path):
    rows, labels = load_digits(return_X_y=True)
    model = deeppre.BackpropClassifier(20, activation="leaky", precision="float32", random_state=0).fit(rows, labels)
    assert model.engine_ == "native" and model.score(rows, labels) > 0.95
    assert "LeakyReLU" in model.export(tmp_path / "leaky.safetensors")["torch"]
    model.export(tmp_path / "leaky.onnx")
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "leaky.onnx").run(None, {"rows": rows.astype("float32")})
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-4)
