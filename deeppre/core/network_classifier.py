"""A classifier that is a feed-forward network."""

from typing import Any

import numpy as np

from deeppre.core.classifier import Classifier
from deeppre.core.trained import Trained, read_only
from deeppre.data import Dataset
from deeppre.store.arrays import progress_facts, progress_from
from deeppre.store.model_file import SavedModel
from deeppre.training.layer import Layer
from deeppre.training.learned import Learned
from deeppre.training.task import Examples


class NetworkClassifier(Classifier, Trained):
    _dense: tuple[Layer, ...]
    _learned: Learned  # a `Network`, unless the model was loaded

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, (inputs, units), for the scaled data."""
        self._require_fitted()
        return [read_only(layer.weights) for layer in self._dense]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        self._require_fitted()
        return [read_only(layer.centred_on(0).variables["hidden_bias"]) for layer in self._dense]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's chance of each of `classes_`."""
        return self._encode(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        numbers = self._encode(X).argmax(1)
        return self.classes_[numbers]

    @property
    def _progress(self) -> Learned:
        self._require_fitted()
        return self._learned

    def _layers(self) -> tuple[Layer, ...]:
        return self._dense

    def _examples(self, dataset: Dataset, y: Any, classes: Any = None) -> tuple[np.ndarray, Examples]:
        classes, numbers = self._numbered(dataset, y, classes)
        return classes, Examples(dataset, numbers.astype(np.float32)[:, None])

    def _adopt(self, layers: tuple[Layer, ...], learned: Learned, classes: np.ndarray) -> None:
        self._dense, self._learned, self.classes_ = layers, learned, classes
        self._fitted()

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return super()._extras()[0] | progress_facts(self._learned), {}

    def _restore(self, saved: SavedModel) -> None:
        self._restore_classes(saved.facts)
        self._adopt(saved.layers, Learned(variables={}, **progress_from(saved.facts)), self.classes_)
