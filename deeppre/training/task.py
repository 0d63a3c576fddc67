"""What there is to train, and on what. The loops know a model by this alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np

from deeppre.data import Dataset, Scaling
from deeppre.data.split import RemainingRows, split_rows, spread_rows
from deeppre.errors import UsageError
from deeppre.models.recipe import Recipe
from deeppre.options import TrainingOptions
from deeppre.training.journal import Journal
from deeppre.training.learned import Learned

EARLY_STOPPING_FRACTION = 0.1
MOST_VALIDATION_VALUES = 2**26  # they are kept in memory

Arrays = dict[str, np.ndarray]  # a plan's inputs: "data", and for a classifier "labels"


def inputs(rows: np.ndarray, labels: np.ndarray | None) -> Arrays:
    return {"data": rows} if labels is None else {"data": rows, "labels": labels}


@dataclass(frozen=True)
class Call:
    """One call of `fit`, `partial_fit` or `finetune`. It may train several tasks in turn."""

    seed: int
    one_pass: bool = False
    journal: Journal = field(default_factory=Journal)


@dataclass(frozen=True)
class Examples:
    dataset: Dataset
    labels: np.ndarray | None = None  # float32, (rows, 1): each row's class, counted from 0
    held_out: Arrays | None = None

    def sample(self, count: int, seed: int) -> Arrays:
        """One row from each of up to `count` equal parts of the data, however it is stored."""
        rows = spread_rows(len(self.dataset), min(count, len(self.dataset)), seed)
        return inputs(self.dataset.take(rows), None if self.labels is None else self.labels[rows])

    def split(self, options: TrainingOptions, call: Call) -> "Examples":
        """Less the validation rows, which are the same for every task of a call. `partial_fit` holds none out."""
        fraction = options.validation_fraction
        fraction = EARLY_STOPPING_FRACTION * options.early_stopping if fraction is None else fraction
        if options.early_stopping and not fraction:
            raise UsageError("Early stopping needs validation rows. Give a validation fraction above 0, or none.")
        if not fraction or call.one_pass:
            return self
        n_rows, width = self.dataset.shape
        count = max(1, min(round(fraction * n_rows), MOST_VALIDATION_VALUES // width))
        training, rows = split_rows(self.dataset, count, call.seed)
        if self.labels is None:
            return Examples(training, None, inputs(rows, None))
        held = cast(RemainingRows, training).held
        return Examples(training, np.delete(self.labels, held, axis=0), inputs(rows, self.labels[held]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    title: str  # what messages call it, as in "Layer 2"
    recipe: Recipe
    sizes: Mapping[str, int]  # of the recipe's axes
    start: Learned
    owns_start: bool = False  # nobody else has its arrays, so they may be written over
    scaling: Scaling
    constants: Mapping[str, np.ndarray | float]  # variables that `start` lacks: fixed ones, and first values of state
    low: np.ndarray  # each scaled column's range
    high: np.ndarray
    settings: Mapping[str, float]  # the rate and the momentum as they are before any schedule
    default_schedule: str  # of the rate
    batch_size: int
    n_steps: int  # of `fit`; iterations, for a full-batch optimizer
    target_error: float = 0.0  # training ends with the first pass whose error is no larger

    @cached_property
    def parameters(self) -> list[str]:
        return [parameter.attr for parameter in self.recipe.lesson.gradients]

    @cached_property
    def shape(self) -> dict[str, int]:
        """The "visible" and "hidden" widths of one layer whose step takes about as long."""
        shapes = [self.start.variables[name].shape for name in self.parameters if name.startswith("weights")]
        visible = max(shapes, key=lambda shape: shape[0] * shape[1])[0]
        products = sum(rows * columns for rows, columns in shapes) * (1 if len(shapes) == 1 else 0.6)
        return {"visible": visible, "hidden": max(1, round(products / visible))}

    @property
    def step_operations(self) -> float:
        """Five products, and passes over the weights that cost as much as about 20 rows."""
        return 10 * self.shape["visible"] * self.shape["hidden"] * (self.batch_size + 20) + 1e6


@dataclass(frozen=True)
class Effort:
    """What a run took."""

    rows: int
    seconds: float
    loader_wait_seconds: float

    @property
    def speed(self) -> float:
        return self.rows / self.seconds
