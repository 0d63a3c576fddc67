"""The options that every gradient-trained model has."""

from dataclasses import dataclass
from typing import Any

from deeppre.engines import ENGINES
from deeppre.options.rules import (
    COUNT,
    SIZE,
    SWITCH,
    Rule,
    as_bytes,
    declare,
    is_seed,
    is_whole,
    number,
    one_of,
    options_of,
)

PRECISIONS = ("int8", "bfloat16", "float32", "float64")  # narrowest first


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingOptions:
    n_iter: int | None = declare(
        None, COUNT, "epochs", "Passes over the data, per layer. By default, enough for the data's size."
    )
    max_steps: int | None = declare(
        None, COUNT, "steps", "The most updates, per layer. Given alone, it sets the length of training."
    )
    batch_size: int | None = declare(
        None,
        COUNT,
        "batch-size",
        "Rows per update. By default 256; fewer on small data, and 10 for an RBM given only a rate.",
    )
    shuffle: bool = declare(True, SWITCH, "shuffle", "Visit the rows in a new order on every pass.")
    optimizer: str = declare(
        "auto", one_of("auto", "sgd", "adam"), "optimizer", "auto is sgd if a learning rate is given, else adam."
    )
    learning_rate: float | None = declare(
        None, SIZE, "learning-rate", "Multiplies the gradient of the batch mean. Adam's default rate decays."
    )
    momentum: float = declare(
        0.0, number("from 0 to below 1", lambda v: 0 <= v < 1), "momentum", "Of sgd; adam has its own."
    )
    weight_decay: float | None = declare(
        None, SIZE, "weight-decay", "The penalty on half the squared weights. The default follows the data's variance."
    )
    scaling: str = declare(
        "auto", one_of("auto", "none"), "scaling", "auto brings data into [0, 1]; none refuses data outside it."
    )
    patch_input: str = declare(
        "auto",
        one_of("auto", "raw", "prepared"),
        "patch-input",
        "What plain arrays are to a model that was trained on patches. auto tells by their values, or refuses.",
    )
    memory: int | str | None = declare(
        None,
        Rule("a number of bytes, or a size such as 512M or 2G", lambda v: as_bytes(v) >= 1, str),
        "memory",
        "Caps the loader's buffers and the codes kept in memory, together, as in 512M.",
    )
    engine: str = declare(
        "auto", one_of("auto", *ENGINES), "engine", "What runs the maths. auto is native, or reference for float64."
    )
    precision: str = declare(
        "auto",
        one_of("auto", *PRECISIONS),
        "precision",
        "Of the products in training. auto starts with the fastest and widens it if rounding would cost quality.",
    )
    n_jobs: int | None = declare(
        None,
        Rule("a whole number other than 0", lambda v: is_whole(v) and v != 0, int),
        "threads",
        "Threads; -1 is all CPUs. By default, as many as help this job.",
    )
    random_state: Any = declare(  # noqa: RUF009
        None,
        Rule("a whole number from 0 to below 2**63 (in Python also a NumPy generator)", is_seed, int),
        "seed",
        "Fixes the first weights, the order of the rows and every draw. By default a new one.",
    )
    verbose: int = declare(0, SWITCH, None, "Show a progress bar on standard error.")

    @property
    def _buffer_bytes(self) -> int | None:
        """Half of `memory` is for reading."""
        return None if self.memory is None else as_bytes(self.memory) // 2

    @property
    def _code_bytes(self) -> int | None:
        """The other half is for two sets of codes: those being read and those being made."""
        return None if self.memory is None else as_bytes(self.memory) // 4

    def check_options(self) -> None:
        """Raise `UsageError` for the first option with a value that it does not take."""
        for name, option in options_of(self).items():
            option.require(getattr(self, name), name)
