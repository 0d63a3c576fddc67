"""The folders for SAELens and sparsify, read as those libraries read them. in_sae_libraries.py uses the real ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from dictionaries import QUICK, UNITS, WIDTH, K, activations, assert_close, dictionary
from safetensors.numpy import load_file

import deeppre
from deeppre import RBM, GSNClassifier, SparseAutoencoder, Stack, StackClassifier, UsageError
from deeppre.cli import main

X = activations()
PIXELS = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)


def read(folder, layout):
    """The config, with the number of units as "units"; the encoder's weights and bias; and the decoder's."""
    config = json.loads((folder / "cfg.json").read_text())
    if layout == "sae_lens":
        tensors = load_file(folder / "sae_weights.safetensors")
        assert config["architecture"] == "topk" and config["apply_b_dec_to_input"]
        assert config["dtype"] == tensors["W_enc"].dtype and config["metadata"]["sae_lens_version"] >= "6"
        config["units"], encoder = config["d_sae"], (tensors.pop("W_enc"), tensors.pop("b_enc"))
    else:
        tensors = load_file(folder / "sae.safetensors")
        config["units"], encoder = config["num_latents"], (tensors.pop("encoder.weight").T, tensors.pop("encoder.bias"))
    assert set(tensors) == {"W_dec", "b_dec"}
    return config, *encoder, tensors["W_dec"], tensors["b_dec"]


def assert_same_results(folder, layout, model, rows):
    config, encoder, encoder_bias, decoder, decoder_bias = read(folder, layout)
    assert encoder.shape == decoder.T.shape == (config["d_in"], config["units"])
    codes = np.maximum((rows - decoder_bias) @ encoder + encoder_bias, 0)
    codes *= codes >= np.sort(codes)[:, [-config["k"]]]
    assert_close(codes, model.transform(rows))
    return codes @ decoder + decoder_bias


@pytest.mark.parametrize("layout", ["sae_lens", "sparsify"])
@pytest.mark.parametrize(
    "make",
    [
        dictionary,
        lambda: dictionary(tied=True),
        lambda: dictionary(precision="float64"),
        lambda: Stack([None, UNITS], **QUICK).fit(X).finetune(X),
    ],
)
def test_codes_and_reconstructions_are_the_models_on_raw_rows(make, layout, tmp_path):
    model, rows = make(), activations(seed=1)
    about = model.export(tmp_path / "sae", layout=layout)
    assert (about["widths"], about["layout"]) == ([WIDTH, UNITS], layout)
    reconstructions = assert_same_results(tmp_path / "sae", layout, model, rows)
    assert_close(reconstructions, model.inverse_transform(model.transform(rows)))


def test_a_model_of_patches_is_exported_for_prepared_ones(tmp_path):
    patches = deeppre.patches(PIXELS, size=4, count=200, random_state=0)
    model = SparseAutoencoder(8, **QUICK).fit(patches)
    with pytest.raises(UsageError, match="--patch-input prepared"):
        model.export(tmp_path / "sae", layout="sparsify")
    about = model.set_params(patch_input="prepared").export(tmp_path / "sae", layout="sparsify")
    assert about["input"] == "prepared_patches"
    assert_same_results(tmp_path / "sae", "sparsify", model, np.asarray(patches))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dictionary(top_k=None), "without top_k"),
        (lambda: RBM(4, max_steps=1, engine="reference").fit(X), "without top_k"),
        (lambda: dictionary(decoder="sigmoid"), "--decoder linear"),
        (lambda: dictionary(binarize=0.5), "binarizes"),
        (lambda: Stack([None, 16, 8], **QUICK).fit(X), "2 layers"),
        (lambda: StackClassifier(dictionary(), max_steps=1, engine="reference").fit(X, X[:, 0] > 20), "Classifier"),
        (lambda: GSNClassifier().fit(X > 20, X[:, 0] > 20), "GSNClassifier"),
    ],
)
def test_what_the_libraries_cannot_express_is_refused(make, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        make().export(tmp_path / "sae", layout="sae_lens")
    assert not list(tmp_path.iterdir())


def test_a_wrong_layout_or_name_is_refused(tmp_path):
    for name, layout, message in (
        ("sae", "saelens", "'sae_lens'"),
        ("x.onnx", "sparsify", "folder"),
        ("x", None, "layout"),
    ):
        with pytest.raises(UsageError, match=message):
            dictionary().export(tmp_path / name, layout=layout)


def test_the_command_replaces_a_folders_two_files_only_if_forced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dictionary().save("model.h5")

    def export(words):
        return CliRunner().invoke(main, f"export model.h5 --layout sparsify {words}".split())

    assert "SparseCoder.load_from_disk('sparsify-model')" in export("").output
    assert json.loads(export("--json").stdout)["out"] == "sparsify-model-2"
    Path("sparsify-model/notes.txt").write_text("mine")
    assert "exists" in export("--out sparsify-model --dtype float64").output
    assert read(Path("sparsify-model"), "sparsify")[1].dtype == np.float32
    assert export("--out sparsify-model --dtype float64 --force").exit_code == 0
    config, weights, *_ = read(Path("sparsify-model"), "sparsify")
    assert (config["k"], weights.dtype, Path("sparsify-model/notes.txt").read_text()) == (K, np.float64, "mine")
