"""Update rules: each maps a parameter and its gradient to the new values of the parameter and of its own state."""

import math
from collections.abc import Callable

from deeppre.plan.graph import STEP, Node, exp, inverse_sqrt, setting, sqrt, variable

RATE = setting("learning_rate")
ADAM_DECAYS = 0.9, 0.999
ADAM_EPSILON = 1e-12  # far below the usual 1e-8, which would swamp the gradients of faint data


def _state(parameter: Node, name: str) -> Node:
    return variable(f"{parameter.attr}.{name}", parameter.axes)


def sgd(parameter: Node, gradient: Node) -> dict[Node, Node]:
    return {parameter: parameter - RATE * gradient}


def momentum(parameter: Node, gradient: Node) -> dict[Node, Node]:
    velocity = _state(parameter, "velocity")
    moved = setting("momentum") * velocity - RATE * gradient
    return {parameter: parameter + moved, velocity: moved}


def adam(parameter: Node, gradient: Node) -> dict[Node, Node]:
    """Adam's steps ignore the gradient's size, so scaling a layer's input is the same as scaling its weights' steps.

    The setting "pace.<parameter>" is that factor.
    """
    first, second = _state(parameter, "first_moment"), _state(parameter, "second_moment")
    new_first = first + (1 - ADAM_DECAYS[0]) * (gradient - first)
    new_second = second + (1 - ADAM_DECAYS[1]) * (gradient * gradient - second)
    first_seen, second_seen = (1 - exp(STEP * math.log(decay)) for decay in ADAM_DECAYS)
    size = RATE * setting(f"pace.{parameter.attr}") * sqrt(second_seen) / first_seen
    moved = parameter - size * new_first * inverse_sqrt(new_second + ADAM_EPSILON**2)
    return {parameter: moved, first: new_first, second: new_second}


OPTIMIZERS: dict[str, Callable[[Node, Node], dict[Node, Node]]] = {"sgd": sgd, "momentum": momentum, "adam": adam}
