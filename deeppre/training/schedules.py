"""The learning rate and the momentum, step by step."""

from dataclasses import dataclass

import numpy as np

from deeppre.errors import UsageError
from deeppre.options import TrainingOptions
from deeppre.training.task import Task

DECAY_STEPS = 1500  # under "inverse" the rate is about level for this long, and then falls as 1 / step
WARM_UP_SHARE, MOST_WARM_UP_STEPS = 0.05, 500  # a rising rate spares weights while Adam learns their gradients' size
FALLING_SHARE = 0.25  # of the steps, under "trapezoid"
NEED_THE_LENGTH = ("linear", "cosine", "trapezoid")


def schedule_of(task: Task, options: TrainingOptions, is_partial: bool) -> str:
    if options.rate_schedule != "auto":
        return options.rate_schedule
    return "inverse" if is_partial and task.default_schedule in NEED_THE_LENGTH else task.default_schedule


@dataclass(frozen=True)
class RateSchedule:
    settings: dict[str, float]
    kind: str
    n_steps: int
    initial_momentum: float | None
    initial_steps: int

    @classmethod
    def of(cls, task: Task, options: TrainingOptions, steps_per_epoch: int, is_partial: bool) -> "RateSchedule":
        kind = schedule_of(task, options, is_partial)
        if is_partial and kind in NEED_THE_LENGTH:
            raise UsageError(
                f"The {kind} schedule needs the length of training, which partial_fit cannot know. Use inverse, or fit."
            )
        initial_steps = options.initial_epochs * steps_per_epoch
        return cls(dict(task.settings), kind, task.start.steps + task.n_steps, options.initial_momentum, initial_steps)

    def at(self, first: int, count: int) -> dict[str, float | np.ndarray]:
        """For the steps from number `first` on, so that `partial_fit` and a resumed run follow the course of `fit`."""
        settings: dict[str, float | np.ndarray] = dict(self.settings)
        if self.kind != "constant":
            settings["learning_rate"] = self.settings["learning_rate"] * self._share(np.arange(first, first + count))
        if self.initial_momentum is not None:
            early = np.arange(first, first + count) <= self.initial_steps
            settings["momentum"] = np.where(early, self.initial_momentum, self.settings["momentum"])
        return settings

    def _share(self, steps: np.ndarray) -> np.ndarray:
        if self.kind == "inverse":
            return 1 / np.hypot(1, steps / DECAY_STEPS)
        done = (steps - 1) / self.n_steps
        if self.kind == "linear":
            return 1 - done
        warm = np.minimum(1, steps / min(WARM_UP_SHARE * self.n_steps, MOST_WARM_UP_STEPS))
        if self.kind == "trapezoid":
            return warm * np.minimum(1, (1 - done) / FALLING_SHARE)
        return warm * (1 + np.cos(np.pi * done)) / 2
