"""The options of autoencoders, RBMs and stacks of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from deeppre.options.rules import COUNT, SIZE, Rule, declare, number, one_of
from deeppre.options.training import TrainingOptions


def _are_layers(layers: Any) -> bool:
    layers = layers.tolist() if hasattr(layers, "tolist") else layers
    if not isinstance(layers, Sequence) or not layers:
        return False
    widths = layers[1:] if layers[0] is None else layers
    return all(isinstance(v, LayerOptions) for v in layers) or (len(layers) > 1 and all(map(COUNT.accepts, widths)))


LAYERS = Rule(
    "two or more widths of at least 1, the input's first (in Python also a list of layers)", _are_layers, list
)


@dataclass(kw_only=True, eq=False, repr=False)
class SparsityOptions:
    sparsity_target: float | None = declare(
        None,
        number("between 0 and 1", lambda v: 0 < v < 1),
        "sparsity-target",
        "An autoencoder's rho: the mean activation that each unit is pulled to. The default follows the layer's size.",
    )
    sparsity_weight: float | None = declare(
        None, SIZE, "sparsity-weight", "An autoencoder's beta: that pull's weight. The default follows the variance."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class LossOptions:
    loss: str = declare(
        "squared",
        one_of("squared", "cross_entropy"),
        "loss",
        "How an autoencoder, or a stack being fine-tuned, compares its reconstruction with the data.",
    )


@dataclass(eq=False, repr=False)
class LayerOptions(TrainingOptions):
    model: ClassVar[str]
    n_components: int = declare(256, COUNT, None, "Hidden units.")


@dataclass(eq=False, repr=False)
class AutoencoderOptions(SparsityOptions, LayerOptions):
    model: ClassVar[str] = "autoencoder"


@dataclass(eq=False, repr=False)
class RBMOptions(LayerOptions):
    model: ClassVar[str] = "rbm"


@dataclass(eq=False, repr=False)
class StackOptions(LossOptions, SparsityOptions, TrainingOptions):
    layers: Any = declare(  # noqa: RUF009
        (None, 256, 128), LAYERS, "layers", "The input's width (or auto; None in Python), then each layer's."
    )
    model: str = declare("autoencoder", one_of("autoencoder", "rbm"), "model", "The kind of every layer.")
