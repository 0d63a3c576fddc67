"""The optimizers. An update maps a parameter and its gradient to the new values of the parameter and of its state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from deeppre.options import TrainingOptions, given_options
from deeppre.plan.graph import STEP, Node, exp, inverse_sqrt, setting, sqrt, variable

RATE = setting("learning_rate")
ADAM_DECAYS = 0.9, 0.999
ADAM_EPSILON = 1e-12  # far below the usual 1e-8, which would swamp the gradients of faint data


@dataclass(frozen=True)
class Optimizer:
    name: str
    update: Callable[[Node, Node], dict[Node, Node]] | None  # None for SciPy's, which take all the rows at once
    preconditioned: bool  # inputs are centred, and each parameter has a learning-rate scale. sgd is the textbook's
    values_per_weight: int  # that it keeps, the weight included, in float32. L-BFGS has 25 vectors in float64

    @property
    def is_full_batch(self) -> bool:
        return self.update is None


def sgd(parameter: Node, gradient: Node) -> dict[Node, Node]:
    return {parameter: parameter - RATE * gradient}


def momentum(parameter: Node, gradient: Node) -> dict[Node, Node]:
    velocity = _state(parameter, "velocity")
    moved = setting("momentum") * velocity - RATE * gradient
    return {parameter: parameter + moved, velocity: moved}


def adam(parameter: Node, gradient: Node) -> dict[Node, Node]:
    """Adam's steps ignore the gradient's size, so scaling a layer's input is the same as scaling its weights' steps.

    The setting "lr_scale.<parameter>" is that factor.
    """
    first, second = _state(parameter, "first_moment"), _state(parameter, "second_moment")
    new_first = first + (1 - ADAM_DECAYS[0]) * (gradient - first)
    new_second = second + (1 - ADAM_DECAYS[1]) * (gradient * gradient - second)
    first_correction, second_correction = (1 - exp(STEP * math.log(decay)) for decay in ADAM_DECAYS)
    size = RATE * setting(f"lr_scale.{parameter.attr}") * sqrt(second_correction) / first_correction
    moved = parameter - size * new_first * inverse_sqrt(new_second + ADAM_EPSILON**2)
    return {parameter: moved, first: new_first, second: new_second}


def _state(parameter: Node, name: str) -> Node:
    return variable(f"{parameter.attr}.{name}", parameter.axes)


OPTIMIZERS = {
    "sgd": Optimizer("sgd", sgd, preconditioned=False, values_per_weight=1),
    "momentum": Optimizer("momentum", momentum, preconditioned=False, values_per_weight=2),
    "adam": Optimizer("adam", adam, preconditioned=True, values_per_weight=3),
    "lbfgs": Optimizer("lbfgs", None, preconditioned=True, values_per_weight=50),
    "cg": Optimizer("cg", None, preconditioned=True, values_per_weight=10),
}


def optimizer_of(options: TrainingOptions) -> Optimizer:
    name = options.optimizer
    if name == "auto":
        name = "adam" if options.learning_rate is None else "sgd"
    if name == "sgd" and (options.momentum or options.initial_momentum):
        name = "momentum"
    return OPTIMIZERS[name]


def unused_options(options: TrainingOptions) -> list[str]:
    """Those that were given, and that the optimizer has no use for."""
    optimizer, names = optimizer_of(options), []
    if optimizer.preconditioned:
        names += ["momentum", "initial_momentum"]
    if optimizer.is_full_batch:
        names += ["learning_rate", "rate_schedule", "batch_size", "shuffle"]
    return [name for name in names if name in given_options(options)]


def uses_default_adam_rate(options: TrainingOptions) -> bool:
    """A rate that the user gives is used as it is. Adam's default one is shaped by the model, and decays."""
    return optimizer_of(options).name == "adam" and options.learning_rate is None
