"""Layers as a plain feed-forward network, in either direction, and back again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deeppre.data import Scaling
from deeppre.training.layer import Layer, moved_bias


@dataclass(frozen=True, eq=False)
class Link:
    """`units((x - centre) @ weights + bias)`, of which each row keeps its `top_k` largest values if that is not 0."""

    centre: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    units: str = "sigmoid"
    top_k: int = 0

    def centred_on(self, centre: np.ndarray) -> Self:
        centre = centre.astype(self.weights.dtype)
        return replace(self, centre=centre, bias=moved_bias(self.bias, self.weights, self.centre, centre))

    def after(self, scaling: Scaling) -> Self:
        """The link that scales its input first."""
        if scaling.is_identity:
            return self
        centre, weights = scaling.invert(self.centre), self.weights * scaling.factor[:, None]
        return replace(self, centre=centre.astype(self.weights.dtype), weights=weights.astype(self.weights.dtype))


def _inverse(scaling: Scaling) -> Scaling:
    return Scaling(1 / scaling.factor, -scaling.offset / scaling.factor)


def links_up(layers: Sequence[Layer]) -> list[Link]:
    """From the bottom layer's scaled input to the top codes. The scalings of the other layers are folded in."""
    links = [Link(x.centre, x.weights, x.variables["hidden_bias"], x.hidden_units, x.top_k) for x in layers]
    return [links[0], *(link.after(layer.scaling) for link, layer in zip(links[1:], layers[1:], strict=True))]


def links_down(layers: Sequence[Layer]) -> list[Link]:
    """From the top codes to the bottom layer's scaled input."""
    layers = layers[::-1]
    links = [
        Link(np.zeros_like(x.variables["hidden_bias"]), x.decoder, x.variables["visible_bias"], x.visible_units)
        for x in layers
    ]
    return [links[0], *(link.after(_inverse(above.scaling)) for link, above in zip(links[1:], layers, strict=False))]


def with_links(layers: Sequence[Layer], up: Sequence[Link], down: Sequence[Link]) -> list[Layer]:
    """The layers whose `links_up` and `links_down` these are."""
    changed = []
    for n, (layer, link) in enumerate(zip(layers, up, strict=True)):
        link = link.after(_inverse(layer.scaling)) if n else link
        back = down[-1 - n] if layer is layers[-1] else down[-1 - n].after(layers[n + 1].scaling)
        variables = {"weights": link.weights, "hidden_bias": link.bias, "decoder": back.weights}
        variables["visible_bias"] = back.centred_on(np.zeros_like(back.centre)).bias
        changed.append(replace(layer, centre=link.centre, variables=variables, optimizer="", finetuned=True))
    return changed


def random_link(random: "np.random.Generator", shape: tuple[int, int], limit: float, units: str) -> Link:
    """Weights uniform within `limit`, and biases of zero."""
    return Link(np.zeros(shape[0]), random.uniform(-limit, limit, shape), np.zeros(shape[1]), units)
