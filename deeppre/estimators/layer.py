"""The estimator of one layer, whichever its kind."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deeppre.data import Dataset
from deeppre.data.checks import is_finite
from deeppre.errors import UsageError
from deeppre.estimators.base import Encoder
from deeppre.options import LayerOptions
from deeppre.training.layer import Layer, Record
from deeppre.training.loop import Effort, train_layer
from deeppre.training.sessions import SessionCache


class Parameter:
    """A fitted array in its plain form, with the centre folded in. It is read-only, but can be assigned to."""

    def __init__(self, variable: str, transposed: bool = False) -> None:
        self.variable, self.transposed = variable, transposed

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: "LayerEstimator | None", owner: type) -> Any:
        if estimator is None:
            return self
        layer = estimator._trained
        values = (layer.centred_on(0) if self.variable == "hidden_bias" else layer).variables[self.variable]
        view = values.T if self.transposed else values.view()
        view.flags.writeable = False
        return view

    def __set__(self, estimator: "LayerEstimator", value: Any) -> None:
        shape, value = getattr(estimator, self.name).shape, np.asarray(value, np.float64)
        if value.shape != shape or not is_finite(value):
            raise UsageError(f"{self.name} takes finite values of shape {shape}. These have shape {value.shape}.")
        layer = estimator._trained.centred_on(0)
        values = np.array(value.T if self.transposed else value, layer.weights.dtype, order="C")
        estimator._adopt(replace(layer, variables={**layer.parameters, self.variable: values}, optimizer=""))


class LayerEstimator(LayerOptions, Encoder):
    components_ = Parameter("weights", transposed=True)
    intercept_hidden_ = Parameter("hidden_bias")
    intercept_visible_ = Parameter("visible_bias")

    _layer: Layer
    _effort: Effort  # of the last call that trained
    _training: SessionCache

    @property
    def engine_(self) -> str:
        return self._trained.engine

    @property
    def precision_(self) -> str:
        return self._trained.precision

    @property
    def n_steps_(self) -> int:
        return self._trained.steps

    @property
    def seed_(self) -> int:
        return self._trained.seed

    @property
    def history_(self) -> list[Record]:
        return [record.copy() for record in self._trained.history]

    @property
    def _trained(self) -> Layer:
        check_is_fitted(self)
        return self._layer

    def _layers(self) -> tuple[Layer, ...]:
        return (self._layer,)

    def _train(self, dataset: Dataset, fresh: bool, one_pass: bool, depth: int = 0) -> None:
        layer, cache = (None, SessionCache()) if fresh else (self._layer, self._training)
        if layer and layer.weights.shape[1] != self.n_components:
            raise UsageError(
                f"n_components is {self.n_components}, but the model has {layer.weights.shape[1]} hidden units. "
                "Set it back, or call fit to start again."
            )
        layer, self._effort = train_layer(self, dataset, layer, layer.depth if layer else depth, cache, one_pass)
        self._adopt(layer, cache)

    def _adopt(self, layer: Layer, training: SessionCache | None = None) -> None:
        self._layer, self._training = layer, training or SessionCache()
        self._fitted()
