"""A model and an optimizer, put together into the plans that train them."""

from dataclasses import dataclass
from functools import cache

from deeppre.models.autoencoder import autoencoder_lesson
from deeppre.models.layer import VISIBLE, Lesson
from deeppre.models.optimizers import OPTIMIZERS
from deeppre.models.rbm import rbm_lesson
from deeppre.plan.graph import Node, variable
from deeppre.plan.precision import training_programs
from deeppre.plan.stages import Plan, cut

LESSONS = {"autoencoder": autoencoder_lesson, "rbm": rbm_lesson}
squared_error = variable("squared_error", (None, VISIBLE))  # summed over the rows trained on, until it is reset


@dataclass(frozen=True)
class Recipe:
    """Everything that shapes a step's graph. Sizes, rates and penalties do not."""

    model: str  # a key of LESSONS
    optimizer: str  # a key of OPTIMIZERS
    centred: bool

    @property
    def lesson(self) -> Lesson:
        return LESSONS[self.model](self.centred)


@cache
def training_plans(recipe: Recipe, precision: str, unsigned_left: bool = True) -> dict[str, Plan]:
    """The plans "step" and, in narrow precisions, "check" and "prime"; see `training_programs`."""
    lesson = recipe.lesson
    step: dict[Node, Node] = {**lesson.state, squared_error: squared_error + (lesson.residual * lesson.residual).sum(0)}
    for parameter, gradient in lesson.gradients.items():
        step |= OPTIMIZERS[recipe.optimizer](parameter, gradient)
    programs = training_programs(step, lesson.probe, precision, unsigned_left)
    return {name: cut(program) for name, program in programs.items()}
