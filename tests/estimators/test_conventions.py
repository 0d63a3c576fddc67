"""The estimators as scikit-learn's users expect them."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from engine_jobs import make_rows
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from deeppre import RBM, BackpropClassifier, RecirculationNetwork, SparseAutoencoder, Stack, StackClassifier, UsageError

SMALL = [SparseAutoencoder(4, n_iter=2), RBM(4, n_iter=2), Stack((None, 4, 3), n_iter=2)]


def expected_failures(estimator):
    """As with scikit-learn's own stochastic estimators."""
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(names, "weights equal repeated rows only on average") if isinstance(estimator, RBM) else {}


@estimator_checks.parametrize_with_checks(SMALL, expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", SMALL)
@pytest.mark.parametrize(
    "check",
    ["dataframe_column_names_consistency", "transformer_get_feature_names_out", "set_output_transform_pandas"],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_scikit_learns_checks_of_names(estimator, check):
    getattr(estimator_checks, f"check_{check}")(type(estimator).__name__, estimator)


def test_a_grid_search_over_a_pipeline_prefers_more_units():
    X, y = load_digits(return_X_y=True)
    pipeline = make_pipeline(RBM(n_iter=10, random_state=0), LogisticRegression(max_iter=300))
    search = GridSearchCV(pipeline, {"rbm__n_components": [2, 32]}, cv=2).fit(X, y)
    assert search.best_params_ == {"rbm__n_components": 32}
    assert search.best_score_ > 0.85


def test_copies_hold_no_session_and_go_on_alike():
    X = make_rows(100, 9)
    model = SparseAutoencoder(5, precision="float32", random_state=0).partial_fit(X)
    codes = model.transform(X)
    assert b"Session" not in pickle.dumps(model).replace(b"SessionCache", b"")
    twins = pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    model.partial_fit(X)
    for twin in twins:
        np.testing.assert_array_equal(twin.transform(X), codes)
        np.testing.assert_array_equal(twin.partial_fit(X).components_, model.components_)


def test_a_refit_forgets_column_names():
    X = make_rows(30, 3)
    model = RBM(2, n_iter=1).fit(pd.DataFrame(X, columns=list("abc")))
    assert list(model.feature_names_in_) == list("abc")
    assert not hasattr(model.fit(X), "feature_names_in_")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_iter", 2.5),
        ("batch_size", True),
        ("learning_rate", np.nan),
        ("momentum", 1),
        ("sparsity_target", 0),
        ("engine", "gpu"),
        ("n_jobs", 0),
        ("random_state", -1),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(UsageError, match=f"{name} must be"):
        SparseAutoencoder(**{name: value}).fit(make_rows(5, 3))


@pytest.mark.parametrize(
    ("name", "remedy"), [("epochs", "Did you mean n_iter"), ("batchsize", "Did you mean batch_size"), ("x", "It takes")]
)
@pytest.mark.parametrize("call", [Stack, Stack().set_params])
def test_an_unknown_option_gets_the_nearest(call, name, remedy):
    with pytest.raises(UsageError, match=f"^Stack has no option {name}. {remedy}") as caught:
        call(**{name: 2})
    assert isinstance(caught.value, TypeError)


def test_a_users_subclass_may_add_options():
    class Mine(RBM):
        def __init__(self, n_components=3, colour="red"):
            super().__init__(n_components, n_iter=1)
            self.colour = colour

    (layer,) = Stack([Mine(colour="blue")]).fit(make_rows(30, 4)).layers_
    assert type(layer) is Mine and layer.get_params() == {"colour": "blue", "n_components": 3}


def test_so_may_a_dataclass():
    @dataclass(eq=False, repr=False)
    class Mine(RBM):
        colour: str = "red"

    assert Mine(3, n_iter=1).set_params(colour="blue").fit(make_rows(30, 4)).get_params()["colour"] == "blue"


def test_a_class_is_not_taken_for_a_stack():
    with pytest.raises(UsageError, match="stack must be"):
        StackClassifier(Stack).fit(make_rows(4, 3), [0, 1, 0, 1])


def test_codes_of_a_table_with_categories_have_names():
    table = pd.DataFrame({"size": np.arange(30.0), "town": ["Ely", "Rye", "Åre"] * 10})
    columns = make_column_transformer((RBM(2, n_iter=1), ["size", "town"])).set_output(transform="pandas")
    assert list(columns.fit_transform(table)) == ["rbm__rbm0", "rbm__rbm1"]


def test_other_column_names_are_a_usage_error():
    frame = pd.DataFrame(make_rows(30, 3), columns=list("abc"))
    with pytest.raises(UsageError, match="same order"):
        RBM(2, n_iter=1).fit(frame).transform(frame[list("cab")])


def test_no_fitted_array_can_be_changed_in_place():
    X = make_rows(30, 3)
    rbm, network = RBM(2, n_iter=1, persistent=True).fit(X), RecirculationNetwork(2, n_iter=1).fit(X)
    classifier = BackpropClassifier(2, n_iter=1).fit(X, np.arange(30) % 2)
    arrays = rbm.components_, rbm.h_samples_, network.components_, network.decoder_
    assert not any(array.flags.writeable for array in (*arrays, *classifier.coefs_, *classifier.intercepts_))


@pytest.mark.parametrize("change", [{"n_hidden": 3}, {"activation": "tanh"}, {"outputs": "softmax"}])
def test_a_trained_network_keeps_its_form(change):
    X, y = make_rows(30, 3), np.arange(30) % 2
    model = BackpropClassifier(2, outputs="linear", n_iter=1).fit(X, y).set_params(**change)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(UsageError, match="not what was trained"):
        model.partial_fit(X, y)


def test_every_option_is_in_the_docstring():
    for estimator in SMALL:
        assert all(f"\n{name} : default=" in estimator.__doc__ for name in estimator.get_params())
