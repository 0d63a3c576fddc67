"""A trained layer: all that encodes, decodes, is saved, or lets training go on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deeppre.data import Dataset, Scaling, Statistics
from deeppre.data.binary import BinaryDataset
from deeppre.training.learned import Learned

# A layer with no "decoder" decodes with its weights' transpose; one with no "visible_bias" does not decode.
PARAMETERS = ("weights", "decoder", "hidden_bias", "visible_bias")


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer(Learned):
    """Its codes are `hidden_units((scaling.apply(x) - centre) @ weights + hidden_bias)`."""

    model: str  # "autoencoder", "rbm", "recirculation", or "dense" for a layer of a network that was trained whole
    scaling: Scaling
    statistics: Statistics  # of the scaled rows trained on
    centre: np.ndarray
    depth: int = 0  # how many layers lie below it
    whitened: bool = False  # whether the bottom layer's input is
    hidden_units: str = "sigmoid"  # keys of UNITS
    visible_units: str = "sigmoid"
    top_k: int = 0  # how many of a row's codes are kept, or 0 for all
    threshold: float | None = None  # at which its scaled input is cut to 0 and 1 before it comes here
    finetuned: bool = False  # it has been trained with its stack, and is no longer a model of its own input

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
        return {name: self.variables[name] for name in PARAMETERS if name in self.variables}

    def doubt_about(self, rows: np.ndarray) -> str | None:
        """Why `rows` seem to be in other units than the training data, if they do."""
        return self.scaling.doubt_about(rows, max(1, -self.statistics.low.min(), self.statistics.high.max()))

    def cut(self, dataset: Dataset) -> Dataset:
        """Its input, cut at the threshold if there is one."""
        if self.threshold is None or isinstance(dataset, BinaryDataset):
            return dataset
        return BinaryDataset(dataset, self.scaling, self.threshold)

    def centred_on(self, centre: np.ndarray | float) -> Self:
        """The same function of the data, with another centre and the hidden bias that goes with it."""
        centre = np.broadcast_to(centre, self.centre.shape).astype(self.centre.dtype)
        if (centre == self.centre).all():
            return self
        bias = moved_bias(self.variables["hidden_bias"], self.weights, self.centre, centre)
        return replace(self, centre=centre, variables={**self.variables, "hidden_bias": bias})


def moved_bias(bias: np.ndarray, weights: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The bias that gives the same result when the centre `new` is subtracted from the input instead of `old`."""
    shift = np.einsum("v,vh->h", new.astype(np.float64) - old, weights)  # einsum wakes no BLAS
    return (bias + shift).astype(weights.dtype)
