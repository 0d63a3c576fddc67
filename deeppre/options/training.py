"""The options that every gradient-trained model has."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from deeppre.engines import ENGINES
from deeppre.options.common import CommonOptions
from deeppre.options.rules import COUNT, FRACTION, SIZE, SWITCH, Rule, declare, one_of

PRECISIONS = ("int8", "bfloat16", "float32", "float64")  # narrowest first


def declare_loss() -> Any:
    """The option of whatever reconstructs its input."""
    return declare(
        "squared",
        one_of("squared", "cross_entropy"),
        "loss",
        "How an autoencoder, or a stack being fine-tuned, compares its reconstruction with the data.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingOptions(CommonOptions):
    """Those of every model that is trained by gradients."""

    n_iter: int | None = declare(
        None,
        COUNT,
        "epochs",
        "Passes over the data, per layer (iterations, for lbfgs and cg). By default, enough for the data's size.",
    )
    max_steps: int | None = declare(
        None, COUNT, "steps", "The most updates, per layer. Given alone, it sets the length of training."
    )
    batch_size: int | None = declare(
        None,
        COUNT,
        "batch-size",
        "Rows per update. By default 256; fewer on small data, and 10 for an RBM given only a large rate.",
    )
    shuffle: bool = declare(True, SWITCH, "shuffle", "Visit the rows in a new order on every pass.")
    optimizer: str = declare(
        "auto",
        one_of("auto", "sgd", "adam", "lbfgs", "cg"),
        "optimizer",
        "auto is adam, or sgd for a rate above 0.02 or with a momentum. lbfgs and cg take all the rows at once.",
    )
    learning_rate: float | None = declare(
        None, SIZE, "learning-rate", "The initial learning rate. Under sgd it multiplies the batch's mean gradient."
    )
    rate_schedule: str = declare(
        "auto",
        one_of("auto", "constant", "inverse", "linear", "cosine", "trapezoid"),
        "rate-schedule",
        "How the learning rate falls. With auto it falls under adam, and stays constant under sgd.",
    )
    momentum: float = declare(0.0, FRACTION, "momentum", "The momentum of sgd. Adam has its own.")
    initial_momentum: float | None = declare(
        None, FRACTION, "initial-momentum", "The momentum of the first passes. By default it is the same throughout."
    )
    initial_epochs: int = declare(5, COUNT, "initial-epochs", "How many passes have the initial momentum.")
    weight_decay: float | None = declare(
        None, SIZE, "weight-decay", "The penalty on half the squared weights. The default follows the data's variance."
    )
    scaling: str = declare(
        "auto",
        one_of("auto", "none"),
        "scaling",
        "auto scales the data into the units' range; none refuses data outside it.",
    )
    engine: str = declare(
        "auto",
        one_of("auto", *ENGINES),
        "engine",
        "The code that runs the arithmetic. auto is native, or reference for float64.",
        lasting="saved",
    )
    precision: str = declare(
        "auto",
        one_of("auto", *PRECISIONS),
        "precision",
        "The type in which training multiplies. auto starts with the fastest, and widens it if rounding costs quality.",
    )
    schedule: str = declare(
        "auto",
        one_of("auto", "static", "queue", "steal"),
        "schedule",
        "How the native engine's threads share a batch's rows. It changes no result.",
        lasting="saved",
    )
    pin_threads: bool = declare(
        False, SWITCH, "pin-threads", "Keep each of the native engine's threads on one core.", lasting="saved"
    )
    validation_fraction: float | None = declare(
        None,
        FRACTION,
        "validation-fraction",
        "The share of rows held out and measured after each pass. By default 0, or 0.1 with early stopping.",
    )
    early_stopping: bool = declare(
        False, SWITCH, "early-stopping", "Stop when the validation error no longer falls, and keep the best weights."
    )
    n_iter_no_change: int = declare(10, COUNT, "patience", "How many measurements early stopping waits for a new best.")
    callback: Callable[[dict[str, Any]], Any] | None = declare(  # noqa: RUF009
        None,
        Rule("a function", callable, object),
        None,
        "Called with each record of the history as it is made. Returning True ends that layer's training.",
        lasting="call",
    )
    checkpoint: str | os.PathLike[str] | None = declare(  # noqa: RUF009
        None,
        Rule("a path", lambda v: isinstance(v, str | os.PathLike), str),
        "checkpoint",
        "The file in which a run keeps its progress. The command line's default lies beside --out.",
        lasting="call",
    )
    checkpoint_seconds: float = declare(
        60.0, SIZE, "checkpoint-seconds", "The time between checkpoints. Each layer's end has one too.", lasting="call"
    )
    resume: bool = declare(
        False,
        SWITCH,
        "resume",
        "Go on from the checkpoint if there is one, and start if there is none.",
        lasting="call",
    )

    def _changed(self, **changes: Any) -> "TrainingOptions":
        """A copy of these alone, without a subclass's."""
        return TrainingOptions(**{each.name: getattr(self, each.name) for each in fields(TrainingOptions)} | changes)
