import numpy as np
import pytest
from engine_jobs import make_rows
from sklearn.base import clone
from sklearn.datasets import load_digits

from deeppre import RBM, SparseAutoencoder, Stack, UsageError
from deeppre.data import photo_patches

X = make_rows(200, 15)


@pytest.mark.parametrize("memory", [None, "16K"])
def test_each_layer_trains_on_the_codes_of_the_one_below(memory):
    given = [RBM(9), SparseAutoencoder(6, n_iter=4, sparsity_target=0.1, sparsity_weight=0.01), RBM(3)]
    stack, rows = Stack(given, n_iter=2, learning_rate=0.1, memory=memory, random_state=5).fit(X), X
    assert not hasattr(given[0], "components_")
    for found in stack.layers_:
        alone = clone(found).fit(rows)
        np.testing.assert_array_equal(found.components_, alone.components_)
        rows = alone.transform(rows)
    assert [layer.n_steps_ for layer in stack.layers_] == [40, 52, 40] and stack.n_steps_ == 132
    np.testing.assert_allclose(stack.transform(X), rows, atol=1e-6)


def test_partial_fit_moves_every_layer():
    stack = Stack([15, 8, 4], random_state=0).partial_fit(X)
    before = [layer.components_ for layer in stack.layers_]
    for layer, old in zip(stack.partial_fit(X).layers_, before, strict=True):
        assert layer.n_steps_ == 26 and (layer.components_ != old).any()


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (Stack([16, 4]), "15 features, but the layers start with 16"),
        (Stack([15]), "two or more widths"),
        (Stack([15, RBM(3)]), "two or more widths"),
        (Stack([15, 4], model="rbm", tied=True), "tied belongs to the model .autoencoder"),
        (Stack([RBM(4), RBM(3, batch_size=0)]), "batch_size must be"),
        (Stack([15, 4], engine="reference", precision="int8"), "has no int8"),
    ],
)
def test_mistakes_are_named(stack, message):
    with pytest.raises(UsageError, match=message):
        stack.fit(X)


@pytest.mark.parametrize(("model", "floor"), [("autoencoder", 0.8), ("rbm", 0.6)])
def test_defaults_learn_small_data(model, floor):
    digits = load_digits().data
    stack = Stack([64, 48, 24], model=model, random_state=0).fit(digits[::2])
    assert stack.engine_ == "native" and stack.score(digits[1::2]) > floor


@pytest.mark.parametrize("contrast", [1, 0.01])
def test_defaults_keep_the_variance_of_patches_through_three_layers(contrast):
    patches = 0.5 + contrast * (np.asarray(photo_patches(12, 22_000, 0)) / 255 - 0.5)
    stack = Stack([144, 96, 64, 32], random_state=0).fit(patches[:20_000])
    assert stack.score(patches[20_000:]) > 0.6
