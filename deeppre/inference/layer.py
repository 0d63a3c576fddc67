"""A trained layer: all that encodes, decodes, is saved, or lets training go on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deeppre.data import Dataset, Scaling, Statistics
from deeppre.data.binary import BinaryDataset
from deeppre.errors import UsageError
from deeppre.inference.state import TrainingState
from deeppre.models.dense import Dense
from deeppre.models.layer import UNTIED, LayerModel, Values
from deeppre.models.plain import PlainLayer


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainedLayer(TrainingState):
    """Its `model` says what it computes from scaled rows."""

    kind: str  # a key of MODELS, "recirculation", or "dense" for a layer of a classifier
    model: LayerModel | PlainLayer  # with every option settled
    scaling: Scaling
    statistics: Statistics  # of the scaled rows trained on
    centre: np.ndarray  # subtracted before the encoder
    depth: int = 0  # how many layers lie below it
    whitened: bool = False  # whether the bottom layer's input is
    on_patches: bool = False  # whether this layer is being trained on prepared patches
    threshold: float | None = None  # at which its scaled input is cut to 0 and 1 before it comes here
    mean_weight: float | None = None  # of the rows so far, if they had weights. A model file does not keep it
    finetuned: bool = False  # it has been trained with its stack, and is no longer a model of its own input

    @property
    def weights(self) -> np.ndarray:
        """(visible, hidden)"""
        return self.variables["weights"]

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The variables without the optimizer's state and the model's."""
        names = self.model.parameters if isinstance(self.model, LayerModel) else UNTIED
        return {name: self.variables[name] for name in names if name in self.variables}

    @property
    def encoder(self) -> Dense:
        return self.model.centred_encoder(self._values)

    @property
    def decoder(self) -> Dense:
        if "visible_bias" not in self.variables:
            raise UsageError("The layers of a classifier have no decoder. Use the stack as it was pretrained.")
        return self.model.decode(self._values)

    @property
    def _values(self) -> Values:
        return Values(**(self.model.settings | self.parameters), centre=self.centre)

    def recentred(self, centre: np.ndarray | float) -> Self:
        """The same function of the data, with another centre and the hidden bias that goes with it."""
        if np.all(centre == self.centre):
            return self
        plain = Dense(self.weights, self.variables["hidden_bias"], self.model.hidden_units, self.centre)
        moved = plain.recentred(centre)
        return replace(self, centre=moved.centre, variables={**self.variables, "hidden_bias": moved.bias})

    def binarized(self, dataset: Dataset) -> Dataset:
        """Its input, cut at the threshold if there is one."""
        if self.threshold is None or isinstance(dataset, BinaryDataset):
            return dataset
        return BinaryDataset(dataset, self.scaling, self.threshold)
