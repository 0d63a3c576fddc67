"""`precision="auto"` for sparse plans, where rounding can only make a row miss a winner."""

import logging
from dataclasses import replace
from typing import cast

import numpy as np

from deeppre.engines.base import Session, Steps
from deeppre.inference.state import TrainingState
from deeppre.options import TrainingOptions
from deeppre.plan.precision import BFLOAT16_ERROR
from deeppre.plan.sparse import CANDIDATES, GUARD, guarded_settings
from deeppre.training.checkpoints import TaskProgress
from deeppre.training.precision import TOLERANCE, PrecisionFallback, TooCoarseError
from deeppre.training.task import Inputs, Task
from deeppre.training.trainer import Trainer

logger = logging.getLogger("deeppre")

MOST_MISSED = 0.005  # of float32's winners
WIDENINGS, MOST_WIDENINGS = "widenings", 4  # each doubles the spare candidates; the count is kept beside the variables


class CandidateFallback(PrecisionFallback):
    """A missed winner gives way to one that is nearly as good, which harms no weight. So training never goes back,
    and keeps no second copy of its state: `verified` is the session's own memory."""

    goes_back = False

    def __init__(
        self, engine: type[Session], options: TrainingOptions, task: Task, state: TrainingState, is_partial: bool
    ) -> None:
        """After a call that `is_partial` the session trains on, so the result must be a copy."""
        super().__init__(engine, options, task, state, state)
        self.is_partial, self.widenings = is_partial, int(state.variables.get(WIDENINGS, 0))

    @property
    def settings(self) -> dict[str, float]:
        spare = (2 + self.task.top_k // 8) * 2**self.widenings
        return {CANDIDATES.attr: self.task.top_k + spare, GUARD.attr: 0}

    def opened(self, trainer: Trainer) -> None:
        if self.task.is_new and not self.is_partial:  # the first weights are needed no longer
            cast(dict, self.task.start.variables).update(trainer.share(self.task.step.parameters))

    def progress(self, live: TrainingState) -> TaskProgress:
        return TaskProgress(live=self._with_widenings(live))

    def check(self, trainer: Trainer, state: TrainingState, sample: Inputs, steps: Steps) -> None:
        """Take more candidates until few winners are missed on these rows. Raise `TooCoarseError` if none do."""

        def wins(settings: dict[str, float]) -> np.ndarray:
            trainer.run("check", sample, None, replace(steps, settings={**steps.settings, **settings}))
            return trainer.session.read("picked")

        exact = wins(guarded_settings(self.task.top_k))
        while (missed := np.maximum(exact - wins(self.settings), 0).sum() / max(1, exact.sum())) > MOST_MISSED:
            if self.widenings == MOST_WIDENINGS:
                self.widenings = 0
                self._give_up(trainer, state, f"missed {missed:.1%} of the winners")
            self.widenings += 1
            count = self.settings[CANDIDATES.attr]
            logger.info(
                "%s: %.1f%% of the winners were missed, so rows take %d candidates.",
                self.task.title,
                100 * missed,
                count,
            )

        # The lines that are gathered are rounded too, which shows only where the reconstruction is nearly perfect.
        rounding = BFLOAT16_ERROR**2 * self.task.statistics.variance.sum()
        if state.history and rounding > TOLERANCE * 2 * state.history[-1]["error"]:
            self._give_up(trainer, state, f"rounding was over {TOLERANCE:.1%} of the error")

    def mark_verified(self, trainer: Trainer, state: TrainingState) -> None:
        variables = (trainer.read if self.is_partial else trainer.share)(self.task.step.carried)
        self.verified = self._with_widenings(replace(state, variables=variables))

    def _give_up(self, trainer: Trainer, state: TrainingState, fault: str) -> None:
        self.mark_verified(trainer, state)
        raise TooCoarseError(f"{fault} at step {state.steps}")

    def _with_widenings(self, state: TrainingState) -> TrainingState:
        return replace(state, variables={**state.variables, WIDENINGS: np.array(self.widenings, np.float32)})
