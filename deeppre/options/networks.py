"""The options of networks that are trained whole, by backpropagation."""

from dataclasses import dataclass
from typing import Any

from deeppre.options.layers import LossOptions
from deeppre.options.rules import FRACTION, SWITCH, Rule, declare
from deeppre.options.training import TrainingOptions


@dataclass(kw_only=True, eq=False, repr=False)
class FinetuningOptions(LossOptions, TrainingOptions):
    """Those of a stack that `finetune` heeds."""


@dataclass(eq=False, repr=False)
class StackClassifierOptions(TrainingOptions):
    stack: Any = declare(  # noqa: RUF009
        None,
        Rule("a Stack, SparseAutoencoder or RBM", lambda v: hasattr(v, "_layers"), object),
        None,
        "A fitted one is the starting point, and stays as it is; any other is pretrained first. By default Stack().",
    )
    dropout: float | None = declare(
        None, FRACTION, "dropout", "The chance that a hidden unit is silent in a training step. By default 0."
    )
    freeze: bool = declare(False, SWITCH, "freeze", "Train only the softmax, on the stack's codes as they are.")
