"""A classifier that is a feed-forward network."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deeppre.data import Dataset
from deeppre.estimators.autoencoder import SparseAutoencoder
from deeppre.estimators.base import read_only
from deeppre.estimators.classifier import Classifier
from deeppre.estimators.gradient import GradientEstimator
from deeppre.estimators.layer import LayerEstimator
from deeppre.estimators.stack import Stack
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.state import TrainingState
from deeppre.store.arrays import progress_facts, progress_from
from deeppre.store.model_file import SavedModel
from deeppre.training.task import TrainingSet


class NetworkClassifier(Classifier, GradientEstimator):
    _trained_layers: tuple[TrainedLayer, ...]
    _network: TrainingState  # a `NetworkState`, unless the model was loaded

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, (inputs, units), for the scaled data."""
        return [read_only(layer.weights) for layer in self._layers()]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return [read_only(layer.recentred(0).variables["hidden_bias"]) for layer in self._layers()]

    def __getitem__(self, index: int | slice) -> Any:
        """Some of the layers as a stack, whose `transform` gives their codes. `[:-1]` is all the hidden ones."""
        estimators: list[LayerEstimator] = []
        for layer in self._layers():
            estimators.append(SparseAutoencoder().set_params(n_components=layer.weights.shape[1]))
            estimators[-1]._adopt(replace(layer, kind="dense", finetuned=True))
        estimators[0]._set_schema(self._schema)
        running = {name: getattr(self, name) for name in ("engine", "n_jobs", "memory", "patch_input")}
        return Stack._of_layers(estimators)._with(**running)[index]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        with self._conformed(X) as dataset:
            return self._encoding_pass()(dataset)

    def _class_numbers(self, dataset: Dataset) -> np.ndarray:
        return np.concatenate([outputs.argmax(1) for _, _, outputs in self._encoding_pass().stream(dataset)])

    @property
    def _state(self) -> TrainingState:
        check_is_fitted(self)
        return self._network

    def _layers(self) -> tuple[TrainedLayer, ...]:
        check_is_fitted(self)
        return self._trained_layers

    def _training_set(self, dataset: Dataset, y: Any, classes: Any = None) -> tuple[np.ndarray, TrainingSet]:
        """The classes, and the rows that have one."""
        dataset, classes, numbers = self._numbered(dataset, y, classes)
        return classes, TrainingSet(dataset, numbers.astype(np.float32)[:, None], len(classes))

    def _adopt(self, layers: tuple[TrainedLayer, ...], network: TrainingState, classes: np.ndarray) -> None:
        self._trained_layers, self._network, self.classes_ = layers, network, classes
        self._mark_fitted()

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return super()._extras()[0] | progress_facts(self._network), {}

    def _restore(self, saved: SavedModel) -> None:
        network = TrainingState(variables={}, **progress_from(saved.facts))
        self._adopt(saved.layers, network, self._classes_in(saved))
