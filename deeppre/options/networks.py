"""The options of networks that are trained whole, by backpropagation."""

import math
from dataclasses import dataclass
from typing import Any

from deeppre.options.rules import COUNT, FRACTION, SIZE, SWITCH, Rule, declare, number, one_of
from deeppre.options.training import TrainingOptions


def _is_encoder(value: Any) -> bool:
    return hasattr(value, "_layers") and not hasattr(value, "predict") and not isinstance(value, type)


@dataclass(eq=False, repr=False)
class StackClassifierOptions(TrainingOptions):
    stack: Any = declare(  # noqa: RUF009
        None,
        Rule("a Stack, SparseAutoencoder or RBM", _is_encoder, object),
        None,
        "A fitted one is the starting point, and stays as it is; any other is pretrained first. By default Stack().",
    )
    dropout: float | None = declare(
        None, FRACTION, "dropout", "The chance that a hidden unit is silent in a training step. By default 0."
    )
    freeze: bool = declare(False, SWITCH, "freeze", "Train only the softmax, on the stack's codes as they are.")


@dataclass(eq=False, repr=False)
class RecirculationOptions(TrainingOptions):
    n_components: int = declare(10, COUNT, "components", "Hidden units: the width of the compressed rows.")
    target_error: float = declare(
        0.0, SIZE, "target-error", "Stop after the first pass in which half the squared error per row is no larger."
    )
    output_rate_factor: float = declare(
        1.0,
        number("above 0", lambda v: 0 < v < math.inf),
        "output-rate-factor",
        "The output layer's learning rate, as a multiple of the hidden layer's.",
    )


@dataclass(eq=False, repr=False)
class BackpropOptions(TrainingOptions):
    n_hidden: int = declare(100, COUNT, "hidden", "Hidden units.")
    activation: str = declare(
        "relu",
        one_of("rational", "logistic", "sigmoid", "tanh", "relu"),
        "activation",
        "Of the hidden units. rational is t / (1 + |t|); logistic and sigmoid are the same.",
    )
    outputs: str = declare(
        "softmax",
        one_of("softmax", "linear"),
        "outputs",
        "softmax is trained on the cross-entropy. linear is trained on the squared error, and gives no probabilities.",
    )
    skip_below: float | None = declare(
        None, SIZE, "skip-below", "A row whose own cost is below this counts as learned, and adds nothing to a step."
    )
