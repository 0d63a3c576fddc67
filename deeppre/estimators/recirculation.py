"""The recirculation network."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deeppre.data import Dataset
from deeppre.estimators.base import read_only
from deeppre.estimators.encoder import Encoder
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.state import TrainingState
from deeppre.inference.unrolled import unrolled
from deeppre.models.recirculation import Recirculation
from deeppre.store.model_file import SavedModel
from deeppre.training.checkpoints import Timing
from deeppre.training.fitting import train
from deeppre.training.network import NetworkState, network_from, network_task, new_network
from deeppre.training.task import FitCall, TrainingSet


class RecirculationNetwork(Encoder, model=Recirculation):
    """A compressor of logistic units with no biases, n-p-n, trained by backpropagation with one update a pass.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    components_, decoder_ : the hidden and the output layer's weights, each (hidden, visible), for the scaled data
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did
    settings_ : the value that training used for each option, defaults included

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> RecirculationNetwork(8, random_state=0).fit_transform(load_digits().data).shape
    (1797, 8)
    """

    _layer: TrainedLayer
    _network: TrainingState  # a `NetworkState`, unless the model was loaded

    @property
    def components_(self) -> np.ndarray:
        return read_only(self._layers()[0].weights.T)

    @property
    def decoder_(self) -> np.ndarray:
        return read_only(self._layers()[0].decoder.weights)

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus `reconstruction_error`: as in scikit-learn's outlier detectors, the lower, the more anomalous."""
        return -self.reconstruction_error(X)

    def _layers(self) -> tuple[TrainedLayer, ...]:
        check_is_fitted(self)
        return (self._layer,)

    def _train(self, dataset: Dataset, is_new: bool, call: FitCall) -> None:
        model, data = self._model, TrainingSet(dataset).split(self, call)
        if is_new:
            network, data = new_network(model, self, data, call)
        else:
            layers = unrolled(self._layers())
            model.require_same_layers(layers)
            network, data = network_from(layers, self._layer.scaling, model, self, data, call, self._network)
        train(network_task(network, model, self, data), self, data, call, self._sessions, self._adopt)

    def _adopt(self, network: NetworkState, timing: Timing) -> None:
        hidden, output = network.trained_layers()
        variables = {**hidden.variables, "decoder": output.weights, "visible_bias": output.variables["hidden_bias"]}
        self._layer = replace(
            hidden, kind="recirculation", variables=variables, history=network.history, settings=network.settings
        )
        self._network, self._timing = network, timing
        self._mark_fitted()

    def _restore(self, saved: SavedModel) -> None:
        (self._layer,) = saved.layers
        self._network = self._layer
        self._mark_fitted()
