"""The recirculation network and batch backpropagation."""

import copy
from pathlib import Path

import numpy as np
import pytest
from engine_jobs import make_rows
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.utils import estimator_checks

import deeppre
from deeppre import BackpropClassifier, RecirculationNetwork, UsageError

X = make_rows(200, 9)
DIGITS, LABELS = load_digits(return_X_y=True)


@pytest.mark.parametrize(("precision", "engine"), [("float32", "native"), ("float64", "reference")])
def test_an_epoch_is_the_papers_update_with_a_rate_for_each_layer(precision, engine):
    model = RecirculationNetwork(
        4, optimizer="sgd", learning_rate=0, n_iter=1, precision=precision, random_state=0
    ).fit(X)
    first, second = model.components_.T, model.decoder_
    assert 0.09 < max(np.abs(first).max(), np.abs(second).max()) < 0.1
    hidden = expit(X @ first)
    output = expit(hidden @ second)
    error = (output - X) * output * (1 - output)
    model.set_params(learning_rate=0.05 * len(X), output_rate_factor=0.5).fit(X)
    assert (model.n_steps_, model.engine_, model.precision_) == (1, engine, precision)
    np.testing.assert_allclose(model.decoder_, second - 0.025 * hidden.T @ error, atol=1e-5)
    back = error @ second.T * hidden * (1 - hidden)
    np.testing.assert_allclose(model.components_.T, first - 0.05 * X.T @ back, atol=1e-5)


def test_training_stops_at_the_first_pass_that_reaches_the_target():
    errors = [record["error"] for record in RecirculationNetwork(4, target_error=0.02, random_state=0).fit(X).history_]
    assert errors[-1] <= 0.02 < min(errors[:-1])


def test_the_defaults_keep_about_what_pca_keeps():
    rows = load_breast_cancer().data
    kept = PCA(6).fit((rows - rows.min(0)) / np.ptp(rows, axis=0)).explained_variance_ratio_.sum()
    assert RecirculationNetwork(6, random_state=0).fit(rows).score(rows) > kept - 0.05


def test_the_defaults_do_not_learn_few_wide_rows_by_heart():
    pixels = np.load(Path(__file__).parents[2] / "data" / "mnist-500.npz")["images"].reshape(500, -1) / 255
    seen, unseen, pca = pixels[:200], pixels[200:], PCA(10, random_state=0).fit(pixels[:200])
    kept = 1 - ((pca.inverse_transform(pca.transform(unseen)) - unseen) ** 2).mean(0).sum() / unseen.var(0).sum()
    assert RecirculationNetwork(10, random_state=0).fit(seen).score(unseen) > kept - 0.1


def test_anomalies_have_the_largest_errors_also_after_loading(tmp_path):
    RecirculationNetwork(5, n_iter=300, random_state=0).fit(100 * X).save(tmp_path / "model.h5")
    model, rows = deeppre.load(tmp_path / "model.h5"), 100 * np.vstack([X, X[:10, ::-1]])
    errors = model.reconstruction_error(rows)
    expected = ((model.inverse_transform(model.transform(rows)) - rows) / np.ptp(100 * X, axis=0)) ** 2
    np.testing.assert_allclose(errors, expected.sum(1), rtol=1e-3, atol=1e-6)
    assert errors[200:].min() > errors[:200].max() and (model.score_samples(rows) == -errors).all()
    assert model.partial_fit(100 * X).n_steps_ == 301


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "rational"},
        {"activation": "relu", "schedule": "queue", "batch_size": 899},
        {"activation": "logistic", "optimizer": "cg", "n_iter": 60, "skip_below": 0.02},
        {"activation": "tanh", "outputs": "linear", "learning_rate": 0.1, "momentum": 0.9},
    ],
)
def test_backpropagation_learns_digits(options):
    model = BackpropClassifier(30, **{"n_iter": 200, "precision": "float32", "random_state": 0, **options})
    assert model.fit(DIGITS[::2], LABELS[::2]).score(DIGITS[1::2], LABELS[1::2]) > 0.92
    assert model.engine_ == "native" and model.n_steps_ == model.n_iter_ * (8 if len(options) == 1 else 1)
    assert hasattr(model, "predict_proba") == ("outputs" not in options)


@pytest.mark.parametrize("model", [BackpropClassifier(8), RecirculationNetwork(8)])
def test_partial_fit_keeps_its_session_and_learns_what_a_new_one_would(model):
    model.set_params(precision="float32", random_state=0).partial_fit(DIGITS[:50], LABELS[:50])
    (session,), twin = model._sessions.sessions.values(), copy.deepcopy(model)
    assert not twin._sessions.sessions
    for each in model, twin:
        each.partial_fit(DIGITS[50:100], LABELS[50:100])
    assert list(model._sessions.sessions.values()) == [session]
    np.testing.assert_equal(model._network.variables, twin._network.variables)


def test_skipped_rows_add_nothing_to_a_step():
    options = {"activation": "rational", "learning_rate": 0.5, "precision": "float64", "random_state": 0}
    rows, labels = DIGITS[:300] / 16, LABELS[:300]
    skipping, twin = (BackpropClassifier(8, n_iter=150, **options).fit(rows, labels) for _ in range(2))
    unlearned = -np.log(twin.predict_proba(rows)[np.arange(300), labels]) >= 0.2
    assert 50 < unlearned.sum() < 250
    skipping.set_params(skip_below=0.2).partial_fit(rows, labels)
    twin.set_params(learning_rate=0.5 * unlearned.mean()).partial_fit(rows[unlearned], labels[unlearned])
    np.testing.assert_allclose(skipping.coefs_[0], twin.coefs_[0], atol=1e-12)


@estimator_checks.parametrize_with_checks([RecirculationNetwork(2, n_iter=3), BackpropClassifier(8, n_iter=60)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0.5, 1], "continuous"),
        ([np.inf, 1], "continuous"),
        (np.array(["a", 1], object), "numbers or words"),
        ([[0, 1], [1, 0]], "shape"),
    ],
)
def test_labels_that_are_no_classes_are_refused(labels, cause):
    with pytest.raises(UsageError, match=f"not one class for each row.*{cause}"):
        BackpropClassifier().fit(np.eye(2), np.array(labels))


def test_labels_that_are_nearly_all_different_are_doubted(caplog):
    BackpropClassifier(2, n_iter=1, engine="reference").fit(np.eye(30), np.arange(30))
    assert "30 rows have 30 classes" in caplog.text
