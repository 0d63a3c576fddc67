"""The defaults on data that is next to the usual: other units, a few wild rows, blank labels, a rate typed out."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import minmax_scale

import deeppre
from deeppre import RBM, BackpropClassifier, GSNClassifier, SparseAutoencoder, Stack, StackClassifier

DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)
SHORT = {"max_steps": 800, "random_state": 0}


@pytest.fixture(scope="module")
def table():
    """Sixteen positive measurements of six causes."""
    random = np.random.default_rng(0)
    return 7 + random.normal(size=(2000, 6)) @ random.normal(0, 0.5, (6, 16)) + random.normal(0, 0.2, (2000, 16))


def fitted(rows):
    return Stack([None, 12], **SHORT).fit(rows)


def test_the_default_rate_typed_out_gives_the_default_model(caplog):
    default = SparseAutoencoder(32, **SHORT).fit(DIGITS)
    typed = SparseAutoencoder(32, learning_rate=0.004, **SHORT).fit(DIGITS)
    np.testing.assert_array_equal(typed.components_, default.components_)
    assert typed.settings_["optimizer"] == "adam"
    assert "optimizer" not in caplog.text


@pytest.mark.parametrize("options", [{"learning_rate": 0.06}, {"learning_rate": 0.01, "momentum": 0.9}])
def test_a_rate_for_sgd_selects_it_and_says_so(options, caplog):
    model = RBM(16, n_iter=1, **options).fit(DIGITS / 16)
    assert (model.settings_["optimizer"], model.settings_["batch_size"]) == ("sgd", 10)
    assert caplog.text.count("The optimizer is sgd") == 1


@pytest.mark.parametrize("wild", [np.s_[77], np.s_[77, 3]], ids=["row", "cell"])
def test_a_wild_value_harms_no_other_row_and_is_named_and_scores_highest(table, wild, caplog):
    rows = table.copy()
    rows[wild] = -999
    model = fitted(rows)
    assert "extreme values in row 77 " in caplog.text
    assert model.score(np.delete(rows, 77, 0)) == pytest.approx(fitted(table).score(table), abs=0.01)
    assert model.reconstruction_error(rows).argmax() == 77


def test_partial_fit_names_wild_values_too(table, caplog):
    model, rows = SparseAutoencoder(4).partial_fit(table), table.copy()
    rows[77, 3] = -999
    model.partial_fit(rows)
    assert caplog.text.count("extreme values in row 77 ") == 1


def test_the_first_wild_rows_of_a_long_table_are_named_as_the_user_counts_them(table, caplog):
    rows = np.tile(table, (50, 1))
    rows[15_001::15_000, 3] = -999
    SparseAutoencoder(4, max_steps=200, validation_fraction=0.01, random_state=0).fit(rows)
    assert "rows 15001, 30001, 45001, 60001, 75001 and more" in caplog.text


def test_a_long_tail_is_not_taken_for_wild_values(caplog):
    SparseAutoencoder(4, max_steps=200).fit(np.random.default_rng(0).lognormal(0, 1, (5000, 8)))
    assert "extreme" not in caplog.text


def test_a_few_long_rows_leave_a_dictionary_usable():
    random = np.random.default_rng(0)
    clean = (random.random((8000, 64)) < 3 / 64) @ random.normal(size=(64, 32))
    rows = clean.copy()
    rows[::500] *= 200
    usual, model = (SparseAutoencoder(64, top_k=4, **SHORT).fit(each) for each in (clean, rows))
    assert (model.transform(clean).max(0) > 0).mean() > 0.95
    assert model.score(clean) > usual.score(clean) - 0.05


@pytest.mark.parametrize("units", [1e-4, 1e6, np.r_[0.07, np.full(15, 1e-4)]], ids=["small", "large", "one near 1"])
def test_a_table_gives_the_same_model_in_any_units(table, units):
    errors = [fitted(rows).reconstruction_error(rows, per_feature=True).mean(0) for rows in (table, table * units)]
    np.testing.assert_allclose(*errors, rtol=0.1)


def test_an_rbm_learns_word_frequencies():
    random = np.random.default_rng(0)
    chances = random.dirichlet(np.full(20, 0.2), 3000) @ random.dirichlet(np.full(200, 0.1), 20)
    rows = random.multinomial(20, chances) / 20
    model = RBM(32, **SHORT).fit(rows)
    assert model.visible_units_ == "linear"
    assert model.score(rows) > 0.25


@pytest.mark.parametrize("decoder", ["auto", "sigmoid"])
def test_an_unseen_category_scores_higher_than_those_seen(decoder):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(2000, 2)), columns=["a", "b"])
    frame["kind"] = random.choice(list("abcdefghijkl"), len(frame))
    model, novel = Stack([None, 4], decoder=decoder, **SHORT).fit(frame), frame.assign(kind="z")
    scores = model.reconstruction_error(novel)
    assert (scores > model.reconstruction_error(frame)).all()
    np.testing.assert_allclose(model.reconstruction_error(novel, per_feature=True).sum(1), scores, rtol=1e-4)


def test_a_category_that_only_left_out_rows_have_is_unseen_and_a_rare_one_is_not():
    frame = pd.DataFrame({"a": np.arange(3000.0) % 7, "kind": pd.Categorical(["x", "y"] * 1500, list("xyrz"))})
    frame.loc[:2, "kind"] = "r"
    model = Stack([None, 2], **SHORT).fit(frame)
    assert model._anomaly_pass().is_seen[1:].tolist() == [True, True, True, False]
    declared, new = (model.reconstruction_error(frame.assign(kind=kind)) for kind in "zq")
    assert (declared > new).all()


@pytest.mark.parametrize("constant", [1e-4, 1.0, 300.0])
def test_a_change_in_a_constant_column_is_noticed(table, constant):
    usual, grown = (np.c_[table, np.full(len(table), value)] for value in (constant, 50 * constant))
    scores = fitted(usual).reconstruction_error(np.r_[usual, grown])
    assert roc_auc_score(np.arange(len(scores)) >= len(table), scores) > 0.99


ONE_HOT_CHOICES = np.eye(3)[np.random.default_rng(0).integers(3, size=(1000, 6))].reshape(1000, -1)


@pytest.mark.parametrize(("rows", "width"), [(load_iris().data, 2), (ONE_HOT_CHOICES, 4)], ids=["iris", "one-hot"])
def test_a_narrow_table_keeps_about_as_much_variance_as_under_pca(rows, width):
    of_pca = PCA(width).fit(minmax_scale(rows)).explained_variance_ratio_.sum()
    assert SparseAutoencoder(width, random_state=0).fit(rows).score(rows) > of_pca - 0.02


def test_the_decoder_is_linear_for_measurements_alone():
    measurements = load_breast_cancer().data
    quick = {"max_steps": 300, "random_state": 0}
    assert SparseAutoencoder(7, **quick).fit(measurements).visible_units_ == "linear"
    assert SparseAutoencoder(7, loss="cross_entropy", **quick).fit(measurements).visible_units_ == "sigmoid"
    assert SparseAutoencoder(7, **quick).fit(DIGITS / 16).visible_units_ == "sigmoid"


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
@pytest.mark.parametrize(
    "make", [lambda: BackpropClassifier(20, **SHORT), lambda: GSNClassifier(random_state=0)], ids=["backprop", "gsn"]
)
def test_rows_without_a_label_are_left_out(make, blank):
    labels = np.full(len(DIGITS), blank)
    labels[::10] = DIGIT_LABELS[::10]
    model, of_labelled = make().fit(DIGITS, labels), make().fit(DIGITS[::10], DIGIT_LABELS[::10])
    assert model.classes_.tolist() == list(range(10))
    np.testing.assert_array_equal(model.predict(DIGITS), of_labelled.predict(DIGITS))
    assert model.score(DIGITS, labels) == model.score(DIGITS[::10], DIGIT_LABELS[::10])


def test_pretraining_takes_the_rows_without_a_label_too():
    labels = np.where(np.arange(len(DIGITS)) % 10, np.nan, DIGIT_LABELS)
    stack = Stack([64, 32], **SHORT)
    model = StackClassifier(stack, freeze=True, **SHORT).fit(DIGITS, labels)
    np.testing.assert_array_equal(model.coefs_[0], stack.fit(DIGITS).layers_[0].components_.T)


@pytest.mark.parametrize(
    "model",
    [
        SparseAutoencoder(8, n_iter=3),
        SparseAutoencoder(8, optimizer="lbfgs", n_iter=20),
        RBM(8, n_iter=9),
        BackpropClassifier(8, n_iter=3),
    ],
    ids=["adam", "lbfgs", "rbm", "backprop"],
)
def test_the_settings_give_the_same_model_again_and_are_saved(model, tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    model.set_params(precision="float32").fit(DIGITS, DIGIT_LABELS).save(tmp_path / "model.h5")
    assert not {None, "auto"} & set(model.settings_.values())
    assert deeppre.load(tmp_path / "model.h5").settings_ == json.loads(json.dumps(model.settings_))
    again = type(model)(**model.settings_).fit(DIGITS, DIGIT_LABELS)
    assert again.history_ == model.history_
    assert not caplog.text


@pytest.mark.parametrize(
    ("options", "advice", "change"),
    [
        ({"top_k": 1, "revive_after": 0, "max_steps": 2000}, "revive_after=3200", {"revive_after": 3200}),
        ({"top_k": 1, "revive_after": 1000, "weight_decay": 0.3}, "lower.*weight decay", {"weight_decay": 1e-3}),
    ],
)
def test_mostly_dead_units_are_warned_of_and_the_advice_helps(table, options, advice, change):
    model = SparseAutoencoder(128, normalize_decoder=False, **SHORT | options)
    with pytest.warns(deeppre.HealthWarning, match=f"dead units of 128.*{advice}"):
        before = model.fit(table).score(table)
    assert model.set_params(**change).fit(table).score(table) > before + 0.02
    assert (model.transform(table).std(0) > 1e-3).mean() > 0.5


def test_a_failed_line_search_is_named_and_the_advice_helps(table):
    model = SparseAutoencoder(8, optimizer="lbfgs", weight_decay=100, random_state=0)
    with pytest.warns(deeppre.HealthWarning, match="line search failed.*more will not help.*lower weight decay"):
        model.fit(table)
    assert model.set_params(weight_decay=1e-3).fit(table).score(table) > 0.8
