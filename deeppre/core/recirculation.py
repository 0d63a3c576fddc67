"""The recirculation network."""

from dataclasses import replace
from typing import Any

import numpy as np

from deeppre.core.encoder import OneLayerEncoder
from deeppre.core.trained import read_only
from deeppre.data import Dataset, choose_scaling
from deeppre.errors import UsageError
from deeppre.options.networks import RecirculationOptions
from deeppre.store.model_file import SavedModel
from deeppre.training.fitting import train
from deeppre.training.initial import logit
from deeppre.training.learned import Learned
from deeppre.training.links import links_down, links_up, random_link
from deeppre.training.network import Habits, Network, first_network, network_task
from deeppre.training.task import Call, Effort, Examples

FIRST_WEIGHTS = 0.1
BRIGHTNESS = 5  # the sum of a row up to which the hidden layer takes the whole default rate
ROWS_PER_COLUMN, FEWEST_ROWS = 20, 400  # fewer rows for each column lower the rate, but no set counts as smaller
HABITS = Habits(adam_rate=0.2, steps=3000, most_epochs=3000, whole_batches=True)


class RecirculationNetwork(RecirculationOptions, OneLayerEncoder):
    _learned: Learned  # a `Network`, unless the model was loaded

    @property
    def components_(self) -> np.ndarray:
        return read_only(self._progress.weights.T)

    @property
    def decoder_(self) -> np.ndarray:
        return read_only(self._progress.decoder)

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus `reconstruction_error`: as in scikit-learn's outlier detectors, the lower, the more anomalous."""
        return -self.reconstruction_error(X)

    def _train(self, dataset: Dataset, fresh: bool, call: Call) -> None:
        examples, shape = Examples(dataset).split(self, call), (dataset.shape[1], int(self.n_components))
        if fresh:
            random = np.random.default_rng(call.seed)
            links = [random_link(random, each, FIRST_WEIGHTS, "sigmoid") for each in (shape, shape[::-1])]
        elif self._layer.weights.shape == shape:
            links = [*links_up(self._layers()), *links_down(self._layers())]
        else:
            raise UsageError("n_components is not that which was trained. Set it back, or call fit to start again.")
        scaling, earlier = (choose_scaling, None) if fresh else (self._layer.scaling, self._learned)
        network = first_network(links, scaling, self, examples, call.seed, biased=False, earlier=earlier)
        network = replace(network, paces=(1.0, float(self.output_rate_factor)))
        if self.learning_rate is None and network.optimizer == "adam":
            network = _readied_for_adam(network, fresh)
        task = network_task("The network", network, self, examples, "squared", HABITS)
        train(replace(task, target_error=self.target_error), self, examples, call, self._training, self._adopt)

    def _adopt(self, network: Network, effort: Effort) -> None:
        hidden, output = network.dense_layers()
        variables = {**hidden.variables, "decoder": output.weights, "visible_bias": output.variables["hidden_bias"]}
        self._layer = replace(hidden, model="recirculation", variables=variables, history=network.history)
        self._learned, self._effort = network, effort
        self._fitted()

    def _restore(self, saved: SavedModel) -> None:
        (self._layer,) = (self._learned,) = saved.layers
        self._fitted()


def _readied_for_adam(network: Network, fresh: bool) -> Network:
    """With no biases, the hidden units would saturate in order to act as one. Two things keep them from it.

    One of Adam's steps moves a hidden unit's input by the rate times the sum of a row, so bright rows lower its pace.
    And the output weights start where hidden units that are half on give the data's mean.

    At the whole rate, few rows of many columns would be learned by heart, so they slow both layers.
    """
    mean, weights = network.statistics.mean, network.variables["weights1"]
    if fresh:
        moved = (weights + 2 * logit(mean) / len(weights)).astype(weights.dtype)
        network = replace(network, variables={**network.variables, "weights1": moved})
    pace = min(1, max(FEWEST_ROWS, network.statistics.count) / len(mean) / ROWS_PER_COLUMN)
    return replace(network, paces=(pace / max(1, float(mean.sum()) / BRIGHTNESS), pace * network.paces[1]))
