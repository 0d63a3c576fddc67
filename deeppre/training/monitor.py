"""What watches a run: the checks for divergence, validation, the user's callback, and the decision to stop."""

import math
from dataclasses import replace

import numpy as np

from deeppre.errors import DivergenceError
from deeppre.inference.state import HistoryRecord, TrainingState
from deeppre.options import TrainingOptions
from deeppre.threads import map_blocks, thread_count
from deeppre.training.task import Inputs, Task
from deeppre.training.trainer import Trainer

ABSURD = 1e4  # times the error of the worst guess within the data's range
ABSURD_WEIGHT = 1e5  # times its learning-rate scale and the data's reach; a sigmoid unit saturates at about 20
ABSURD_GROWTH = 10  # of weights that were beyond that from the start


class Monitor:
    def __init__(
        self, task: Task, options: TrainingOptions, validation: Inputs | None, best: TrainingState | None
    ) -> None:
        self.task, self.options, self.validation, self.best = task, options, validation, best
        self.watches_epochs = bool(validation or options.callback or task.target_error)  # so each needs a record
        self.reach = max(1, float(task.statistics.high.max()), -float(task.statistics.low.min()))

    def is_sane(self, error: float) -> bool:
        """False for NaN too."""
        return error <= ABSURD * self.reach**2 * len(self.task.statistics.mean)

    def has_sane_weights(self, state: TrainingState) -> bool:
        """The error tells neither of the last step, nor of weights behind saturated units."""
        task, threads = self.task, thread_count(self.options.n_jobs)
        largest_scale = max(1, *(task.settings[f"lr_scale.{name}"] for name in task.step.parameters))
        for name in task.step.parameters:
            size = _largest(state.variables[name], threads)
            if size <= ABSURD_WEIGHT * self.reach * largest_scale:
                continue
            if task.is_new or not size <= ABSURD_GROWTH * _largest(task.start.variables[name], threads):
                return False
        return True

    def divergence(self, step: int) -> DivergenceError:
        rate, decay = self.task.settings["learning_rate"], self.task.settings["weight_decay"]
        remedy = f"Lower the learning rate (now {rate:g})"
        if decay:
            remedy += f" or the weight decay (now {decay:g})"
        return DivergenceError(f"{self.task.title} diverged by step {step}: its weights grew without bound. {remedy}.")

    def observe(
        self, trainer: Trainer, state: TrainingState, record: HistoryRecord, gap: int
    ) -> tuple[TrainingState, bool]:
        """`state` with the record, and whether training should end. Records are `gap` steps apart."""
        options, target = self.options, self.task.target_error
        stops = target > 0 and record["error"] <= target
        if self.validation:
            record["validation_error"] = trainer.validation_error(self.validation)
        state = state.with_record(record)
        if self.validation and options.early_stopping:
            lowest = self.best.history[-1]["validation_error"] if self.best else math.inf
            if record["validation_error"] < lowest:
                self.best = replace(state, variables=trainer.read(self.task.step.parameters), history=(record,))
            elif self.best:
                stops |= state.steps - self.best.steps >= options.n_iter_no_change * gap
        if options.callback:
            answer = options.callback({"task": self.task.title, **record, "read": trainer.session.read})
            stops |= any(trainer.spec.ranks.allgather(bool(answer)))
        return state, stops

    def forget_after(self, step: int) -> None:
        """Training has gone back to `step`."""
        if self.best and self.best.steps > step:
            self.best = None

    def with_best_weights(self, last: TrainingState) -> TrainingState:
        return replace(last, variables={**last.variables, **self.best.variables}) if self.best else last


def _largest(values: np.ndarray, threads: int) -> float:
    """The greatest magnitude, or NaN if there is one."""
    rows = np.atleast_2d(values)
    if rows.strides[0] < rows.strides[1]:  # blocks follow the order in memory
        rows = rows.T
    return float(np.max(map_blocks(lambda block: [rows[block].max(), -rows[block].min()], rows.shape, threads)))
