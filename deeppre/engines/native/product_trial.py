"""On a CPU with AMX, choose between MKL's 8-bit product and the generated tiles by timing a job's first steps."""

from collections.abc import Sequence

from deeppre.engines.base import Job
from deeppre.engines.native.instruction_sets import InstructionSet, candidates
from deeppre.engines.native.schedule import row_groups_of

TRIAL_CALLS, TRIAL_SECONDS = 3, 0.05  # at least, for each. The first call compiles and touches memory


def contenders(job: Job) -> list[InstructionSet]:
    """The instruction sets that may run a job. All give the same bits, so a seed repeats whichever wins."""
    *others, generated = candidates(job.batch_sizes[next(iter(job.plans))] if job.precision == "int8" else 0)

    def row_groups(isa: InstructionSet) -> list[object]:
        return [row_groups_of(isa, plan, job.sizes_in(name)) for name, plan in job.plans.items()]

    # Only the generated tiles can split the gradient of a small matrix along the batch, which rounds differently.
    return [*(isa for isa in others if row_groups(isa) == row_groups(generated)), generated]


class ProductTrial:
    """Gives each contender a few calls in turn, and then keeps the one whose best call was the fastest."""

    def __init__(self, contenders: Sequence[InstructionSet]) -> None:
        self.isa, *self._waiting = contenders
        self.is_over = not self._waiting
        self._row_seconds: dict[InstructionSet, list[float]] = {}
        self._seconds = 0.0

    def record(self, rows: int, seconds: float) -> None:
        calls = self._row_seconds.setdefault(self.isa, [])
        self._seconds += seconds if calls else 0
        calls.append(seconds / rows)
        if len(calls) < TRIAL_CALLS or self._seconds < TRIAL_SECONDS:
            return
        if self._waiting:
            self.isa, self._seconds = self._waiting.pop(0), 0.0
        else:
            self.isa, self.is_over = min(self._row_seconds, key=lambda isa: min(self._row_seconds[isa])), True
