"""A trained layer: all that encodes, decodes, is saved, or lets training go on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np

from deeppre.data import Scaling, Statistics

PARAMETERS = {
    "autoencoder": ("weights", "decoder", "hidden_bias", "visible_bias"),
    "rbm": ("weights", "hidden_bias", "visible_bias"),
}


class Record(TypedDict):
    """A stretch of training that ends at `step`."""

    step: int
    error: float  # half the squared reconstruction error per row, in the units' range
    precision: str
    note: str  # why the precision changed as the stretch began, or ""


@dataclass(frozen=True, eq=False)
class Layer:
    """Its codes are `sigmoid((scaling.apply(x) - centre) @ weights + hidden_bias)`. Its arrays never change."""

    model: str
    scaling: Scaling
    statistics: Statistics  # of the scaled rows trained on
    centre: np.ndarray
    variables: Mapping[str, np.ndarray]  # the parameters, and any other state of the float32 plan
    seed: int
    depth: int = 0  # how many layers lie below it
    whitened: bool = False  # whether the bottom layer's input is
    engine: str = ""
    precision: str = ""
    steps: int = 0
    epochs: int = 0
    history: tuple[Record, ...] = ()
    optimizer: str = ""  # whose state `variables` holds
    optimizer_start: int = 0  # the step at which that state was zero

    @property
    def weights(self) -> np.ndarray:
        """Visible x hidden."""
        return self.variables["weights"]

    @property
    def decoder(self) -> np.ndarray:
        """Hidden x visible."""
        return self.variables.get("decoder", self.weights.T)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return {name: self.variables[name] for name in PARAMETERS[self.model]}

    def centred_on(self, centre: np.ndarray | float) -> Self:
        """The same function of the data, with another centre and the hidden bias that goes with it."""
        centre = np.broadcast_to(centre, self.centre.shape).astype(self.centre.dtype)
        if (centre == self.centre).all():
            return self
        shift = np.einsum("v,vh->h", centre.astype(np.float64) - self.centre, self.weights)  # einsum wakes no BLAS
        bias = (self.variables["hidden_bias"] + shift).astype(self.weights.dtype)
        return replace(self, centre=centre, variables={**self.variables, "hidden_bias": bias})
