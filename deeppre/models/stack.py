"""The options of a stack: its layers, and the options of every model, which it hands on to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from deeppre.models import MODELS
from deeppre.options import COUNT, OutputOptions, TrainingOptions
from deeppre.options.common import WarmStartOptions
from deeppre.options.rules import Rule, add_options, declare, one_of


def _are_layers(layers: Any) -> bool:
    layers = layers.tolist() if hasattr(layers, "tolist") else layers
    if not isinstance(layers, Sequence) or not layers:
        return False
    if all(getattr(layer, "_model_class", None) in MODELS.values() and not isinstance(layer, type) for layer in layers):
        return True
    widths = layers[1:] if layers[0] is None else layers
    return len(layers) > 1 and all(map(COUNT.accepts, widths))


LAYERS = Rule(
    "two or more widths of at least 1, the input's first (in Python also a list of layers)", _are_layers, list
)


@dataclass(eq=False, repr=False)
class OwnOptions(WarmStartOptions, OutputOptions, TrainingOptions):
    layers: Any = declare(  # noqa: RUF009
        (None, 256, 128),
        LAYERS,
        "layers",
        "The input's width (or auto; None in Python), and then the width of each layer.",
    )
    model: str = declare("autoencoder", one_of(*MODELS), "model", "The kind of every layer.")


class StackOptions(OwnOptions):
    """With the options of every model in `MODELS`, which the next line adds."""


add_options(StackOptions, *MODELS.values(), without=["n_components"])
