"""A fully connected layer: the one forward pass that training, inference, scoring and export share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from deeppre.models.units import Unit
from deeppre.plan.graph import Node

if TYPE_CHECKING:
    from deeppre.data import Scaling

Bounds = tuple[Node | float, Node | float]


class Activations(NamedTuple):
    """What a layer computes from a batch."""

    input: Node  # (rows, inputs), with the centre subtracted
    preactivation: Node  # (rows, units)
    output: Node


@dataclass(frozen=True, eq=False)
class Dense:
    """`units((x - centre) @ weights + bias)`, of which each row keeps its `top_k` largest values if that is not 0.

    While a graph is built its fields are symbolic arrays. In a trained model they are NumPy's.
    """

    weights: Any  # (inputs, units)
    bias: Any
    units: Unit
    centre: Any = 0
    top_k: Any = 0

    # On symbolic arrays.

    def __call__(self, x: Node, bounds: Bounds | None = None) -> Activations:
        """`bounds` is the range of `x`, if it is known. It lets `x` be rounded to 8 bits more finely."""
        centred = x - self.centre
        if bounds and centred.op != "sigmoid":  # the planner knows a sigmoid's range
            centred = centred.within(bounds[0] - self.centre, bounds[1] - self.centre)
        preactivation = centred @ self.weights + self.bias
        output = self.units.activation(preactivation)
        if self.top_k:
            output = output.top_k(self.top_k)
        return Activations(centred, preactivation, output)

    def loss_and_gradient(self, loss: str, result: Activations, target: Node) -> tuple[Node, Node]:
        """The "squared" or "cross_entropy" loss of each output, and its gradient by the pre-activation."""
        difference = result.output - target
        if loss == "squared":
            return difference * difference / 2, difference * self.units.derivative(result.output)
        return self.units.cross_entropy(result.preactivation, target), difference

    # On NumPy's arrays.

    def astype(self, dtype: Any) -> Self:
        """With C-contiguous weights, and a centre for each input, all of this type."""
        centre = np.broadcast_to(self.centre, len(self.weights))
        weights = np.asarray(self.weights, dtype, order="C")
        return replace(self, weights=weights, bias=np.asarray(self.bias, dtype), centre=centre.astype(dtype))

    def recentred(self, centre: np.ndarray | float) -> Self:
        """The same function, with another centre and the bias that goes with it."""
        dtype = self.weights.dtype
        centre = np.broadcast_to(centre, len(self.weights)).astype(dtype)
        shift = np.einsum("v,vh->h", centre.astype(np.float64) - self.centre, self.weights)  # einsum wakes no BLAS
        return replace(self, centre=centre, bias=(self.bias + shift).astype(dtype))

    def after(self, scaling: Scaling) -> Self:
        """The layer that applies `scaling` to its input first."""
        if scaling.is_identity:
            return self
        dtype = self.weights.dtype
        weights = self.weights * scaling.factor[:, None]
        return replace(self, centre=scaling.invert(self.centre).astype(dtype), weights=weights.astype(dtype))
