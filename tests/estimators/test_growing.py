import json

import numpy as np
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows
from scipy.special import expit
from sklearn.frozen import FrozenEstimator

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, StackClassifier, UsageError
from deeppre.cli import main

X = make_rows(200, 12) * 50
y = (X[:, 0] > 25).astype(int)
SHORT = {"max_steps": 30, "random_state": 0}


@pytest.mark.parametrize(
    "model", [SparseAutoencoder(6), RBM(6, persistent=True), Stack([12, 6, 3])], ids=["layer", "persistent", "stack"]
)
def test_a_warm_start_goes_on_from_the_weights_and_keeps_the_scaling(model, tmp_path):
    model.set_params(max_steps=100, random_state=0, warm_start=True).fit(X)
    before, first = model.score(X), model._layers()[0]
    model.save(tmp_path / "m.h5")
    for each in model, deeppre.load(tmp_path / "m.h5"):
        bottom = each.fit(X[:150])._layers()[0]
        assert bottom.steps == 200 and bottom.scaling.factor.tobytes() == first.scaling.factor.tobytes()
        assert each.score(X) > before and bottom.settings["optimizer"] == first.settings["optimizer"]
    assert model.set_params(warm_start=False).fit(X)._layers()[0].steps == 100


def test_a_stack_that_grows_keeps_its_layers_and_ends_as_if_trained_at_once():
    stack = Stack([12, 8], warm_start=True, **SHORT).fit(X).set_params(layers=[12, 8, 4]).fit(X)
    assert np.array_equal(stack.transform(X), Stack([12, 8, 4], **SHORT).fit(X).transform(X))
    with pytest.raises(UsageError, match="other layers than the 2"):
        stack.set_params(layers=[12, 7, 4]).fit(X)


@pytest.mark.parametrize("wrap", [lambda layer: layer, FrozenEstimator])
def test_fitted_layers_given_to_a_stack_are_kept_and_it_says_so(wrap, caplog):
    bottom = RBM(8, **SHORT).fit(X)
    stack = Stack([wrap(bottom), SparseAutoencoder(3)], **SHORT)
    assert np.array_equal(stack.fit(X[:50])[0].components_, bottom.components_) and "kept as they are" in caplog.text
    frozen = StackClassifier(Stack([wrap(bottom), SparseAutoencoder(3)], **SHORT), freeze=True, **SHORT).fit(X, y)
    assert np.array_equal(frozen.coefs_[0], bottom.components_.T)
    with pytest.raises(UsageError, match="Layer 1 is not fitted"):
        Stack([RBM(12), wrap(bottom)]).fit(X)


def test_slices_give_the_codes_of_any_layer_and_can_be_saved(tmp_path):
    stack = Stack([12, 8, 4], **SHORT).fit(X)
    np.testing.assert_allclose(stack[1:].transform(stack[:1].transform(X)), stack.transform(X), atol=1e-5)
    assert stack[:1].layers == [12, 8] and stack[-1] is stack.layers_[1] and len(stack.layers_) == 2
    classifier = StackClassifier(stack, **SHORT).fit(X, y)
    classifier[:-1].save(tmp_path / "m.h5")
    codes = deeppre.load(tmp_path / "m.h5").transform(X)
    scores = codes @ classifier.coefs_[-1] + classifier.intercepts_[-1]
    np.testing.assert_allclose(expit(scores[:, 1] - scores[:, 0]), classifier.predict_proba(X)[:, 1], atol=1e-5)
    with pytest.raises(UsageError, match="no decoder"):
        classifier[:1].score(X)
    with pytest.raises(UsageError, match="at least one"):
        stack[2:]


def test_models_from_other_tools_arrays_compute_what_those_do_and_can_train_on(tmp_path):
    random, rows = np.random.default_rng(0), X / 50
    W, V, b, c = random.normal(size=(5, 12)), random.normal(size=(5, 12)), random.normal(size=(1, 5)), np.ones(12)
    codes = expit(rows @ W.T + b)
    for model, expected in (
        (RBM.from_weights(W, b, c), expit(codes @ W + c)),
        (SparseAutoencoder.from_weights(W, b, c), expit(codes @ W + c)),
        (SparseAutoencoder.from_weights(W, b, c, V, decoder="linear"), codes @ V + c),
    ):
        model.save(tmp_path / "m.h5")
        loaded = deeppre.load(tmp_path / "m.h5")
        np.testing.assert_allclose(loaded.inverse_transform(loaded.transform(rows)), expected, atol=1e-5)
        assert "<table" in loaded._repr_html_()
        assert loaded.score(rows) < loaded.set_params(warm_start=True, **SHORT).fit(rows).score(rows)
    with pytest.raises(UsageError, match="Give its transpose"):
        RBM.from_weights(W.T, b, c)


def test_the_commands_go_on_grow_and_encode_a_layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", X=X, y=y)

    def run(line):
        done = CliRunner().invoke(main, f"{line} --json", catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    def pretrain(flags):
        return [
            (each["model"], each["steps"]) for each in run(f"pretrain d.npz --key X --no-pictures {flags}")["layers"]
        ]

    assert pretrain("--layers 12,8 --model rbm --steps 20 --out a.h5") == [("rbm", 20)]
    assert pretrain("--from a.h5 --out b.h5") == [("rbm", 40)]
    assert pretrain("--from b.h5 --layers 12,8,3 --steps 5 --out c.h5") == [("rbm", 40), ("rbm", 5)]
    assert np.array_equal(deeppre.load("b.h5")[0].components_, deeppre.load("c.h5")[0].components_)
    assert not deeppre.load("c.h5").warm_start
    run("finetune c.h5 d.npz --key X --label y --steps 10")
    units = [run(f"encode finetuned.h5 d.npz --key X {flag}")["units"] for flag in ("", "--layer 1")]
    assert units == [3, 8]
    assert "from 1 to 2" in CliRunner().invoke(main, "encode c.h5 d.npz --layer 3").stderr


def test_a_linear_top_layer_stays_linear_under_a_new_one():
    rows = np.random.default_rng(0).random((200, 8)) < 0.5
    stack = Stack([8, 4], model="rbm", hidden="linear", max_steps=20, warm_start=True).fit(rows)
    stack.set_params(layers=[8, 4, 2]).fit(rows).fit(rows)
    assert (stack[0].hidden_units_, stack[1].visible_units_, stack[0].n_steps_) == ("linear", "linear", 40)
