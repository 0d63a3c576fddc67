"""Each format, run by its own runtime, gives what the library gives."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import loadmat

import deeppre
from deeppre import SparseAutoencoder, Stack, StackClassifier, UsageError
from deeppre.cli import main
from deeppre.data import Scaling
from deeppre.models.plain import PlainLayer
from deeppre.models.units import UNITS
from deeppre.store.export import pipeline

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4)) @ RNG.normal(size=(4, 12))
QUICK = {"engine": "reference", "max_steps": 60, "random_state": 0}
PHOTO = Path(deeppre.__file__).parent / "data/photos/camera.png"
pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")
MANUAL = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")


def by_onnx(path, rows):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    about = json.loads(session.get_modelmeta().custom_metadata_map["deeppre"])
    return session.run([about["output"]], {about["input"]: rows.astype(about["dtype"])})[0]


def by_torch(path, rows):
    torch = pytest.importorskip("torch")
    from safetensors import safe_open
    from safetensors.torch import load_file

    with safe_open(path, "pt") as file:
        exec(file.metadata()["torch"], made := {})
        dtype = json.loads(file.metadata()["deeppre"])["dtype"]
    made["model"].load_state_dict(load_file(path))
    return made["model"](torch.from_numpy(rows.astype(dtype))).detach().numpy()


def by_the_manual(arrays, rows):
    exec(next(code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if "def run" in code), made := {})
    return made["run"](arrays, rows)


def by_numpy(path, rows):
    with np.load(path) as arrays:
        return by_the_manual(arrays, rows)


def by_matlab_file(path, rows):
    arrays = loadmat(path, squeeze_me=True)
    return by_the_manual(arrays | {name: np.atleast_1d(arrays[name]) for name in ("units", "top_k")}, rows)


RUNTIMES = {"onnx": by_onnx, "safetensors": by_torch, "npz": by_numpy, "mat": by_matlab_file}


@pytest.fixture(params=RUNTIMES)
def exported(request, tmp_path):
    """What the export of a model gives for rows."""
    if request.param == "onnx":
        pytest.importorskip("onnx")

    def run(model, rows, **options):
        model.export(path := str(tmp_path / f"model.{request.param}"), **options)
        return RUNTIMES[request.param](path, np.asarray(rows))

    return run


def assert_same(ours, theirs):
    assert ours.std(0).max() > 1e-2
    np.testing.assert_allclose(theirs, ours, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "rows",
    [
        100 + 5 * X,
        1e6 + X,
        (1e6 + 9 * X).astype(np.float32),
        0.5 + 1e-4 * X,
        1e20 * X,
        (128 + 15 * X).clip(0, 255).astype(np.uint8),
    ],
    ids=["plain", "offset", "float32-offset", "faint", "huge", "bytes"],
)
def test_codes_are_the_librarys_from_the_users_units(exported, rows):
    stack = Stack([12, 8, 5], **QUICK).fit(rows)
    assert_same(stack.transform(rows), exported(stack, rows))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_kind_of_units_top_k_and_upper_scalings(exported, dtype):
    stack = Stack([12, *[7] * len(UNITS)], **QUICK | {"max_steps": 1}).fit(X)
    for estimator, units in zip(stack.layers_, UNITS, strict=True):
        layer, width = estimator._layer, len(estimator._layer.weights)
        variables = {"weights": RNG.normal(size=(width, 7)), "hidden_bias": RNG.normal(size=7)}
        variables = {**layer.variables, **{name: values.astype(np.float32) for name, values in variables.items()}}
        scaling = Scaling(RNG.uniform(0.5, 1, width), RNG.uniform(-0.5, 0, width))
        model = PlainLayer(UNITS[units], UNITS["sigmoid"], 3 if units == "linear" else 0)
        estimator._adopt(replace(layer, variables=variables, model=model, scaling=scaling))
    assert_same(stack.transform(X), exported(stack, X, dtype=dtype))


@pytest.mark.parametrize(
    "variant",
    [{"top_k": 3, "tied": True}, {"model": "rbm", "visible": "gaussian", "hidden": "relu"}],
    ids=["top-k", "relu"],
)
def test_variants_on_faint_data(exported, variant):
    stack = Stack([12, 8, 5], **variant, **QUICK).fit(1e6 + X)
    assert_same(stack.transform(1e6 + X), exported(stack, 1e6 + X))


def test_networks_that_were_trained_whole(exported):
    compressor = deeppre.RecirculationNetwork(4, **QUICK).fit(1e6 + X)
    assert_same(compressor.transform(1e6 + X), exported(compressor, 1e6 + X))
    classifier = deeppre.BackpropClassifier(5, activation="rational", **QUICK).fit(X, X[:, :3].argmax(1))
    assert_same(classifier.predict_proba(X), exported(classifier, X))


def test_fine_tuned_stacks_and_classifiers(exported):
    stack = Stack([12, 8, 5], **QUICK).fit(X).finetune(X)
    assert_same(stack.transform(X), exported(stack, X))
    classifier = StackClassifier(stack, **QUICK).fit(X, np.array(["a", "bb", "é"], object)[X[:, :3].argmax(1)])
    assert_same(classifier.predict_proba(X), exported(classifier, X))


@pytest.mark.parametrize(
    ("offset", "how"),
    [
        (0, {}),
        (0, {"dtype": "uint8"}),
        (0, {"whiten": True}),
        (0, {"remove_mean": False}),
        (0, {"remove_mean": False, "whiten": True, "squash": False}),
        (10**6, {}),
        (1e6 + 0.1, {"whiten": True}),
    ],
    ids=str,
)
def test_patches_are_prepared_unless_they_have_been(exported, offset, how):
    from PIL import Image

    image = np.asarray(Image.open(PHOTO).convert("L"), int)[100:200, 200:300] + offset
    image = image if offset else image.astype(np.uint8)
    patches = deeppre.patches(image, 5, 300, random_state=0, **how)
    raw = np.array([image[n : n + 5, n : n + 5].ravel() for n in range(90)], float if offset else np.float32)
    model = SparseAutoencoder(6, sparsity_weight=0, **QUICK).fit(patches)
    assert_same(model.set_params(patch_input="raw").transform(raw), exported(model.set_params(patch_input="auto"), raw))
    assert_same(model.transform(patches), exported(model.set_params(patch_input="prepared"), patches))


def test_a_plain_stack_is_a_plain_sequential_in_float32(tmp_path):
    from safetensors.numpy import load_file

    about = Stack([12, 8, 5], **QUICK).fit(100 + 5 * X).export(tmp_path / "m.safetensors")
    tensors = {name: (a.shape, a.dtype) for name, a in load_file(tmp_path / "m.safetensors").items()}
    shapes = {"0.weight": (8, 12), "0.bias": (8,), "2.weight": (5, 8), "2.bias": (5,)}
    assert tensors == {name: (shape, np.float32) for name, shape in shapes.items()} and "Apply" not in about["torch"]


def test_arrays_hold_the_decoder_and_the_names(tmp_path):
    table = pd.DataFrame({"=size": X[:, 0] + 50, "größe": X[:, 1], "town": np.where(X[:, 2] > 0, "Ely", "Rye")})
    model = Stack([None, 3, 2], sparsity_weight=0, **QUICK | {"max_steps": 600}).fit(table)
    names = ["=size", "größe", "town=Ely", "town=Rye"]
    assert model.export(tmp_path / "m.mat")["feature_names"] == names
    arrays = loadmat(tmp_path / "m.mat", squeeze_me=True)
    assert arrays["feature_names"].tolist() == names
    codes = model.transform(table)
    assert_same(codes, by_the_manual(arrays, pd.get_dummies(table).to_numpy(float)))
    decoder = {name.removeprefix("decoder_"): a for name, a in arrays.items() if name.startswith("decoder_")}
    rebuilt = by_the_manual(decoder | {"top_k": [0, 0]}, codes)
    assert_same(model.inverse_transform(codes), (rebuilt - decoder["offset"]) / decoder["factor"])


def test_what_cannot_be_written_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    model = SparseAutoencoder(4, **QUICK).fit(1e6 + X)
    monkeypatch.setattr(pipeline, "MAX_BYTES", 100)
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name, dtype, message in [
        ("m.pt", None, "names no format"),
        ("m.npz", "int8", "dtype must be"),
        ("m.safetensors", "float32", "Export it in float64"),
        ("m.mat", None, "holds 2 GB"),
        ("m.onnx", None, r"deeppre\[onnx\]"),
    ]:
        with pytest.raises(UsageError, match=message):
            model.export(tmp_path / name, dtype)
    assert not list(tmp_path.iterdir())


def test_the_command_prints_code_that_loads_the_file_and_replaces_nothing(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    model = SparseAutoencoder(4, **QUICK).fit(1e6 + X)
    model.save("m.h5")
    line = ["export", "m.h5", "--out", "it's.safetensors"]
    exec(CliRunner().invoke(main, line).stdout.split("\n", 1)[1], made := {})
    assert_same(model.transform(1e6 + X), made["model"](torch.from_numpy(1e6 + X)).detach().numpy())
    assert CliRunner().invoke(main, line).exit_code == 2
    assert json.loads(CliRunner().invoke(main, [*line, "--force", "--json"]).stdout)["dtype"] == "float64"


@pytest.mark.parametrize(
    "rows", [X * np.arange(1, 13), RNG.integers(0, 256, X.shape, np.uint8)], ids=["table", "bytes"]
)
def test_a_model_that_binarizes_is_exported_with_its_cut(exported, rows):
    model = Stack([12, 6, 3], model="rbm", binarize=0.4, **QUICK).fit(rows)
    np.testing.assert_allclose(exported(model, rows), model.transform(rows), atol=1e-4)
