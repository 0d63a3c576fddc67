"""A classifier with one hidden layer, trained by batch backpropagation."""

import copy
import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from deeppre.core.network_classifier import NetworkClassifier
from deeppre.data import Dataset, Scaling, Statistics, choose_scaling
from deeppre.data.scaling import scaling_for_unbounded, shares_a_unit
from deeppre.errors import UsageError
from deeppre.options.networks import BackpropOptions
from deeppre.training.fitting import train
from deeppre.training.links import links_up, random_link
from deeppre.training.network import Habits, Network, first_network, network_task
from deeppre.training.task import Call, Effort, Examples, Task

# What Adam does unless it is told otherwise. The other optimizers take whole batches, with no decay.
HABITS = Habits(adam_rate=0.05, steps=3000, most_epochs=100, whole_batches=True)
BATCH_SIZE = 128
FEWEST_BATCHES = 4  # of a pass
DECAY_ROWS = 500  # the weight decay is 1 / rows, of at least this many
FULL_PACE_INPUTS = 25  # a step moves a unit by the sum of its weights' steps, so units with more inputs go slower


class BackpropClassifier(BackpropOptions, NetworkClassifier):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Without `y`, the labels are those that came with `X`, as from `open_data(path, label=...)`."""
        seed = self._seed()
        with self._fitting(X, True, seed) as dataset:
            classes, examples = self._examples(dataset, y)
            with self._calling(seed, examples) as call:
                self._train(examples, classes, True, call)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Make one pass over `X`. The first call fixes the scaling and the classes."""
        fresh = not self._is_fitted
        seed = self._seed() if fresh else self.seed_
        with self._fitting(X, fresh, seed) as dataset:
            classes, examples = self._examples(dataset, y, classes if fresh else self.classes_)
            self._train(examples, classes, fresh, Call(seed, one_pass=True))
        return self

    def _offers(self, method: str) -> bool:
        outputs = self._dense[-1].hidden_units if self._is_fitted else self.outputs
        return super()._offers(method) and (method != "predict_proba" or outputs == "softmax")

    def _train(self, examples: Examples, classes: np.ndarray, fresh: bool, call: Call) -> None:
        examples, hidden = examples.split(self, call), int(self.n_hidden)
        form = [
            ((examples.dataset.shape[1], hidden), self.activation.replace("logistic", "sigmoid")),
            ((hidden, len(classes)), self.outputs),
        ]
        if fresh:
            random = np.random.default_rng(call.seed)
            links = [random_link(random, shape, math.sqrt(6 / sum(shape)), units) for shape, units in form]
        elif form == [(layer.weights.shape, layer.hidden_units) for layer in self._dense]:
            links = links_up(self._dense)
        else:
            raise UsageError(
                "n_hidden, activation or outputs is not what was trained. Set it back, or call fit to start again."
            )
        scaling, earlier = (_standardising, None) if fresh else (self._dense[0].scaling, self._learned)
        network = first_network(links, scaling, self, examples, call.seed, earlier=earlier)

        def adopt(trained: Network, effort: Effort) -> None:
            self._effort = effort
            self._adopt(trained.dense_layers(), trained, classes)

        train(self._task(network, examples), self, examples, call, self._training, adopt)

    def _task(self, network: Network, examples: Examples) -> Task:
        chosen, links = copy.copy(self), network.first_links
        if network.optimizer == "adam":
            chosen.batch_size = self.batch_size or min(BATCH_SIZE, math.ceil(len(examples.dataset) / FEWEST_BATCHES))
            if self.weight_decay is None:
                chosen.weight_decay = 1 / max(DECAY_ROWS, network.statistics.count)
            if self.learning_rate is None:
                shares = [min(1, math.sqrt(FULL_PACE_INPUTS / len(link.weights))) for link in links]
                network = replace(network, paces=tuple(np.multiply(network.paces, shares)))
        loss = "cross_entropy" if links[-1].units == "softmax" else "squared"
        return network_task("The network", network, chosen, examples, loss, HABITS, skip_below=self.skip_below or 0.0)


def _standardising(dataset: Dataset, statistics: Statistics, mode: str) -> Scaling:
    """The input has no range to keep to. Pixels and fractions are scaled as elsewhere, and other columns made alike."""
    if mode == "none":
        return Scaling.identity(dataset.shape[1])
    if shares_a_unit(dataset, statistics):
        return choose_scaling(dataset, statistics, mode)
    return scaling_for_unbounded(dataset, statistics, 1.0, shared=False)
