"""Training whole networks: the unrolled autoencoder and the classifier."""

import numpy as np
import pytest
from engine_jobs import make_rows
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks

import deeppre
from deeppre import Stack, StackClassifier, UsageError
from deeppre.data import Scaling, order
from deeppre.inference.unrolled import rolled_up, unrolled

DIGITS, LABELS = load_digits(return_X_y=True)
X, y, NEW_X, NEW_Y = DIGITS[:1400], LABELS[:1400], DIGITS[1400:], LABELS[1400:]


@pytest.fixture
def stack():
    return Stack([64, 32, 8], model="rbm", n_iter=20, precision="float32", random_state=0).fit(X)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "cross_entropy", "precision": "bfloat16"},
        {"optimizer": "lbfgs", "n_iter": 60},
        {"learning_rate": 1.0},
    ],
)
def test_finetuning_rebuilds_new_rows_better_and_is_saved(stack, options, tmp_path):
    if options.get("precision", "float32") not in deeppre.engines.engine_class("native").precisions():
        pytest.skip("this CPU lacks the precision")
    before, earlier = stack.score(NEW_X), stack.layers_[0]
    weights = earlier.components_.copy()
    assert stack.finetune(X, **options) is stack and stack.score(NEW_X) > before + 0.03
    assert (stack.finetuning_["engine"], stack.finetuning_["precision"]) == (
        "native",
        options.get("precision", "float32"),
    )
    np.testing.assert_array_equal(earlier.components_, weights)
    stack.save(tmp_path / "stack.h5")
    loaded = deeppre.load(tmp_path / "stack.h5")
    assert (loaded.score(NEW_X), loaded.finetuning_) == (stack.score(NEW_X), stack.finetuning_)
    with pytest.raises(UsageError, match="fine-tuned together"):
        loaded.partial_fit(X)
    with pytest.raises(UsageError, match="keeps the scaling"):
        loaded.finetune(X, scaling="none")


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_unrolling_and_centring_change_no_output(stack, optimizer):
    rebuilt = stack.inverse_transform(stack.transform(X))
    stack.finetune(X, optimizer=optimizer, learning_rate=0.0, n_iter=1)
    np.testing.assert_allclose(stack.inverse_transform(stack.transform(X)), rebuilt, atol=1e-3)


def test_the_scalings_of_upper_layers_fold_into_the_network_and_out_again(stack):
    from dataclasses import replace

    bottom, top = stack._layers()
    layers = [bottom, replace(top, scaling=Scaling(np.linspace(1, 3, 32), np.linspace(-1, 1, 32)))]
    for old, new in zip(layers, rolled_up(layers, unrolled(layers)), strict=True):
        for name, values in old.parameters.items():
            np.testing.assert_allclose(new.variables[name], values, atol=1e-5)
        np.testing.assert_allclose(new.decoder.weights, old.decoder.weights, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"optimizer": "lbfgs", "n_iter": 60}, {"dropout": 0.2}, {"freeze": True}])
def test_the_classifier_learns_and_leaves_its_stack_alone(options):
    stack = Stack([64, 48], n_iter=20, random_state=0).fit(X)
    weights = stack.layers_[0].components_.copy()
    model = StackClassifier(stack, **{"n_iter": 40, "precision": "float32", "random_state": 0, **options}).fit(X, y)
    assert model.score(NEW_X, NEW_Y) > 0.85 and (model.engine_, model.precision_) == ("native", "float32")
    np.testing.assert_allclose(model.predict_proba(X).sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(stack.layers_[0].components_, weights)
    assert np.array_equal(model.coefs_[0].T, weights) == ("freeze" in options)


def test_labels_stay_with_their_rows_in_a_file_and_text_classes_are_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(order, "BLOCK_VALUES", 64 * 9)
    monkeypatch.setattr(order, "BLOCKS_PER_WINDOW", 16)
    names = np.array(list("abcdefghij"))[y]
    np.savez(tmp_path / "digits.npz", rows=X, names=names)
    np.save(tmp_path / "rows.npy", X)
    options = {"n_iter": 10, "batch_size": 50, "validation_fraction": 0.1, "precision": "float32", "random_state": 0}
    model = StackClassifier(Stack([64, 32], n_iter=5), **options).fit(X, names)
    streamed = StackClassifier(Stack([64, 32], n_iter=5), **options).fit(tmp_path / "rows.npy", names)
    np.testing.assert_array_equal(streamed.coefs_[0], model.coefs_[0])
    model.save(tmp_path / "model.h5")
    loaded = deeppre.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.history_ == model.history_ and loaded.partial_fit(X, names).score(X, names) > 0.7


def test_a_frozen_estimator_survives_cross_validation(stack):
    model = StackClassifier(FrozenEstimator(stack), freeze=True, n_iter=20, precision="float32", random_state=0)
    assert cross_val_score(model, X, y, cv=2).min() > 0.3
    np.testing.assert_array_equal(model.fit(X, y).coefs_[0].T, stack.layers_[0].components_)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "requires y"),
        ([0] * 9, "1 class"),
        ([0, 1], "9 rows, but there are 2"),
        (np.linspace(0, 1, 9), "continuous"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(UsageError, match=message):
        StackClassifier().fit(make_rows(9, 3), labels)


@estimator_checks.parametrize_with_checks([StackClassifier(Stack((None, 8), n_iter=5), n_iter=30)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_finetune_takes_its_own_length_checkpoint_and_the_layers_type(tmp_path):
    layer = deeppre.SparseAutoencoder(8, precision="float64")
    stack = (
        Stack([layer], max_steps=5, checkpoint=tmp_path / "run", resume=True).fit(X[:160]).finetune(X[:160], n_iter=2)
    )
    assert (stack.finetuning_["steps"], stack.finetuning_["precision"]) == (20, "float64")
    assert {path.name for path in tmp_path.iterdir()} == {"run", "run.finetuning"}
