"""The mistakes that the author of a new model can make are errors, and never a silently wrong result."""

from dataclasses import dataclass, replace

import pytest
from engine_jobs import make_rows

from deeppre import SparseAutoencoder, Stack, StackClassifier, UsageError
from deeppre.estimators.layer import LayerEstimator
from deeppre.models import MODELS
from deeppre.models.autoencoder import Autoencoder
from deeppre.models.rbm import BoltzmannMachine
from deeppre.models.units import SOFTMAX
from deeppre.options import TrainingOptions
from deeppre.options.rules import SWITCH, add_options, declare
from deeppre.plan.graph import batch, maximum

X = make_rows(40, 6)


def variant(**methods):
    return type("Variant", (Autoencoder,), methods)()


def test_an_encoder_that_computes_its_weights_is_refused():
    model = variant(encode=lambda self, p: replace(Autoencoder.encode(self, p), weights=3 * p.weights))
    with pytest.raises(TypeError, match="as they are"):
        model.step_graph(centred=True)


def test_a_parameter_needs_a_gradient():
    with pytest.raises(TypeError, match="none for gain"):
        variant(parameters=Autoencoder().parameters | {"gain": (None, "hidden")}).step_graph(centred=True)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"after_update": lambda self, p, new: {p.weights: maximum(new[p.weights], 0)}}, "amends each update"),
        ({"gradients": lambda self, p, x: replace(Autoencoder.gradients(self, p, x), loss_terms=())}, "needs a cost"),
    ],
)
def test_full_batch_optimizers_refuse_what_they_would_skip(methods, message):
    variant(**methods).require_trainable(TrainingOptions(optimizer="adam"))
    with pytest.raises(UsageError, match=message):
        variant(**methods).require_trainable(TrainingOptions(optimizer="lbfgs"))


def test_two_models_cannot_give_one_option_two_meanings():
    @dataclass(frozen=True, kw_only=True)
    class Tied(Autoencoder):
        tied: bool = declare(True, SWITCH, "tied", "")

    with pytest.raises(TypeError, match="two models declare the option tied"):
        add_options(type("Options", (), {}), *MODELS.values(), Tied)


def test_an_estimator_cannot_keep_another_models_options_or_train_an_unlisted_one():
    with pytest.raises(TypeError, match="options of another model"):
        type("Mixed", (SparseAutoencoder,), {}, model=BoltzmannMachine)
    with pytest.raises(TypeError, match="must be listed"):
        type("Unlisted", (LayerEstimator,), {}, model=type(variant()))(2).fit(X)


def test_a_unit_that_lacks_a_sampler_fails_at_once():
    with pytest.raises(TypeError, match="softmax units have no sampler"):
        SOFTMAX.sample(batch("data", "visible"), stream=0)


def test_a_subclass_with_a_signature_of_its_own_still_stacks():
    class Short(SparseAutoencoder):
        def __init__(self, n_components=3):
            super().__init__(n_components, n_iter=1, engine="reference")

    assert Stack([Short()]).partial_fit(X).partial_fit(X).n_iter_ == 2
    assert StackClassifier(Short(), n_iter=1, engine="reference").fit(X, X[:, 0] > 0.5).coefs_[0].shape == (6, 3)
