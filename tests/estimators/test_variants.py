"""The layers' variants, as users meet them."""

import numpy as np
import pytest
from engine_jobs import make_rows

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack
from deeppre.errors import DivergenceError, UsageError
from deeppre.training.quality import assess

RNG = np.random.default_rng(0)
FRACTIONS = make_rows(400, 12)
TABLE = RNG.normal(size=(400, 3)) @ RNG.normal(size=(3, 12)) + 0.5 * RNG.normal(size=(400, 12))
DATA = {"table": 100 + 5 * TABLE, "heavy tails": np.exp(TABLE / 2), "faint": 0.6 + 0.01 * FRACTIONS}
QUICK = {"engine": "reference", "random_state": 0}
brief = pytest.mark.filterwarnings("ignore::deeppre.errors.HealthWarning")


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(
    "model",
    [
        RBM(8),
        RBM(8, visible="gaussian", hidden="relu", gibbs_steps=2),
        SparseAutoencoder(8, decoder="linear"),
        SparseAutoencoder(8, tied=True, loss="cross_entropy"),
        SparseAutoencoder(8, decoder="linear", top_k=3),
    ],
    ids=["rbm", "rectified", "linear", "tied", "top-k"],
)
def test_defaults_learn(model, data):
    assert model.set_params(max_steps=500, batch_size=32, **QUICK).fit(DATA[data]).score(DATA[data]) > 0.3


@brief
def test_only_adam_gives_up_bernoulli_units_and_only_for_data_that_they_cannot_learn():
    def units(rows, **options):
        return RBM(3, max_steps=1, **options, **QUICK).fit(rows).visible_units_

    noise = 0.5 + 0.05 * RNG.normal(size=(400, 12))
    assert {units(rows) for rows in (*DATA.values(), noise)} == {"linear"}
    assert {units(FRACTIONS), units(TABLE > 0), units(TABLE[:5]), units(TABLE, learning_rate=0.1)} == {"sigmoid"}


@brief
def test_unbounded_units_standardise_or_take_the_data_as_it_is():
    rows = np.column_stack([DATA["table"], np.full(400, 7.0)])
    model = RBM(4, visible="gaussian", max_steps=5, **QUICK)
    scaled = model.fit(rows)._layer.scaling.apply(rows)
    np.testing.assert_allclose([scaled.mean(0), scaled.std(0)], [[0] * 13, [1] * 12 + [0]], atol=1e-9)
    np.testing.assert_allclose(model.transform(rows[:3]), model.fit_transform(rows)[:3], rtol=1e-5)
    assert model.fit(scaled)._layer.scaling.is_identity
    assert model.set_params(scaling="none").fit(rows).partial_fit(-rows)._layer.scaling.is_identity


def test_gaussian_units_at_a_wild_rate_stop():
    with pytest.raises(DivergenceError, match=r"Layer 1 diverged by step \d+.*Lower the learning rate"):
        RBM(4, visible="gaussian", learning_rate=10, **QUICK).fit(RNG.normal(size=(64, 8)))


@brief
def test_chains_outlast_batches_of_any_size():
    model = RBM(4, persistent=True, batch_size=10, learning_rate=0.1, shuffle=False, **QUICK)
    counts = []
    for rows, batch_size in (3, 10), (13, 10), (40, 25), (7, 2):
        chains = model.set_params(batch_size=batch_size).partial_fit(FRACTIONS[:rows])._layer.variables["chains"]
        counts.append(len(chains))
    assert counts == [10, 10, 25, 25]
    assert set(chains.ravel()) == {0, 1}


def test_top_k_is_kept_and_revival_leaves_fewer_units_dead():
    def codes(**options):
        return SparseAutoencoder(48, top_k=2, max_steps=600, **options, **QUICK).fit_transform(FRACTIONS)

    plain, revived = codes(revive_after=0), codes(revive_after=400)
    assert (revived > 0).sum(1).max() == 2
    assert (revived.max(0) == 0).sum() < (plain.max(0) == 0).sum() / 2


@brief
@pytest.mark.parametrize(
    ("options", "units"),
    [
        ({"model": "rbm", "hidden": "linear"}, "sigmoid sigmoid sigmoid linear"),
        ({"model": "rbm", "hidden": "relu"}, "sigmoid relu linear relu"),
        ({"model": "rbm", "visible": "gaussian", "persistent": True}, "linear sigmoid sigmoid sigmoid"),
        ({"decoder": "linear", "tied": True}, "linear sigmoid sigmoid sigmoid"),
        ({"top_k": 2, "loss": "cross_entropy"}, "sigmoid relu linear relu"),
    ],
)
def test_a_stacks_units_suit_the_codes_below_and_are_saved(options, units, tmp_path):
    stack = Stack([12, 6, 3], max_steps=5, **options, **QUICK).fit(FRACTIONS)
    stack.save(tmp_path / "stack.h5")
    loaded = deeppre.load(tmp_path / "stack.h5")
    assert " ".join(f"{layer.visible_units_} {layer.hidden_units_}" for layer in loaded.layers_) == units
    assert loaded.score(FRACTIONS) == stack.score(FRACTIONS)
    assert loaded.partial_fit(FRACTIONS[:40]).n_steps_ > stack.n_steps_


@brief
@pytest.mark.parametrize("options", [{"tied": True, "loss": "cross_entropy"}, {"decoder": "linear", "top_k": 2}])
def test_the_reported_cost_is_the_one_that_lbfgs_minimises(options):
    model = SparseAutoencoder(5, optimizer="lbfgs", n_iter=4, **options, **QUICK).fit(FRACTIONS)
    quality = next(assess(model._layers(), [model], np.tile(FRACTIONS, (3, 1))))
    assert quality.cost == pytest.approx(model.history_[-1]["cost"], rel=1e-4)


@brief
@pytest.mark.parametrize("rows", [FRACTIONS, (255 * FRACTIONS).astype(np.uint8)], ids=["fractions", "bytes"])
def test_binarize_cuts_all_that_the_model_is_given(rows, tmp_path):
    bits = rows > (127 if rows.dtype == np.uint8 else 0.5)
    Stack([12, 5, 3], model="rbm", binarize=0.5, max_steps=9, **QUICK).fit(rows).save(tmp_path / "cut.h5")
    cut, plain = deeppre.load(tmp_path / "cut.h5"), Stack([12, 5, 3], model="rbm", max_steps=9, **QUICK).fit(bits)
    np.testing.assert_allclose(cut.transform(rows), plain.transform(bits), rtol=1e-4)
    assert cut.score(rows) == pytest.approx(plain.score(bits), abs=1e-5)
    tuned = [
        deeppre.StackClassifier(m, max_steps=9, **QUICK).fit(x, bits[:, 0]) for m, x in ((cut, rows), (plain, bits))
    ]
    np.testing.assert_allclose(tuned[0].predict_proba(rows), tuned[1].predict_proba(bits), rtol=1e-3)
    with pytest.raises(UsageError, match="inf"):
        cut.transform(np.full((1, 12), np.inf))


@brief
def test_training_goes_on_only_with_the_same_kind_of_layer():
    model = SparseAutoencoder(3, tied=True, max_steps=1, **QUICK).fit(FRACTIONS)
    np.testing.assert_array_equal(model.decoder_, model.components_)
    with pytest.raises(UsageError, match="tying of weights"):
        model.set_params(tied=False).partial_fit(FRACTIONS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SparseAutoencoder(corruption=0.1, optimizer="lbfgs"), "Leave out corruption"),
        (SparseAutoencoder(decoder="linear", loss="cross_entropy"), "needs outputs from 0 to 1"),
        (SparseAutoencoder(top_k=2, sparsity_target=0.1), "takes the place of the KL penalty"),
        (Stack([12, 8, 3], top_k=4), "top_k is 4, but the layer has 3 units"),
        (Stack([12, 3], persistent=True), "persistent belongs to the model 'rbm'"),
        (RBM(hidden="relu", sparsity_target=0.1), "Only bernoulli hidden units"),
        (RBM(hidden="relu", n_temperatures=2), "no exact energy"),
        (RBM(binarize=0.9), "only zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(model, message):
    with pytest.raises(UsageError, match=message):
        model.fit(FRACTIONS / 2)
