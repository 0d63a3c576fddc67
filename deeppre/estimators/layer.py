"""The estimator of one layer, whichever its model."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deeppre.data import Dataset, InputSchema, Scaling, choose_scaling
from deeppre.data.binary import BinaryDataset
from deeppre.data.checks import is_finite
from deeppre.errors import UsageError
from deeppre.estimators.base import read_only
from deeppre.estimators.encoder import Encoder
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.sessions import SessionCache
from deeppre.models import MODELS
from deeppre.models.layer import LayerModel
from deeppre.models.optimizers import uses_adam
from deeppre.options import TrainingOptions
from deeppre.parallel.data import statistics_of
from deeppre.store.model_file import SavedModel
from deeppre.training import first_release
from deeppre.training.checkpoints import Timing
from deeppre.training.fitting import train
from deeppre.training.given_weights import given_layer
from deeppre.training.memory import MemoryNeed, require_room_for
from deeppre.training.outliers import measured
from deeppre.training.pretraining import continued_layer, layer_task, new_layer, with_fit_defaults, with_row_weights
from deeppre.training.task import FitCall, TrainingSet


class FittedParameter:
    """A parameter as a fitted attribute, with the centre folded in. It is read-only, but can be assigned to."""

    def __init__(self, parameter: str, transposed: bool = False) -> None:
        self.parameter, self.transposed = parameter, transposed

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: "LayerEstimator | None", owner: type) -> Any:
        if estimator is None:
            return self
        check_is_fitted(estimator)
        layer = estimator._layer
        if self.parameter == "hidden_bias":
            layer = layer.recentred(0)
        values = layer.decoder.weights if self.parameter == "decoder" else layer.variables[self.parameter]
        return read_only(values.T if self.transposed else values)

    def __set__(self, estimator: "LayerEstimator", value: Any) -> None:
        shape, value = getattr(estimator, self.name).shape, np.asarray(value, np.float64)
        if value.shape != shape or not is_finite(value):
            raise UsageError(f"{self.name} takes finite values of shape {shape}. These have shape {value.shape}.")
        layer = estimator._layer.recentred(0)
        if self.parameter not in layer.variables:
            raise UsageError(f"{self.name} is tied to components_. Assign to that.")
        values = np.array(value.T if self.transposed else value, layer.weights.dtype, order="C")
        estimator._adopt(replace(layer, variables={**layer.parameters, self.parameter: values}, optimizer=""))


class LayerEstimator(Encoder):
    """A subclass names its model, as in `class Name(LayerEstimator, model=Definition)`."""

    components_ = FittedParameter("weights", transposed=True)
    intercept_hidden_ = FittedParameter("hidden_bias")
    intercept_visible_ = FittedParameter("visible_bias")

    _layer: TrainedLayer

    @property
    def visible_units_(self) -> str:
        """Either "softmax"; or "sigmoid" or "linear", which an RBM's Bernoulli and Gaussian units are on average."""
        check_is_fitted(self)
        return self._layer.model.visible_units.name

    @property
    def hidden_units_(self) -> str:
        check_is_fitted(self)
        return self._layer.model.hidden_units.name

    def _layers(self) -> tuple[TrainedLayer, ...]:
        return (self._layer,)

    def _train(self, dataset: Dataset, is_new: bool, call: FitCall, depth: int = 0, whitened: bool = False) -> None:
        """In a stack, a layer has `depth` others below it, of which the first may take `whitened` patches."""
        model, options = self._model, cast(TrainingOptions, self)
        if call.checkpointer.began_in_first_release:
            model, options = first_release.model_and_options(model, options)
        model.require_trainable(self)
        self._require_use_for_weights(dataset)
        if is_new:
            (layer, data), sessions = self._untrained(model, options, dataset, call, depth, whitened), SessionCache()
            if call.checkpointer.began_in_first_release:
                layer, options = first_release.with_penalties(model, layer, options)
            if not call.is_partial:
                layer, options = with_fit_defaults(layer, options)
        else:
            data, raw = measured(TrainingSet(dataset).split(self, call), self, call, self._layer.depth, model.is_top_k)
            layer, sessions = continued_layer(model, options, raw, self._layer), self._sessions
            if not call.is_partial:  # whose defaults may name another optimizer
                settled, options = with_fit_defaults(layer, options)
                layer = continued_layer(cast(LayerModel, settled.model), options, raw, self._layer)

        def adopt(trained: TrainedLayer, timing: Timing) -> None:
            self._adopt(replace(trained, centre=trained.centre.astype(trained.weights.dtype)))
            self._timing, self._sessions = timing, sessions

        layer, data = with_row_weights(layer, data, call.is_partial)
        task = layer_task(layer, options, len(data.dataset), is_new, call.is_partial, data.labels is not None)
        train(task, options, data, call, sessions, adopt)

    def _require_use_for_weights(self, dataset: Dataset) -> None:
        if dataset.weights is not None and not self._model_class.takes_row_weights:
            raise UsageError(
                f"Only an RBM takes weights for its rows, and not a {type(self).__name__}. Leave them out."
            )

    def _untrained(
        self, model: LayerModel, options: TrainingOptions, dataset: Dataset, call: FitCall, depth: int, whitened: bool
    ) -> tuple[TrainedLayer, TrainingSet]:
        """A layer before its first step, and the data as it is to be trained on."""
        require_room_for([self._memory_need(dataset.shape)])
        scaling = self._scaling_to_binarize(dataset, model.binarize)
        if scaling and model.binarize is not None:
            dataset = BinaryDataset(dataset, scaling, model.binarize)
        data = TrainingSet(dataset).split(self, call)
        if call.checkpointer.began_in_first_release:
            raw = first_release.layer_input(data.dataset, self, depth)
        else:
            data, raw = measured(data, self, call, depth, model.is_top_k)
        return new_layer(model, options, raw, scaling, whitened, self._layer_seed(call)), data

    @classmethod
    def _from_weights(cls, arrays: dict[str, Any], options: dict[str, Any]) -> Self:
        """`arrays` are by the names of the parameters, with matrices as (hidden, visible)."""
        estimator = cls()._with(n_components=len(np.atleast_1d(arrays["weights"]))).set_params(**options)
        estimator.check_options()
        estimator._adopt(given_layer(estimator._model, estimator, arrays))
        estimator._set_schema(InputSchema((estimator.n_features_in_,)))
        return estimator

    def _layer_seed(self, call: FitCall) -> int:
        """A stack gives each layer a seed of its own, but holds out the same rows from all."""
        return int(self.random_state) if isinstance(self.random_state, int | np.integer) else call.seed

    def _memory_need(self, data_shape: tuple[int, int]) -> MemoryNeed:
        (n_rows, n_features), model = data_shape, self._model
        need = MemoryNeed.of(model.shapes(n_features).values(), model.batch_size(self, n_rows), self)
        # A sparse plan has no dense codes, and trains its result in place.
        return replace(need, working=0) if model.is_top_k and uses_adam(self) else need

    def _scaling_to_binarize(self, dataset: Dataset, threshold: float | None) -> Scaling | None:
        """The threshold is a share of this scaling's range, so the layer keeps it, whatever its units."""
        if threshold is None:
            return None
        statistics = statistics_of(dataset, self)
        scaling = choose_scaling(dataset, statistics, self.scaling)
        if (largest := statistics.scaled(scaling).high.max()) <= threshold:
            raise UsageError(f"binarize would leave only zeros: the data scales to {largest:.3g} at most. Lower it.")
        return scaling

    def _restore(self, saved: SavedModel) -> None:
        (layer,) = saved.layers
        if layer.kind != "dense" and MODELS[layer.kind] is not self._model_class:
            raise ValueError("its layers are not of the kinds that it describes")
        self._adopt(layer)

    def _adopt(self, layer: TrainedLayer) -> None:
        self._layer, self._sessions, self.n_features_in_ = layer, SessionCache(), len(layer.weights)
        self._mark_fitted()
