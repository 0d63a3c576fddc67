"""The two ways to train a pretrained stack whole: as one deep autoencoder, or under a softmax."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from deeppre.models.dense import Dense
from deeppre.models.network import NetworkModel
from deeppre.models.units import SOFTMAX
from deeppre.options import TrainingOptions, options_of
from deeppre.options.rules import FRACTION, SIZE, SWITCH, Rule, declare
from deeppre.options.training import declare_loss


@dataclass(frozen=True, kw_only=True)
class UnrolledAutoencoder(NetworkModel):
    title = "Fine-tuning"

    loss: str = declare_loss()

    @property
    def loss_name(self) -> str:
        return self.loss


FINETUNING_OPTIONS = {**options_of(TrainingOptions), **options_of(UnrolledAutoencoder)}


def _is_encoder(value: Any) -> bool:
    return hasattr(value, "_layers") and not hasattr(value, "predict") and not isinstance(value, type)


@dataclass(frozen=True)
class SoftmaxOnStack(NetworkModel):
    title = "Fine-tuning"
    loss_name = "cross_entropy"

    stack: Any = declare(  # noqa: RUF009
        None,
        Rule("a Stack, SparseAutoencoder or RBM", _is_encoder, object),
        None,
        "The layers under the softmax. Fitted ones are the starting point, and stay as they are; others are "
        "pretrained first. By default Stack().",
    )
    dropout: float | None = declare(
        None, FRACTION, "dropout", "The chance that a hidden unit is silent in a training step. By default 0."
    )
    freeze: bool = declare(False, SWITCH, "freeze", "Train only the softmax, on the stack's codes as they are.")
    pretrain: bool = declare(
        True, SWITCH, "pretrain", "Start from the pretrained weights. Without it, the same network starts at random."
    )
    unlabeled: Any = declare(  # noqa: RUF009
        None,
        Rule("a number or a word", lambda value: isinstance(value, str | Real), str),
        "unlabeled",
        "The label, such as -1, that marks a row as having none. A blank label always does.",
    )
    consistency: float = declare(
        1.0,
        SIZE,
        "consistency",
        "The weight of an unlabelled row in fine-tuning, where it must keep its class under a small change. "
        "0 leaves such rows to pretraining alone.",
    )

    def initial_softmax(self, n_codes: int, n_classes: int) -> Dense:
        """Weights of zero send no noise down to the pretrained layers."""
        return Dense(np.zeros((n_codes, n_classes), np.float32), np.zeros(n_classes, np.float32), SOFTMAX)
