"""What must hold of every model and variant. They are found from the declarations, so a new one is covered at once."""

import re

import numpy as np
import pytest
from engine_jobs import make_rows, step_of
from sklearn.base import clone, is_classifier

import deeppre
from deeppre import Stack, UsageError
from deeppre.data import as_dataset, split_rows
from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.models import MODELS
from deeppre.models.steps import gradient_plans
from deeppre.options import CommonOptions, TrainingOptions, options_of

X = 10 + 5 * make_rows(120, 9).astype(float)
Y = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.3, 0.7]))
SMALL = {"n_components": 6, "n_hidden": 6, "layers": [None, 6, 4], "n_pyramids": 6, "n_iter": 3}
SMALL |= {"engine": "reference", "random_state": 0}
# Values that take effect on these few rows, where the usual trial value would not.
TRIALS = {"revive_after": [1], "target_error": [100.0], "skip_below": [2.0], "n_iter_no_change": [1], "depth": [1]}
TRIALS |= {"activation": ["rational", "sigmoid", "tanh", "relu"]}  # "logistic" is another name for sigmoid
TRIALS |= {"visible": ["bernoulli", "gaussian"]}  # softmax units need categories, and are tested on those
TRIALS |= {"layers": [[None, 5]], "stack": [Stack([None, 5], n_iter=1, engine="reference")]}
# Options that act only beside others, or only once something has happened in training.
NEEDS = {
    "revive_after": {"optimizer": "adam", "learning_rate": 30.0, "n_components": 6},  # which kills units
    "early_stopping": {"optimizer": "adam", "learning_rate": 3.0, "n_iter": 30, "validation_fraction": 0.2},
    "n_iter_no_change": {"early_stopping": True, "optimizer": "adam", "learning_rate": 3.0, "n_iter": 30},
    "initial_epochs": {"optimizer": "sgd", "initial_momentum": 0.5},
    "persistent": {"n_chains": None, "n_temperatures": 1},  # which imply it
    "shuffle": {"batch_size": 16},
    "rate_schedule": {"n_iter": 6},  # the trapezoid falls in the last quarter
}
# They say how data is read, and have tests of their own.
OF_THE_INPUT = {"patch_input", "memory", "unlabeled", "consistency", "warm_start", "n_states"}


def small(name, **options):
    kind = getattr(deeppre, name)
    defaults = SMALL | {"stack": Stack([None, 6], n_iter=2, engine="reference")}
    return kind(**{name: value for name, value in defaults.items() if name in options_of(kind)} | options)


def other_values(model, name):
    """Values of an option that differ from the model's. "auto" is left out, since it stands for one of the others."""
    kind = options_of(model)[name].rule.parsed_as
    values = TRIALS.get(name) or (
        kind if isinstance(kind, tuple) else {bool: [False, True], int: [2], float: [0.35]}[kind]
    )
    return [value for value in values if repr(value) not in (repr("auto"), repr(getattr(model, name)))]


def own_options(model):
    shared = options_of(TrainingOptions if isinstance(model, TrainingOptions) else CommonOptions)
    own = options_of(model).items()
    return [name for name, option in own if name not in {*shared, *OF_THE_INPUT} and option.lasting == "result"]


def variants():
    """Each estimator as it is, and with each other value of each option of its own."""
    for name in sorted(deeppre.ESTIMATORS.keys() - {"PatchFeatures"}):  # which takes images, and is tested on them
        yield pytest.param(small(name), id=name)
        for option in ["model"] if name == "Stack" else own_options(small(name)):  # a stack's others are its layers'
            for value in other_values(small(name), option):
                yield pytest.param(small(name, **{option: value}), id=f"{name}-{option}={value}".replace("\n", ""))


def test_every_model_has_an_estimator():
    classes = {getattr(getattr(deeppre, name), "_model_class", None) for name in deeppre.ESTIMATORS}
    assert set(MODELS.values()) <= classes


def half_squared_error(model, rows, labels):
    """As training measures it, but through the model's public methods."""
    if is_classifier(model):
        outputs = model._encoding_pass()(as_dataset(rows))  # `predict_proba`, which linear outputs do not offer
        return np.square(outputs - np.eye(3)[labels]).sum(1).mean() / 2
    layer = model._layers()[0]
    target, reconstruction = layer.binarized(as_dataset(rows)), model.inverse_transform(model.transform(rows))
    errors = np.square((reconstruction - np.asarray(target)) * layer.scaling.factor).sum(1)
    np.testing.assert_allclose(model.reconstruction_error(rows), errors, rtol=1e-6)
    return errors.mean() / 2


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("model", [each for each in variants() if isinstance(each.values[0], TrainingOptions)])
def test_the_forward_pass_of_training_is_that_of_transform(model, optimizer):
    model = clone(model).set_params(optimizer=optimizer, precision="float64", validation_fraction=0.25).fit(X, Y)
    # A stack's layers are covered by the other cases, so it stands for fine-tuning.
    history = model.finetune(X).finetuning_["history"] if isinstance(model, Stack) else model.history_
    held = split_rows(as_dataset(X), 30, 0)[0].held
    assert (model.engine_, model.precision_) == ("reference", "float64")
    assert history[-1]["validation_error"] == pytest.approx(half_squared_error(model, X[held], Y[held]), rel=1e-5)

    # Validation has a pass of its own. The one that the gradients use gives the training error, unless it has noise.
    is_noisy = hasattr(model, "gibbs") and not model.persistent
    is_noisy |= any(getattr(model, name, None) for name in ("corruption", "dropout"))
    if not is_noisy and not isinstance(model, Stack):
        expected = half_squared_error(model, X, Y)
        model.set_params(learning_rate=0.0, optimizer=optimizer, batch_size=len(X)).partial_fit(X, Y)
        assert model.history_[-1]["error"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", [kind for kind, model in MODELS.items() if model().has_loss])
def test_the_gradients_are_those_of_the_loss(kind):
    step, random = step_of(kind, "lbfgs", centred=True), np.random.default_rng(0)
    plans, sizes = gradient_plans(step, "float64", False), {"visible": 9, "hidden": 6}
    session = ReferenceSession(Job(plans, {"whole": len(X)}, sizes, "float64", 1))
    values = {name: random.normal(0, 0.1, session.shape_of(name)) for name in session.variables}
    settings = Steps(settings=dict.fromkeys([*MODELS[kind]().settings, "weight_decay"], 0.3))

    def loss(**changed):
        for name, value in (values | changed).items():
            session.write(name, value)
        session.run("whole", {"data": X}, None, settings)
        return sum(session.read(name).sum() for name in step.loss_variables)

    assert set(step.parameters) == set(MODELS[kind]().parameters)
    for name in step.parameters:
        nudge = 1e-7 * random.normal(size=values[name].shape)
        slope = (loss(**{name: values[name] + nudge}) - loss(**{name: values[name] - nudge})) / 2
        loss()
        assert (session.read(f"gradient.{name}") * nudge).sum() == pytest.approx(slope, rel=1e-4), name


def result_of(model):
    """Of fitting it, or None if that is refused."""
    try:
        model.fit(X, Y)
        if isinstance(model, Stack):  # `loss` is for this too
            model.finetune(X, optimizer="adam", learning_rate=0.01, n_iter=1)
    except UsageError:
        return None
    if hasattr(model, "pyramids_"):
        return model.decision_function(X).tobytes()
    steps = model.n_steps_  # early stopping may end sooner on the same best weights
    return steps, [values.tobytes() for layer in model._layers() for values in layer.parameters.values()]


def assert_takes_effect(model, name, caplog):
    """Of the values that "auto" or None might stand for, one may give the same result."""
    needs = {other: value for other, value in NEEDS.get(name, {}).items() if other in options_of(model)}
    model = clone(model).set_params(**needs)
    if (usual := result_of(model)) is None:
        return
    ignored = []
    for value in other_values(model, name):
        caplog.clear()
        is_same = result_of(clone(model).set_params(**{name: value})) == usual
        if is_same and not re.search(f"does not use .*{name}", caplog.text):
            ignored.append(value)
    is_open = getattr(model, name) in ("auto", None) and len(other_values(model, name)) > 1
    assert len(ignored) <= is_open, f"{name}={ignored} is ignored in silence"


@pytest.mark.parametrize("model", list(variants()))
def test_every_option_of_a_model_changes_the_result_or_is_refused(model, caplog):
    for name in own_options(model):
        assert_takes_effect(model, name, caplog)


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("name", [name for name in deeppre.ESTIMATORS if isinstance(small(name), TrainingOptions)])
def test_so_does_every_option_of_training(name, optimizer, caplog):
    for option, declared in options_of(TrainingOptions).items():
        if declared.lasting == "result" and option not in OF_THE_INPUT:
            assert_takes_effect(small(name, optimizer=optimizer), option, caplog)
