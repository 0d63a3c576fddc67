"""The options of autoencoders, RBMs and stacks of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from deeppre.options.rules import COUNT, FRACTION, SIZE, SWITCH, Rule, declare, is_whole, number, one_of, whole_between
from deeppre.options.training import TrainingOptions

MOST_GIBBS_STEPS = 100  # each is compiled


def _are_layers(layers: Any) -> bool:
    layers = layers.tolist() if hasattr(layers, "tolist") else layers
    if not isinstance(layers, Sequence) or not layers:
        return False
    widths = layers[1:] if layers[0] is None else layers
    return all(isinstance(v, LayerOptions) for v in layers) or (len(layers) > 1 and all(map(COUNT.accepts, widths)))


LAYERS = Rule(
    "two or more widths of at least 1, the input's first (in Python also a list of layers)", _are_layers, list
)


@dataclass(kw_only=True, init=False, eq=False, repr=False)
class SparsityOptions:
    """The pull towards few active units."""

    sparsity_target: float | None = declare(
        None,
        number("between 0 and 1", lambda v: 0 < v < 1),
        "sparsity-target",
        "Rho: the mean activation that each unit is pulled to. By default it follows an autoencoder's size, and an "
        "RBM has none.",
    )
    sparsity_weight: float | None = declare(
        None, SIZE, "sparsity-weight", "Beta: that pull's weight. The default follows the variance."
    )


@dataclass(kw_only=True, init=False, eq=False, repr=False)
class LossOptions:
    """Of whatever rebuilds its input."""

    loss: str = declare(
        "squared",
        one_of("squared", "cross_entropy"),
        "loss",
        "How an autoencoder, or a stack being fine-tuned, compares its reconstruction with the data.",
    )


@dataclass(kw_only=True, init=False, eq=False, repr=False)
class AutoencoderVariant:
    """What a stack hands to autoencoders alone."""

    decoder: str = declare(
        "sigmoid",
        one_of("sigmoid", "linear"),
        "decoder",
        "An autoencoder's output units. linear suits data without bounds. In a stack it is the bottom layer's.",
    )
    tied: bool = declare(False, SWITCH, "tied", "An autoencoder decodes with the transpose of its encoder.")
    corruption: float = declare(
        0.0, FRACTION, "corruption", "The share of an autoencoder's inputs that are blanked at random in training."
    )
    top_k: int | None = declare(
        None, COUNT, "top-k", "Keep only each row's k largest codes, of rectified units, in place of the KL penalty."
    )
    revive_after: int | None = declare(
        None,
        Rule("a whole number of at least 0", lambda v: is_whole(v) and v >= 0, int),
        "revive-after",
        "Revive an autoencoder's unit once it has been off for this many rows; 0 is never. By default only with top-k.",
    )


@dataclass(kw_only=True, init=False, eq=False, repr=False)
class RBMVariant:
    """What a stack hands to RBMs alone."""

    visible: str = declare(
        "auto",
        one_of("auto", "bernoulli", "gaussian"),
        "visible",
        "An RBM's visible units; in a stack, the bottom layer's. auto is bernoulli, unless adam is given data that "
        "such units cannot learn.",
    )
    hidden: str = declare(
        "bernoulli",
        one_of("bernoulli", "relu", "linear"),
        "hidden",
        "An RBM's hidden units. In a stack, linear applies to the top layer alone.",
    )
    gibbs_steps: int = declare(
        1,
        whole_between(1, MOST_GIBBS_STEPS),
        "gibbs-steps",
        "The k of an RBM's CD-k: steps of sampling for each update.",
    )
    persistent: bool = declare(
        False, SWITCH, "persistent", "An RBM's chains go on from update to update, and do not start at the data."
    )
    centered: bool | None = declare(
        None, SWITCH, "centered", "Centre both layers of an RBM. By default adam centres the visible one, and sgd none."
    )


@dataclass(kw_only=True, init=False, eq=False, repr=False)
class BinarizeOptions:
    """Of a bottom layer."""

    binarize: float | None = declare(
        None,
        FRACTION,
        "binarize",
        "Cut all data that the model is given: scaled values above this count as 1, and the others as 0.",
    )


@dataclass(kw_only=True, init=False, eq=False, repr=False)
class FinetuningOptions(LossOptions, TrainingOptions):
    """Those of a stack that `finetune` heeds."""


@dataclass(init=False, eq=False, repr=False)
class LayerOptions(BinarizeOptions, SparsityOptions, TrainingOptions):
    """Of one layer, whichever its kind."""

    model: ClassVar[str]
    n_components: int = declare(256, COUNT, None, "Hidden units.")


@dataclass(eq=False, repr=False)
class AutoencoderOptions(AutoencoderVariant, LossOptions, LayerOptions):
    model: ClassVar[str] = "autoencoder"


@dataclass(eq=False, repr=False)
class RBMOptions(RBMVariant, LayerOptions):
    model: ClassVar[str] = "rbm"


@dataclass(eq=False, repr=False)
class StackOptions(RBMVariant, AutoencoderVariant, LossOptions, BinarizeOptions, SparsityOptions, TrainingOptions):
    layers: Any = declare(  # noqa: RUF009
        (None, 256, 128), LAYERS, "layers", "The input's width (or auto; None in Python), then each layer's."
    )
    model: str = declare("autoencoder", one_of("autoencoder", "rbm"), "model", "The kind of every layer.")
