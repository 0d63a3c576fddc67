"""What there is to train, and on what. The loops know a model by this alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from deeppre.data import Dataset, Scaling, Statistics
from deeppre.data.split import ChosenRows, RemainingRows, spare_rows, split_rows, spread_sample
from deeppre.errors import UsageError
from deeppre.inference.state import TrainingState
from deeppre.models.gibbs import Sweeps
from deeppre.models.steps import TrainingStep
from deeppre.options import TrainingOptions
from deeppre.training.checkpoints import Checkpointer

EARLY_STOPPING_FRACTION = 0.1
UNLABELLED = -1
MAX_VALIDATION_VALUES = 2**26  # they are kept in memory

Inputs = dict[str, np.ndarray]  # of a plan: "data", and for a classifier "labels"


def plan_inputs(rows: np.ndarray, labels: np.ndarray | None) -> Inputs:
    return {"data": rows} if labels is None else {"data": rows, "labels": labels}


def validation_fraction(options: TrainingOptions) -> float:
    if options.validation_fraction is None:
        return EARLY_STOPPING_FRACTION if options.early_stopping else 0.0
    return options.validation_fraction


@dataclass(frozen=True)
class FitCall:
    """One call of `fit`, `partial_fit` or `finetune`. It may train several tasks in turn."""

    seed: int
    is_partial: bool = False  # it makes one pass
    checkpointer: Checkpointer = field(default_factory=Checkpointer)


@dataclass(frozen=True)
class TrainingSet:
    dataset: Dataset
    # float32, (rows, 1): each row's class, counted from 0, or `UNLABELLED`. Without classes, each row's weight.
    labels: np.ndarray | None = None
    n_classes: int = 0
    validation: Inputs | None = None

    def sample(self, count: int, seed: int) -> Inputs:
        """One row from each of up to `count` equal parts of the data, however it is stored."""
        rows, numbers = spread_sample(self.dataset, count, seed)
        return plan_inputs(rows, None if self.labels is None else self.labels[numbers])

    def labelled(self) -> Self:
        """Without the rows that have no label."""
        if self.labels is None or (has_label := self.labels[:, 0] != UNLABELLED).all():
            return self
        return replace(self, dataset=ChosenRows(self.dataset, np.flatnonzero(has_label)), labels=self.labels[has_label])

    def split(self, options: TrainingOptions, call: FitCall) -> Self:
        """Set the validation rows apart, the same ones for every task of a call. `partial_fit` holds none out."""
        fraction = validation_fraction(options)
        if options.early_stopping and not fraction:
            raise UsageError("Early stopping needs validation rows. Give a validation fraction above 0, or none.")
        if not fraction or call.is_partial:
            return self
        n_rows, width = self.dataset.shape
        among = None if self.labels is None else spare_rows(self.labels[:, 0], self.labels[:, 0] != UNLABELLED)
        count = max(1, min(round(fraction * (n_rows if among is None else len(among))), MAX_VALIDATION_VALUES // width))
        training, rows = split_rows(self.dataset, count, call.seed, among)
        if self.labels is None:
            return replace(self, dataset=training, validation=plan_inputs(rows, None))
        held = cast(RemainingRows, training).held
        labels = np.delete(self.labels, held, axis=0)
        return replace(self, dataset=training, labels=labels, validation=plan_inputs(rows, self.labels[held]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    title: str  # what messages call it, as in "Layer 2"
    step: TrainingStep
    sizes: Mapping[str, int]  # of the step's axes
    start: TrainingState
    is_new: bool = False  # its first weights have just been made, and nobody else has their arrays
    scaling: Scaling
    statistics: Statistics  # of the scaled rows
    constants: Mapping[str, np.ndarray | float]  # variables that `start` lacks: fixed ones, and first values of state
    settings: Mapping[str, float]  # the rate and the momentum as they are before any schedule
    model_options: Mapping[str, Any]  # each with its value settled
    default_schedule: str  # of the rate
    batch_size: int
    n_steps: int  # of `fit`; iterations, for a full-batch optimizer
    sweeps: Sweeps | None = None  # of an RBM's chains, before each step
    target_error: float = 0.0  # training ends with the first pass whose error is no larger

    @cached_property
    def equivalent_layer(self) -> dict[str, int]:
        """The "visible" and "hidden" widths of one layer whose step takes about as long."""
        shapes = [self.start.variables[name].shape for name in self.step.parameters if name.startswith("weights")]
        visible = max(shapes, key=lambda shape: shape[0] * shape[1])[0]
        n_weights: float = sum(rows * columns for rows, columns in shapes)
        if len(shapes) > 1:  # backpropagation has three products for each matrix, and a layer's step five
            n_weights *= 0.6
        return {"visible": visible, "hidden": max(1, round(n_weights / visible))}

    @property
    def top_k(self) -> int:
        """Of a single layer, or 0."""
        return int(self.settings.get("top_k", 0))

    @property
    def step_operations(self) -> float:
        """Five products, passes over the weights that cost as much as about 20 rows, and an RBM's further sampling."""
        widths = self.equivalent_layer
        chains = self.sizes.get("replicas") or self.sizes.get("chains") or self.batch_size
        sampled_rows = (self.settings.get("gibbs_steps", 1) * chains - self.batch_size) * 2 / 5
        return 10 * widths["visible"] * widths["hidden"] * (self.batch_size + 20 + sampled_rows) + 1e6
