"""The optimizers. An update maps a parameter and its gradient to the new values of the parameter and of its state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from deeppre.options import TrainingOptions, given_options
from deeppre.plan.graph import STEP, Node, exp, inverse_sqrt, setting, sqrt, variable

RATE = setting("learning_rate")
LARGEST_ADAM_RATE = 0.02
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


@dataclass(frozen=True)
class Adam:
    """Its steps ignore the gradient's size, so scaling a layer's input is the same as scaling its weights' steps.

    The setting "lr_scale.<parameter>" is that factor.
    """

    decays: tuple[float, float] = ADAM_DECAYS

    def __call__(self, parameter: Node, gradient: Node) -> dict[Node, Node]:
        first, second = _state(parameter, "first_moment"), _state(parameter, "second_moment")
        new_first = first + (1 - self.decays[0]) * (gradient - first)
        new_second = second + (1 - self.decays[1]) * (gradient * gradient - second)
        first_correction, second_correction = (1 - exp(STEP * math.log(decay)) for decay in self.decays)
        size = scaled_rate(parameter) * sqrt(second_correction) / first_correction
        moved = parameter - size * new_first * inverse_sqrt(new_second + ADAM_EPSILON**2)
        return {parameter: moved, first: new_first, second: new_second}


def scaled_rate(parameter: Node) -> Node:
    return RATE * setting(f"lr_scale.{parameter.attr}")


def _state(parameter: Node, name: str) -> Node:
    return variable(f"{parameter.attr}.{name}", parameter.axes)


OPTIMIZERS = {
    "sgd": Optimizer("sgd", sgd, preconditioned=False, values_per_weight=1),
    "momentum": Optimizer("momentum", momentum, preconditioned=False, values_per_weight=2),
    "adam": Optimizer("adam", Adam(), preconditioned=True, values_per_weight=3),
    "lbfgs": Optimizer("lbfgs", None, preconditioned=True, values_per_weight=50),
    "cg": Optimizer("cg", None, preconditioned=True, values_per_weight=10),
}


def optimizer_of(options: TrainingOptions) -> Optimizer:
    name = options.optimizer
    if name == "auto":
        name = "sgd" if reason_for_sgd(options) else "adam"
    if name == "sgd" and (options.momentum or options.initial_momentum):
        name = "momentum"
    return OPTIMIZERS[name]


def reason_for_sgd(options: TrainingOptions) -> str | None:
    """Why "auto" does not mean Adam, if it does not."""
    if options.optimizer != "auto" or options.learning_rate is None:
        return None
    if options.learning_rate > LARGEST_ADAM_RATE:
        return f"a learning rate above {LARGEST_ADAM_RATE} suits only that"
    return "a learning rate and a momentum are given" if options.momentum or options.initial_momentum else None


def ignored_options(optimizer: Optimizer) -> list[str]:
    names = ["momentum", "initial_momentum", "initial_epochs"] if optimizer.preconditioned else []
    return [*names, "learning_rate", "rate_schedule", "batch_size", "shuffle"] if optimizer.is_full_batch else names


def unused_options(options: TrainingOptions) -> list[str]:
    """Those that were given, and that the optimizer has no use for."""
    return [name for name in ignored_options(optimizer_of(options)) if name in given_options(options)]


def uses_adam(options: TrainingOptions) -> bool:
    return optimizer_of(options).name == "adam"
