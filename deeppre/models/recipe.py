"""A model and an optimizer, put together into the plans that train them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from deeppre.models.autoencoder import autoencoder_lesson
from deeppre.models.layer import Lesson
from deeppre.models.network import network_lesson
from deeppre.models.optimizers import OPTIMIZERS
from deeppre.models.rbm import rbm_lesson
from deeppre.plan.graph import Node, variable
from deeppre.plan.precision import training_programs, with_precision
from deeppre.plan.stages import Plan, cut
from deeppre.plan.sums import in_passes

LESSONS: dict[str, Callable[..., Lesson]] = {"autoencoder": autoencoder_lesson, "rbm": rbm_lesson}  # of one layer


@dataclass(frozen=True)
class Recipe:
    """Everything that shapes a step's graph. Sizes, rates and penalties do not."""

    model: str  # a key of LESSONS, or "network"
    optimizer: str  # a key of OPTIMIZERS, or one of FULL_BATCH
    centred: bool
    variant: tuple[tuple[str, Any], ...] = ()  # the lesson's keywords

    @property
    def lesson(self) -> Lesson:
        return _lesson(self)


@cache
def _lesson(recipe: Recipe) -> Lesson:
    return {**LESSONS, "network": network_lesson}[recipe.model](recipe.centred, **dict(recipe.variant))


def _squares(name: str, residual: Node, adding: bool = True) -> dict[Node, Node]:
    """Each column's sum of squares. One that is `adding` goes on until it is reset."""
    total = variable(name, (None, residual.axes[1]))
    return {total: (residual * residual).sum(0) + (total if adding else 0)}


def step_program(recipe: Recipe) -> dict[Node, Node]:
    """One update, which also adds to "squared_error"."""
    lesson = recipe.lesson
    step = {**lesson.state, **_squares("squared_error", lesson.residual)}
    for parameter, gradient in lesson.gradients.items():
        step |= OPTIMIZERS[recipe.optimizer](parameter, gradient)
    return lesson.amend(step)


@cache
def carried(recipe: Recipe) -> tuple[str, ...]:
    """The variables that one step hands to the next, in any precision."""
    return tuple(target.attr for target in step_program(recipe))


@cache
def training_plans(recipe: Recipe, precision: str, unsigned_left: bool = True) -> dict[str, Plan]:
    """The plans "step" and, in narrow precisions, "check" and "prime"; see `training_programs`."""
    programs = training_programs(step_program(recipe), recipe.lesson.probe, precision, unsigned_left)
    return {name: cut(program) for name, program in programs.items()}


@cache
def validation_plan(recipe: Recipe, precision: str) -> Plan:
    """Adds the squared error, without any draws, to "validation_error"."""
    probe = recipe.lesson.probe
    return cut(with_precision(_squares("validation_error", probe.reconstruction - probe.target), precision))


def gradient_program(recipe: Recipe) -> dict[Node, Node]:
    """Sets "gradient.<parameter>", "squared_error", and the vectors "cost<n>", whose entries add up to the cost."""
    lesson = recipe.lesson
    program = {variable(f"gradient.{p.attr}", p.axes): gradient for p, gradient in lesson.gradients.items()}
    program |= {variable(f"cost{n}", part.axes): part for n, part in enumerate(lesson.costs)}
    return program | _squares("squared_error", lesson.residual, adding=False)


@cache
def gradient_plans(recipe: Recipe, precision: str, in_parts: bool) -> dict[str, Plan]:
    """Each plan passes over all the rows, in turn. Only "closing", which comes with rows `in_parts`, takes none."""
    program = with_precision(gradient_program(recipe), precision)
    if not in_parts:
        return {"whole": cut(program)}
    passes = in_passes(program)
    return {f"pass{n}": cut(adding) for n, adding in enumerate(passes.adding)} | {"closing": cut(passes.closing)}
