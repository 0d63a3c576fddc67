"""The format-1 files stand for the models that users have saved. `write_models` made them: never run it again."""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import deeppre
from deeppre.cli import main
from deeppre.store.checkpoint import origin_in

pytestmark = pytest.mark.filterwarnings("ignore::deeppre.errors.HealthWarning")
HERE = Path(__file__).parent
ROWS = 10.0 + np.arange(240).reshape(40, 6) % 7 * (np.arange(40)[:, None] % 3)
TABLE = pd.DataFrame({"a": ROWS[:, 0], "label": np.arange(40) % 2, "town": ["Ely", "Rye", "Åre", "Ely"] * 10})
FRAME = pd.DataFrame(ROWS, columns=list("abcdeé"))
PATCHES = (np.arange(360).reshape(40, 9) ** 2 % 251).astype(np.uint8)
CLASSES = np.array(["low", "mid", "high"])[np.arange(40) % 3]
INPUTS = {"": TABLE, "-patches": PATCHES, "-rbm": FRAME} | dict.fromkeys(
    ["-finetuned", "-classifier", "-backprop", "-recirculation", "-gsn"], ROWS
)
METHODS = "transform", "reconstruction_error", "predict", "predict_proba", "decision_function", "free_energy"


def write_models():
    short = {"n_iter": 3, "batch_size": 4, "learning_rate": 0.5, "random_state": 0, "engine": "reference"}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        TABLE.to_csv("table.csv", index=False)
        for command in (
            "pretrain table.csv --label label --layers 4,3,2 --epochs 3 --seed 0 --no-pictures --out stack.h5",
            f"patches {Path(deeppre.__file__).parent}/data/photos/camera.png --size 3 --count 99 --whiten --out p.h5",
        ):
            assert CliRunner().invoke(main, command.split()).exit_code == 0
        (HERE / "format-1.h5").write_bytes(Path("stack.h5").read_bytes())
        patches = deeppre.SparseAutoencoder(4, tied=True, top_k=2, decoder="linear", **short).fit("p.h5")
    layers = [deeppre.SparseAutoencoder(4), deeppre.RBM(2, visible="gaussian", hidden="linear", learning_rate=0.01)]
    models = {
        "-patches": patches.set_params(patch_input="raw"),
        "-rbm": deeppre.RBM(3, binarize=0.4, precision="float64", **short).fit(FRAME),
        "-finetuned": deeppre.Stack(layers, **short).fit(ROWS).finetune(ROWS, n_iter=2, learning_rate=0.1),
        "-classifier": deeppre.StackClassifier(deeppre.Stack([6, 4], **short), **short).fit(ROWS, CLASSES),
        "-backprop": deeppre.BackpropClassifier(3, validation_fraction=0.2, **short).fit(ROWS, np.arange(40) % 3 == 0),
        "-recirculation": deeppre.RecirculationNetwork(2, **short).fit(ROWS),
        "-gsn": deeppre.GSNClassifier(12, n_levels=3, random_state=0).fit(ROWS, CLASSES),
    }
    for name, model in models.items():
        model.save(HERE / f"format-1{name}.h5")
    answers = {name: answers_of(name) for name in INPUTS}
    (HERE / "format-1.json").write_text(json.dumps(answers, default=np.ndarray.tolist) + "\n")


def answers_of(name):
    model = deeppre.load(HERE / f"format-1{name}.h5")
    answers = {method: getattr(model, method)(INPUTS[name][:3]) for method in METHODS if hasattr(model, method)}
    if "transform" in answers:
        answers["inverse_transform"] = model.inverse_transform(answers["transform"])
    return answers


def contents(path):
    """Every attribute, fact and array under its full name, read without deeppre."""

    def leaves(name, value):
        parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
        return {name: value} if parts is None else {k: v for n, p in parts for k, v in leaves(f"{name}/{n}", p).items()}

    with h5py.File(path) as file:
        about = json.loads(file["about"][()])
        arrays = {name: (file[name].dtype, file[name].shape, file[name][()].tobytes()) for name in about["crc32"]}
        del about["release"]
        about["estimator"].pop("origin", None)  # a model that Python saves is no longer that command's
        return leaves("about", about) | arrays | {"format": file.attrs["deeppre_format"]}


@pytest.mark.parametrize("name", INPUTS)
def test_it_gives_the_answers_that_it_gave(name):
    answers, recorded = answers_of(name), json.loads((HERE / "format-1.json").read_text())[name]
    for method, expected in recorded.items():
        if method == "predict":
            assert answers[method].tolist() == expected
        else:
            np.testing.assert_allclose(answers[method], expected, rtol=1e-4, atol=1e-5, err_msg=method)


@pytest.mark.parametrize("name", INPUTS)
def test_nothing_in_it_is_lost_on_loading(name, tmp_path):
    """A later release may add to a file, so the copy may hold more."""
    deeppre.load(path := HERE / f"format-1{name}.h5").save(tmp_path / "copy.h5")
    old, new = contents(path), contents(tmp_path / "copy.h5")
    assert {key: new.get(key, "lost") for key in old} == old


def test_a_command_knows_its_model_again():
    origin = origin_in(HERE / "format-1.h5")
    assert (origin["seed"], origin["command"]["--epochs"], origin["inputs"]["the data's shape"]) == (0, 3, "36 x 4")
