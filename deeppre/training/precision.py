"""`precision="auto"`: when it compares itself with float32, what it accepts, and how it falls back."""

import logging
import math
from dataclasses import replace

from deeppre.engines.base import Session, Steps
from deeppre.inference.state import TrainingState
from deeppre.options import PRECISIONS, TrainingOptions
from deeppre.training.checkpoints import TaskProgress
from deeppre.training.task import Inputs, Task
from deeppre.training.trainer import Trainer

logger = logging.getLogger("deeppre")

TOLERANCE = 0.002  # of the squared rounding error, as a share of the squared reconstruction error
# A check costs about as much as training on 400 rows. These gaps keep that under 3%, with 31 checks in 10**8 rows.
SHORTEST_GAP_ROWS = 2**14
GROWTH = 1.3


class TooCoarseError(Exception):
    """The precision has failed a check. The message says how."""


class PrecisionFallback:
    """The precisions that are left to try, and the last state that passed a check, to which training goes back."""

    goes_back = True

    def __init__(
        self, engine: type[Session], options: TrainingOptions, task: Task, state: TrainingState, verified: TrainingState
    ) -> None:
        self.task, self.verified = task, verified
        self._ladder = list(_precisions_to_try(engine, options, task, state))

    @property
    def precision(self) -> str:
        return self._ladder[0]

    @property
    def can_widen(self) -> bool:
        return len(self._ladder) > 1

    @property
    def settings(self) -> dict[str, float]:
        """What the steps take from the checks so far."""
        return {}

    def opened(self, trainer: Trainer) -> None:
        """A session has been filled."""

    def progress(self, live: TrainingState) -> TaskProgress:
        """What a checkpoint needs in order to go on from `live`, and to go back from it."""
        is_start = self.verified.variables is self.task.start.variables and not self.verified.note
        return TaskProgress(live=live, verified=None if is_start else self.verified)

    def next_check(self, step: int) -> float:
        """The first step after `step` that ends with a check."""
        return next_check(step, self.task.batch_size) if self.can_widen else math.inf

    def check(self, trainer: Trainer, state: TrainingState, sample: Inputs, steps: Steps) -> None:
        """Raise `TooCoarseError` if rounding is too large a part of the error on these rows."""
        if (share := trainer.rounding_share(sample, steps)) > TOLERANCE:
            amount = f"was {share:.2%} of the error" if share < math.inf else "was not finite"
            raise TooCoarseError(f"rounding {amount} at step {state.steps}")

    def mark_verified(self, trainer: Trainer, state: TrainingState) -> None:
        """Copy the session's variables into `verified`, over the old ones where nobody else has those."""
        old = self.verified.variables
        is_ours = old is not self.task.start.variables or self.task.is_new
        arrays = (old[name] for name in self.task.step.parameters)
        is_reusable = is_ours and all(each.dtype == trainer.session.dtype and each.flags.carray for each in arrays)
        self.verified = replace(state, variables=trainer.read(self.task.step.carried, old if is_reusable else None))

    def widen(self, fault: TooCoarseError) -> TrainingState:
        """Move to the next precision, and give the state to go on from."""
        narrow = self._ladder.pop(0)
        note = f"{narrow} {fault}, so training goes on in {self.precision} from step {self.verified.steps}."
        logger.warning("%s: %s", self.task.title, note)
        self.verified = replace(self.verified, note=f"{self.verified.note} {note}".strip())
        return self.verified


def _precisions_to_try(
    engine: type[Session], options: TrainingOptions, task: Task, state: TrainingState
) -> tuple[str, ...]:
    """The precision asked for, or those of "auto" that training has not yet found too coarse."""
    if options.precision != "auto":
        return (options.precision,)
    ladder = engine.ladder(task.equivalent_layer, task.batch_size)
    has_widened = state.note or any(record["note"] for record in state.history)
    if state.precision == ladder[0] or not has_widened:
        return ladder
    wide_enough = PRECISIONS[PRECISIONS.index(state.precision) :]
    return tuple(name for name in ladder if name == ladder[-1] or name in wide_enough)


def next_check(step: int, batch_size: int) -> int:
    gap = math.ceil(SHORTEST_GAP_ROWS / batch_size)
    due = 2 * gap
    while due <= step:
        due = max(due + gap, int(due * GROWTH))
    return due
