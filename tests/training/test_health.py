import warnings

import numpy as np
import pytest
from engine_jobs import make_rows
from sklearn.datasets import load_breast_cancer, load_digits, load_iris

from deeppre import (
    RBM,
    BackpropClassifier,
    DivergenceError,
    RecirculationNetwork,
    SparseAutoencoder,
    Stack,
    StackClassifier,
    UsageError,
)
from deeppre.errors import HealthWarning
from deeppre.store.checkpoint import read_checkpoint
from deeppre.training.trainer import Trainer

X, Y = (part[:400] for part in load_digits(return_X_y=True))
EXACT = {"precision": "float32", "random_state": 0}


@pytest.mark.parametrize("load", [load_iris, load_breast_cancer, load_digits])
@pytest.mark.parametrize("model", ["autoencoder", "rbm"])
def test_the_defaults_raise_no_alarm(load, model):
    with warnings.catch_warnings(action="error"):
        stack = Stack([None, 16, 8], model=model, random_state=0).fit(rows := load().data)
    assert stack.score(rows) > 0.1


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (
            RBM(8, optimizer="sgd", learning_rate=1e-7, weight_decay=1e7, n_iter=1),
            X,
            "same for every row.*weight decay",
        ),
        (RBM(8, max_steps=1), X, r"no better than the mean.*steps \(now 1\)"),
        (RBM(8, n_iter=1), np.ones((9, 4)), "its input does not vary"),
    ],
)
def test_a_layer_that_learned_nothing_is_reported_at_the_callers_line(model, rows, message):
    with pytest.warns(HealthWarning, match=f"Layer 1 learned nothing.*{message}") as caught:
        model.set_params(**EXACT).fit(rows)
    assert caught[0].filename == __file__ and model.score(rows) < 0.01


def test_so_is_a_network_that_is_trained_from_new_weights():
    with pytest.warns(HealthWarning, match="The network learned nothing: it reconstructs"):
        RecirculationNetwork(8, max_steps=1, learning_rate=1e-6, **EXACT).fit(X)


def test_fine_tuning_that_does_harm_is_reported():
    stack = Stack([64, 16], n_iter=40, **EXACT).fit(X)
    with warnings.catch_warnings(action="error"):
        before = stack.finetune(X, n_iter=5).score(X)
        StackClassifier(stack, n_iter=5, **EXACT).fit(X, Y)
    with pytest.warns(HealthWarning, match="Fine-tuning learned nothing: it tells the classes"):
        StackClassifier(stack, n_iter=2, learning_rate=0, **EXACT).fit(X, Y)
    with pytest.warns(HealthWarning, match="Fine-tuning made things worse"):
        assert stack.finetune(X, n_iter=2, optimizer="adam", learning_rate=3).score(X) < before


@pytest.mark.parametrize("kind", [SparseAutoencoder, RBM])
def test_absurd_weights_from_the_last_step_are_divergence(kind):
    with pytest.raises(DivergenceError, match="by step 1:"):
        kind(5, learning_rate=1e12, max_steps=1, **EXACT).fit(X)


def test_the_large_weights_of_faint_data_or_of_the_users_own_are_not():
    faint = 0.5 + 2e-5 * make_rows(400, 12).astype(float)
    assert np.abs(SparseAutoencoder(5, weight_decay=0, scaling="none", **EXACT).fit(faint).components_).max() > 100
    model = RBM(5, **EXACT).partial_fit(X)
    model.components_ = np.full((5, 64), 1e7)
    assert model.partial_fit(X).components_.min() > 1e6


def test_divergence_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    def run(trainer, plan, arrays, order, steps, usual=Trainer.run):
        usual(trainer, plan, arrays, order, steps)
        if steps.first > 8:
            trainer.session.write("decoder", 1e30)

    monkeypatch.setattr(Trainer, "run", run)
    with pytest.raises(DivergenceError):
        SparseAutoencoder(5, n_iter=9, batch_size=100, checkpoint=tmp_path / "c", checkpoint_seconds=0, **EXACT).fit(X)
    assert read_checkpoint(tmp_path / "c").tasks[0].live.steps == 8


@pytest.mark.parametrize(
    "model",
    [
        SparseAutoencoder(10**11),
        RBM(10**11, optimizer="sgd", batch_size=400),
        Stack([64, 8, 10**7, 10**7]),
        Stack([RBM(8), SparseAutoencoder(10**11, optimizer="lbfgs")]),
        StackClassifier(Stack([64, 10**11])),
        BackpropClassifier(10**11),
        RecirculationNetwork(10**11),
    ],
)
def test_a_network_that_cannot_fit_is_refused_before_the_data_is_measured(model):
    spoiled = np.where(np.arange(len(X))[:, None] == 300, np.nan, X)  # which measuring would refuse
    for train in model.fit, model.partial_fit:
        with pytest.raises(UsageError, match=r"needs at least [\d.,]+ GiB of memory to train, and .* is available"):
            train(spoiled, Y)


def test_so_is_its_fine_tuning(monkeypatch):
    stack = Stack([64, 16], n_iter=40, **EXACT).fit(X)
    monkeypatch.setattr("deeppre.data.memory.available_memory", lambda: 2**15)
    with pytest.raises(UsageError, match="of memory to train"):
        stack.finetune(X)
