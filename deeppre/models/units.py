"""The kinds of units, and the losses that compare their output with a target."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from deeppre.plan.graph import Node, as_node, exp, log, maximum, sigmoid, sqrt, uniform

SECOND_STREAM = 500  # a normal draw also uses the stream this far above its own


@dataclass(frozen=True)
class Unit:
    activate: Callable[[Node], Node]
    slope: Callable[[Node], Node] | None  # from the unit's output; None if it can only be a network's last
    bounds: tuple[float, float] | None = None


def softplus(x: Node) -> Node:
    return maximum(x, 0) + log(1 + exp(-abs(x)))


def _below_largest(x: Node) -> Node:
    return x - x.max(1).T


def _softmax(x: Node) -> Node:
    weight = exp(_below_largest(x))
    return weight * (1 / weight.sum(1)).T


UNITS = {
    "sigmoid": Unit(sigmoid, lambda y: y - y * y, (0, 1)),
    "linear": Unit(lambda x: x, lambda _: as_node(1)),
    "relu": Unit(lambda x: maximum(x, 0), lambda y: as_node(0) < y),
    "tanh": Unit(lambda x: 2 * sigmoid(2 * x) - 1, lambda y: 1 - y * y, (-1, 1)),
    "rational": Unit(lambda x: x / (1 + abs(x)), lambda y: (1 - abs(y)) * (1 - abs(y)), (-1, 1)),
    "softmax": Unit(_softmax, None, (0, 1)),
}


def normal(like: Node, stream: int) -> Node:
    """Standard normal draws, by Box and Muller's method. Half a turn gives every sine, from a short series."""
    angle = (uniform(like, stream + SECOND_STREAM) - 0.5) * math.pi
    series = as_node(0)
    for n in range(4, -1, -1):  # within 4e-6
        series = series * (angle * angle) + (-1) ** n / math.factorial(2 * n + 1)
    return sqrt(abs(2 * log(1 - uniform(like, stream)))) * angle * series


def sample(units: str, inputs: Node, stream: int) -> Node:
    """The states of an RBM's units: 0 or 1, normal with a variance of 1, or Nair and Hinton's noisy rectified ones."""
    if units == "sigmoid":
        return uniform(inputs, stream) < sigmoid(inputs)
    deviation = sqrt(sigmoid(inputs)) if units == "relu" else 1
    return UNITS[units].activate(inputs + normal(inputs, stream) * deviation)


def through(error: Node, units: str, output: Node) -> Node:
    """An error at the units' output, taken back to their input."""
    slope = UNITS[units].slope
    if slope is None:
        raise TypeError(f"{units} units take only the cross-entropy loss")
    return error * slope(output)


def keep_largest(x: Node, k: Node) -> Node:
    """Zero for all but each row's `k` largest values. Values that tie with the last of those stay."""
    return x * (1 - (x < x.kth_largest(k).T))


def judge(loss: str, units: str, inputs: Node, target: Node) -> tuple[Node, Node]:
    """The cost of each output, and its derivative by the units' `inputs`. `loss` is "squared" or "cross_entropy"."""
    output = UNITS[units].activate(inputs)
    gap = output - target
    if loss == "squared":
        return gap * gap / 2, through(gap, units, output)
    if units == "softmax":
        shifted = _below_largest(inputs)
        return target * (log(exp(shifted).sum(1)).T - shifted), gap
    return softplus(inputs) - target * inputs, gap
