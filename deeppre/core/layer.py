"""The estimator of one layer, whichever its kind."""

from dataclasses import replace
from typing import Any

import numpy as np

from deeppre.core.encoder import OneLayerEncoder
from deeppre.core.trained import read_only
from deeppre.data import Dataset, choose_scaling
from deeppre.data.binary import BinaryDataset
from deeppre.data.checks import is_finite
from deeppre.errors import UsageError
from deeppre.options import LayerOptions
from deeppre.store.model_file import SavedModel
from deeppre.training.layer import Layer
from deeppre.training.sessions import SessionCache
from deeppre.training.shared_data import statistics_of
from deeppre.training.task import Call, Effort, Examples


class Parameter:
    """A fitted array in its plain form, with the centre folded in. It is read-only, but can be assigned to."""

    def __init__(self, variable: str, transposed: bool = False) -> None:
        self.variable, self.transposed = variable, transposed

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: "LayerEstimator | None", owner: type) -> Any:
        if estimator is None:
            return self
        layer = estimator._progress
        plain = layer.centred_on(0) if self.variable == "hidden_bias" else layer
        values = layer.decoder if self.variable == "decoder" else plain.variables[self.variable]
        return read_only(values.T if self.transposed else values)

    def __set__(self, estimator: "LayerEstimator", value: Any) -> None:
        shape, value = getattr(estimator, self.name).shape, np.asarray(value, np.float64)
        if value.shape != shape or not is_finite(value):
            raise UsageError(f"{self.name} takes finite values of shape {shape}. These have shape {value.shape}.")
        layer = estimator._progress.centred_on(0)
        if self.variable not in layer.variables:
            raise UsageError(f"{self.name} is tied to components_. Assign to that.")
        values = np.array(value.T if self.transposed else value, layer.weights.dtype, order="C")
        estimator._adopt(replace(layer, variables={**layer.parameters, self.variable: values}, optimizer=""))


class LayerEstimator(LayerOptions, OneLayerEncoder):
    components_ = Parameter("weights", transposed=True)
    intercept_hidden_ = Parameter("hidden_bias")
    intercept_visible_ = Parameter("visible_bias")

    @property
    def visible_units_(self) -> str:
        """Either "sigmoid" or "linear", which an RBM's Bernoulli and Gaussian units are on average."""
        return self._progress.visible_units

    @property
    def hidden_units_(self) -> str:
        return self._progress.hidden_units

    def _train(self, dataset: Dataset, fresh: bool, call: Call, depth: int = 0, seed: int | None = None) -> None:
        """In a stack a layer has a `depth` and a `seed` of its own."""
        from deeppre.training.fitting import train
        from deeppre.training.pretraining import layer_task

        layer, cache = (None, SessionCache()) if fresh else (self._layer, self._training)
        if layer and layer.weights.shape[1] != self.n_components:
            raise UsageError(
                f"n_components is {self.n_components}, but the model has {layer.weights.shape[1]} hidden units. "
                "Set it back, or call fit to start again."
            )
        examples = Examples(self._cut(dataset, fresh)).split(self, call)
        task = layer_task(
            self, examples.dataset, layer, layer.depth if layer else depth, call.seed if seed is None else seed
        )

        def adopt(trained: Layer, effort: Effort) -> None:
            self._effort = effort
            self._adopt(replace(trained, centre=trained.centre.astype(trained.weights.dtype)), cache)

        train(task, self, examples, call, cache, adopt)

    def _cut(self, dataset: Dataset, fresh: bool) -> Dataset:
        """Data for new weights, as `binarize` asks. A trained layer's data is cut as it is admitted."""
        if not fresh or self.binarize is None or isinstance(dataset, BinaryDataset):
            return dataset
        statistics = statistics_of(dataset, self)
        scaling = choose_scaling(dataset, statistics, self.scaling)
        if (largest := statistics.scaled(scaling).high.max()) <= self.binarize:
            raise UsageError(f"binarize would leave only zeros: the data scales to {largest:.3g} at most. Lower it.")
        return BinaryDataset(dataset, scaling, self.binarize)

    def _restore(self, saved: SavedModel) -> None:
        (layer,) = saved.layers
        if layer.model != self.model:
            raise ValueError("its layers are not of the kinds that it describes")
        self._adopt(layer)

    def _adopt(self, layer: Layer, training: SessionCache | None = None) -> None:
        self._layer, self._training = layer, training or SessionCache()
        self.n_features_in_ = len(layer.weights)
        self._fitted()
