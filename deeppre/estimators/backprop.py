"""A classifier with one hidden layer, trained by batch backpropagation."""

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from deeppre.estimators.network_classifier import NetworkClassifier
from deeppre.inference.unrolled import encoders
from deeppre.models.backprop import Backprop
from deeppre.models.units import SOFTMAX
from deeppre.training.checkpoints import Timing
from deeppre.training.fitting import train
from deeppre.training.network import NetworkState, network_from, network_task, new_network
from deeppre.training.task import FitCall, TrainingSet


class BackpropClassifier(NetworkClassifier, model=Backprop):
    """One hidden layer and an output for each class, trained from random weights.

    "sgd", "cg" and "lbfgs" make one update a pass. The default, Adam, takes batches of up to 128 rows.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : the labels, sorted
    coefs_, intercepts_ : the two layers' weights (inputs, units) and biases, for the scaled data
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did
    settings_ : the value that training used for each option, defaults included

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> BackpropClassifier(20, random_state=0).fit(X, y).score(X, y) > 0.99
    True
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Without `y`, the labels are those that came with `X`, as from `open_data(path, label=...)`."""
        seed = self._choose_seed()
        with self._fitting(X, True, seed) as dataset:
            classes, data = self._training_set(dataset, y)
            with self._fit_call(seed, data) as call:
                self._train(data, classes, True, call)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Make one pass over `X`. The first call fixes the scaling and the classes."""
        is_new = not self._is_fitted
        seed = self._choose_seed() if is_new else self.seed_
        with self._fitting(X, is_new, seed) as dataset:
            classes, data = self._training_set(dataset, y, classes if is_new else self.classes_)
            self._train(data, classes, is_new, self._partial_fit_call(seed, data))
        return self

    def _has_softmax(self) -> bool:
        """As it was trained, or else with its present options."""
        return self._layers()[-1].model.hidden_units == SOFTMAX if self._is_fitted else self.outputs == "softmax"

    predict_proba = available_if(_has_softmax)(NetworkClassifier.predict_proba)

    def _train(self, data: TrainingSet, classes: np.ndarray, is_new: bool, call: FitCall) -> None:
        model, data = self._model, data.split(self, call)
        if is_new:
            network, data = new_network(model, self, data, call)
        else:
            layers, scaling = encoders(self._layers()), self._layers()[0].scaling
            model.require_same_layers(layers)
            network, data = network_from(layers, scaling, model, self, data, call, self._network)

        def adopt(trained: NetworkState, timing: Timing) -> None:
            self._adopt(trained.trained_layers(), trained, classes)
            self._timing = timing

        train(network_task(network, model, self, data), self, data, call, self._sessions, adopt)
