"""What happens at each record of a run: validation, the user's callback, and the decision to stop."""

import math
from dataclasses import replace

from deeppre.errors import DivergenceError
from deeppre.options import TrainingOptions
from deeppre.training.learned import Learned, Record
from deeppre.training.sessions import largest
from deeppre.training.task import Arrays, Task
from deeppre.training.trainer import Trainer

ABSURD = 1e4  # times the error of the worst guess within the data's range
ABSURD_WEIGHT = 1e5  # times its pace and the data's reach; a sigmoid unit saturates at about 20
ABSURD_GROWTH = 10  # of weights that were beyond that from the start


class Monitor:
    def __init__(self, task: Task, options: TrainingOptions, held_out: Arrays | None, best: Learned | None) -> None:
        self.task, self.options, self.held_out, self.best = task, options, held_out, best
        self.watches = bool(held_out or options.callback or task.target_error)  # and so wants a record every pass
        self.reach = max(1, float(task.high.max()), -float(task.low.min()))

    def is_sane(self, error: float) -> bool:
        """False for NaN too."""
        return error <= ABSURD * self.reach**2 * len(self.task.low)

    def has_sane_weights(self, learned: Learned, threads: int) -> bool:
        """The error tells neither of the last step, nor of weights behind saturated units."""
        task = self.task
        limit = ABSURD_WEIGHT * self.reach * max(1, *(task.settings.get(f"pace.{n}", 1) for n in task.parameters))
        for name in task.parameters:
            size = largest(learned.variables[name], threads)
            if not size <= limit and (
                task.owns_start or not size <= ABSURD_GROWTH * largest(task.start.variables[name], threads)
            ):
                return False
        return True

    def divergence(self, step: int) -> DivergenceError:
        task = self.task
        rate, decay = task.settings["learning_rate"], task.settings["weight_decay"]
        remedy = f"Lower the learning rate (now {rate:g})" + f" or the weight decay (now {decay:g})" * (decay > 0)
        return DivergenceError(f"{task.title} diverged by step {step}: its weights grew without bound. {remedy}.")

    def observe(self, trainer: Trainer, place: Learned, record: Record, gap: int) -> tuple[Learned, bool]:
        """`place` with the record, and whether training should end. Records are `gap` steps apart."""
        options, ends = self.options, record["error"] <= self.task.target_error > 0
        if self.held_out:
            record["validation_error"] = trainer.validation_error(self.held_out)
        place = place.recorded(record)
        if self.held_out and options.early_stopping:
            lowest = self.best.history[-1]["validation_error"] if self.best else math.inf
            if record["validation_error"] < lowest:
                self.best = replace(place, variables=trainer.read(self.task.parameters), history=(record,))
            elif self.best:
                ends |= place.steps - self.best.steps >= options.n_iter_no_change * gap
        if options.callback:
            answer = options.callback({"task": self.task.title, **record, "read": trainer.session.read})
            ends |= any(trainer.setup.ranks.gathered(answer is not None and bool(answer)))
        return place, ends

    def forget_after(self, step: int) -> None:
        """Training has gone back to `step`."""
        self.best = self.best if self.best and self.best.steps <= step else None

    def entry(self) -> dict[str, Learned]:
        return {"best": self.best} if self.best else {}

    def chosen(self, last: Learned) -> Learned:
        """Under early stopping, with the best weights."""
        return replace(last, variables={**last.variables, **self.best.variables}) if self.best else last
