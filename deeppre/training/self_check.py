"""When `precision="auto"` compares itself with float32, and what it accepts."""

from deeppre.engines.base import Session
from deeppre.options import PRECISIONS, TrainingOptions
from deeppre.training.learned import Learned
from deeppre.training.task import Task

CHECK_ROWS = 128
TOLERANCE = 0.002  # of the squared rounding error, as a share of the squared reconstruction error
NEGLIGIBLE_ERROR = 1e-14  # squared, per value: about what float32 itself resolves
# A check costs about as much as training on 400 rows. These gaps keep that under 3%, with 31 checks in 10**8 rows.
SHORTEST_GAP_ROWS = 2**14
GROWTH = 1.3


def precisions_to_try(engine: type[Session], options: TrainingOptions, task: Task, place: Learned) -> tuple[str, ...]:
    """The precision asked for, or those of "auto" that training has not yet found too coarse."""
    if options.precision != "auto":
        return (options.precision,)
    ladder = engine.ladder(task.shape, task.batch_size)
    if place.precision == ladder[0] or not (place.note or any(record["note"] for record in place.history)):
        return ladder
    wide_enough = PRECISIONS[PRECISIONS.index(place.precision) :]
    return tuple(name for name in ladder if name == ladder[-1] or name in wide_enough)


def next_check(step: int, batch_size: int) -> int:
    """The first step after `step` that ends with a check."""
    gap = -(-SHORTEST_GAP_ROWS // batch_size)
    due = 2 * gap
    while due <= step:
        due = max(due + gap, int(due * GROWTH))
    return due
