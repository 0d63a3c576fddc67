"""The types of unit. Each holds its activation, derivative, sampler and energy, on symbolic arrays.

Throughout, `z` is a unit's pre-activation and `y` its output.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from deeppre.models.initialization import logit
from deeppre.plan.graph import Node, as_node, exp, log, maximum, sigmoid, sqrt, uniform

SECOND_STREAM = 500  # a normal sample also uses the random stream this far above its own
RAREST_STATE = 1e-4  # the chance that a state which never occurred begins with
LEAST_PROBABILITY = 1e-30  # keeps its logarithm finite in float32


@dataclass(frozen=True)
class Unit:
    """A type of unit defines the methods that it has. Asking for another fails as soon as a graph is built."""

    name: ClassVar[str]
    bounds: ClassVar[tuple[float, float] | None] = None  # of its output
    is_discrete: ClassVar[bool] = False  # whether its states are zeros and ones

    def activation(self, z: Node) -> Node:
        raise self._lacks("activation")

    def derivative(self, y: Node) -> Node:
        """Of the activation, as a function of the output."""
        raise self._lacks("derivative")

    def cross_entropy(self, z: Node, target: Node) -> Node:
        """The loss of each output. Its gradient by `z` is `y - target`."""
        raise self._lacks("cross-entropy")

    def sample(self, z: Node, stream: int) -> Node:
        """A random state. Each use within one step needs a `stream` of its own."""
        raise self._lacks("sampler")

    def energy(self, state: Node, bias: Node) -> Node:
        """A visible unit's own term in the energy of an RBM."""
        raise self._lacks("energy")

    def log_partition(self, z: Node) -> Node:
        """The log of the unit's unnormalised probability, summed over its states. Its derivative is the activation."""
        raise self._lacks("partition function")

    def log_partition_gain(self, z: Node, change: Node) -> Node:
        """`log_partition(z) - log_partition(z - change)`"""
        return self.log_partition(z) - self.log_partition(z - change)

    def bias_for(self, mean: np.ndarray) -> np.ndarray:
        """The pre-activation that gives about this mean."""
        return mean.copy()

    def _lacks(self, what: str) -> TypeError:
        return TypeError(f"{self.name} units have no {what}")


class Sigmoid(Unit):
    """In an RBM, a Bernoulli unit."""

    name = "sigmoid"
    bounds = (0, 1)
    is_discrete = True

    def activation(self, z: Node) -> Node:
        return sigmoid(z)

    def derivative(self, y: Node) -> Node:
        return y - y * y

    def cross_entropy(self, z: Node, target: Node) -> Node:
        return softplus(z) - target * z

    def sample(self, z: Node, stream: int) -> Node:
        return uniform(z, stream) < sigmoid(z)

    def energy(self, state: Node, bias: Node) -> Node:
        return -(state * bias)

    def log_partition(self, z: Node) -> Node:
        return softplus(z)

    def log_partition_gain(self, z: Node, change: Node) -> Node:
        """From the probability that sampling computes anyway, which halves the logarithms in annealing."""
        probability = sigmoid(z)
        return -log((1 - probability) + probability * exp(-change))

    def bias_for(self, mean: np.ndarray) -> np.ndarray:
        return logit(mean)


class Linear(Unit):
    """In an RBM, a Gaussian unit with a variance of 1."""

    name = "linear"

    def activation(self, z: Node) -> Node:
        return z

    def derivative(self, y: Node) -> Node:
        return as_node(1)

    def sample(self, z: Node, stream: int) -> Node:
        return z + standard_normal(z, stream)

    def energy(self, state: Node, bias: Node) -> Node:
        return (state - bias) * (state - bias) / 2

    def log_partition(self, z: Node) -> Node:
        return z * z / 2 + math.log(2 * math.pi) / 2


class ReLU(Unit):
    """In an RBM, Nair and Hinton's noisy rectified unit."""

    name = "relu"

    def activation(self, z: Node) -> Node:
        return maximum(z, 0)

    def derivative(self, y: Node) -> Node:
        return as_node(0) < y

    def sample(self, z: Node, stream: int) -> Node:
        return self.activation(z + standard_normal(z, stream) * sqrt(sigmoid(z)))

    def log_partition(self, z: Node) -> Node:
        """It has no exact one. This is the function whose derivative is the activation."""
        y = self.activation(z)
        return y * y / 2


class Tanh(Unit):
    name = "tanh"
    bounds = (-1, 1)

    def activation(self, z: Node) -> Node:
        return 2 * sigmoid(2 * z) - 1

    def derivative(self, y: Node) -> Node:
        return 1 - y * y


class Softsign(Unit):
    name = "rational"
    bounds = (-1, 1)

    def activation(self, z: Node) -> Node:
        return z / (1 + abs(z))

    def derivative(self, y: Node) -> Node:
        return (1 - abs(y)) * (1 - abs(y))


class Softmax(Unit):
    """Over a whole row, as a classifier's last layer."""

    name = "softmax"
    bounds = (0, 1)

    def activation(self, z: Node) -> Node:
        weight = exp(z - z.max(1).T)
        return weight * (1 / weight.sum(1)).T

    def cross_entropy(self, z: Node, target: Node) -> Node:
        shifted = z - z.max(1).T
        return target * (log(exp(shifted).sum(1)).T - shifted)


@dataclass(frozen=True)
class Categorical(Unit):
    """Softmax units side by side, as an RBM's visible layer. Each has a column for each of its states."""

    n_states: tuple[int, ...]
    name = "softmax"
    bounds = (0, 1)
    is_discrete = True

    def activation(self, z: Node) -> Node:
        return z.softmax(self.n_states)

    def cross_entropy(self, z: Node, target: Node) -> Node:
        return -target * self._log_probability(z)

    def sample(self, z: Node, stream: int) -> Node:
        return z.categorical(self.n_states, stream)

    def energy(self, state: Node, bias: Node) -> Node:
        return -(state * bias)

    def log_partition(self, z: Node) -> Node:
        """It equals `z - log(y)` at any state of a unit, so here each column has the share `y` of it."""
        return self.activation(z) * (z - self._log_probability(z))

    def bias_for(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean.clip(RAREST_STATE))

    def _log_probability(self, z: Node) -> Node:
        return log(maximum(self.activation(z), LEAST_PROBABILITY))


SIGMOID, LINEAR, RELU, SOFTMAX = Sigmoid(), Linear(), ReLU(), Softmax()
UNITS = {unit.name: unit for unit in (SIGMOID, LINEAR, RELU, SOFTMAX, Tanh(), Softsign())}


def softplus(z: Node) -> Node:
    return maximum(z, 0) + log(1 + exp(-abs(z)))


def standard_normal(like: Node, stream: int) -> Node:
    """By Box and Muller's method. Half a turn gives every sine, which a short series then gives to within 4e-6."""
    angle = (uniform(like, stream + SECOND_STREAM) - 0.5) * math.pi
    series = as_node(0)
    for n in range(4, -1, -1):
        series = series * (angle * angle) + (-1) ** n / math.factorial(2 * n + 1)
    return sqrt(abs(2 * log(1 - uniform(like, stream)))) * angle * series
