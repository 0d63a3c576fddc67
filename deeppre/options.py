"""Every option, declared once. Parameters, their docs, flags and config keys all come from here."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar

from deeppre.engines import ENGINES
from deeppre.errors import UsageError

PRECISIONS = ("int8", "bfloat16", "float32", "float64")  # narrowest first
WHITENING_EPSILON = 1e-3
BYTE_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", re.IGNORECASE)


@dataclass(frozen=True)
class Rule:
    """The values that an option takes."""

    wording: str
    accepts: Callable[[Any], bool]
    parsed_as: type | tuple[str, ...]  # what a flag's text becomes, or its choices


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(map(repr, choices))}", lambda v: isinstance(v, str) and v in choices, choices)


def _number(wording: str, accepts: Callable[[Any], bool]) -> Rule:
    return Rule(f"a number {wording}", lambda v: isinstance(v, Real) and not isinstance(v, bool) and accepts(v), float)


def _as_bytes(size: Any) -> int:
    """Of a whole number or a text such as "512M", in powers of 1024. Anything else gives 0."""
    if isinstance(size, str) and (match := BYTE_SIZE.fullmatch(size)):
        return int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " "))
    return int(size) if is_whole(size) else 0


def _is_seed(value: Any) -> bool:
    return 0 <= value < 2**63 if is_whole(value) else type(value).__name__ in ("RandomState", "Generator")


def _are_layers(layers: Any) -> bool:
    layers = layers.tolist() if hasattr(layers, "tolist") else layers
    if not isinstance(layers, Sequence) or not layers:
        return False
    widths = layers[1:] if layers[0] is None else layers
    return all(isinstance(v, LayerOptions) for v in layers) or (len(layers) > 1 and all(map(COUNT.accepts, widths)))


COUNT = Rule("a whole number of at least 1", lambda v: is_whole(v) and v >= 1, int)
SIZE = _number("of at least 0", lambda v: 0 <= v < math.inf)
SWITCH = Rule("True or False", lambda v: isinstance(v, Integral) or type(v).__name__ == "bool", bool)
LAYERS = Rule(
    "two or more widths of at least 1, the input's first (in Python also a list of layers)", _are_layers, list
)


@dataclass(frozen=True)
class Option:
    default: Any  # None means that it is chosen for the job
    rule: Rule
    help: str
    flag: str | None  # without its dashes; also the key in a config file

    def require(self, value: Any, name: str) -> None:
        if not ((value is None and self.default is None) or self.rule.accepts(value)):
            raise UsageError(f"{name} must be {self.rule.wording}, not {value!r}.")


def _option(default: Any, rule: Rule, flag: str | None, help: str) -> Any:
    return field(default=default, metadata={"option": Option(default, rule, help, flag)})


def options_of(declaration: Any) -> dict[str, Option]:
    """The options of one of the classes below, or of an instance, in the order of its signature."""
    return {f.name: f.metadata["option"] for f in sorted(fields(declaration), key=lambda f: f.kw_only is True)}


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingOptions:
    n_iter: int | None = _option(
        None, COUNT, "epochs", "Passes over the data, per layer. By default, enough for the data's size."
    )
    max_steps: int | None = _option(
        None, COUNT, "steps", "The most updates, per layer. Given alone, it sets the length of training."
    )
    batch_size: int | None = _option(
        None,
        COUNT,
        "batch-size",
        "Rows per update. By default 256; fewer on small data, and 10 for an RBM given only a rate.",
    )
    shuffle: bool = _option(True, SWITCH, "shuffle", "Visit the rows in a new order on every pass.")
    optimizer: str = _option(
        "auto", _one_of("auto", "sgd", "adam"), "optimizer", "auto is sgd if a learning rate is given, else adam."
    )
    learning_rate: float | None = _option(
        None, SIZE, "learning-rate", "Multiplies the gradient of the batch mean. Adam's default rate decays."
    )
    momentum: float = _option(
        0.0, _number("from 0 to below 1", lambda v: 0 <= v < 1), "momentum", "Of sgd; adam has its own."
    )
    weight_decay: float | None = _option(
        None, SIZE, "weight-decay", "The penalty on half the squared weights. The default follows the data's variance."
    )
    scaling: str = _option(
        "auto", _one_of("auto", "none"), "scaling", "auto brings data into [0, 1]; none refuses data outside it."
    )
    patch_input: str = _option(
        "auto",
        _one_of("auto", "raw", "prepared"),
        "patch-input",
        "What plain arrays are to a model that was trained on patches. auto tells by their values, or refuses.",
    )
    memory: int | str | None = _option(
        None,
        Rule("a number of bytes, or a size such as 512M or 2G", lambda v: _as_bytes(v) >= 1, str),
        "memory",
        "Caps the loader's buffers and the codes kept in memory, together, as in 512M.",
    )
    engine: str = _option(
        "auto", _one_of("auto", *ENGINES), "engine", "What runs the maths. auto is native, or reference for float64."
    )
    precision: str = _option(
        "auto",
        _one_of("auto", *PRECISIONS),
        "precision",
        "Of the products in training. auto starts with the fastest and widens it if rounding would cost quality.",
    )
    n_jobs: int | None = _option(
        None,
        Rule("a whole number other than 0", lambda v: is_whole(v) and v != 0, int),
        "threads",
        "Threads; -1 is all CPUs. By default, as many as help this job.",
    )
    random_state: Any = _option(  # noqa: RUF009
        None,
        Rule("a whole number from 0 to below 2**63 (in Python also a NumPy generator)", _is_seed, int),
        "seed",
        "Fixes the first weights, the order of the rows and every draw. By default a new one.",
    )
    verbose: int = _option(0, SWITCH, None, "Show a progress bar on standard error.")

    @property
    def _buffer_bytes(self) -> int | None:
        """Half of `memory` is for reading."""
        return None if self.memory is None else _as_bytes(self.memory) // 2

    @property
    def _code_bytes(self) -> int | None:
        """The other half is for two sets of codes: those being read and those being made."""
        return None if self.memory is None else _as_bytes(self.memory) // 4

    def check_options(self) -> None:
        """Raise `UsageError` for the first option with a value that it does not take."""
        for name, option in options_of(self).items():
            option.require(getattr(self, name), name)


@dataclass(kw_only=True, eq=False, repr=False)
class SparsityOptions:
    sparsity_target: float | None = _option(
        None,
        _number("between 0 and 1", lambda v: 0 < v < 1),
        "sparsity-target",
        "An autoencoder's rho: the mean activation that each unit is pulled to. The default follows the layer's size.",
    )
    sparsity_weight: float | None = _option(
        None, SIZE, "sparsity-weight", "An autoencoder's beta: that pull's weight. The default follows the variance."
    )


@dataclass(eq=False, repr=False)
class LayerOptions(TrainingOptions):
    model: ClassVar[str]
    n_components: int = _option(256, COUNT, None, "Hidden units.")


@dataclass(eq=False, repr=False)
class AutoencoderOptions(SparsityOptions, LayerOptions):
    model: ClassVar[str] = "autoencoder"


@dataclass(eq=False, repr=False)
class RBMOptions(LayerOptions):
    model: ClassVar[str] = "rbm"


@dataclass(eq=False, repr=False)
class StackOptions(SparsityOptions, TrainingOptions):
    layers: Any = _option(  # noqa: RUF009
        (None, 256, 128), LAYERS, "layers", "The input's width (or auto; None in Python), then each layer's."
    )
    model: str = _option("autoencoder", _one_of("autoencoder", "rbm"), "model", "The kind of every layer.")
