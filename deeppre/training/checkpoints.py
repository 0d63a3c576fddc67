"""Where a call's progress is kept, task by task. `store/checkpoint.py` keeps it in a file."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field

from deeppre.inference.state import TrainingState
from deeppre.parallel.ranks import Ranks


@dataclass(frozen=True)
class Timing:
    """What training took."""

    rows: int = 0
    seconds: float = 0.0
    loader_wait_seconds: float = 0.0

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0


@dataclass(frozen=True)
class TaskProgress:
    """A finished task has `final` alone."""

    final: TrainingState | None = None
    live: TrainingState | None = None  # every variable of the session
    verified: TrainingState | None = None  # the last state that passed the precision check
    best: TrainingState | None = None  # under early stopping
    timing: Timing = field(default_factory=Timing)
    is_from_other_release: bool = False


class Checkpointer:
    """This one keeps nothing."""

    began_in_first_release = False  # the run that is resumed

    def next_task(self) -> TaskProgress:
        """Go on to the call's next task, and give what an earlier run left of it."""
        return TaskProgress()

    def discard_rest(self) -> None:
        """Forget what an earlier run left of the present task, and of those after it."""

    def is_due(self) -> bool:
        return False

    def save(self, progress: TaskProgress) -> None:
        """Of the present task."""


class SharedCheckpointer(Checkpointer):
    """One for all ranks. They hold the same state, so the first alone reads and writes it."""

    def __init__(self, ranks: Ranks, hash_inputs: Callable[[], object]) -> None:
        self.ranks, self.hash_inputs, self.own = ranks, hash_inputs, Checkpointer()

    def next_task(self) -> TaskProgress:
        self.hash_inputs()  # which takes every rank, the first time
        return self.ranks.broadcast(self.own.next_task)

    def discard_rest(self) -> None:
        self.own.discard_rest()

    def is_due(self) -> bool:
        return self.ranks.broadcast(self.own.is_due)

    def save(self, progress: TaskProgress) -> None:
        """The others wait, because a launcher kills every rank once one has left."""
        self.ranks.broadcast(lambda: self.own.save(progress))


@contextmanager
def shared_checkpointer(
    ranks: Ranks, opening: Callable[[], AbstractContextManager[Checkpointer]], hash_inputs: Callable[[], object]
) -> Iterator[Checkpointer]:
    shared = SharedCheckpointer(ranks, hash_inputs)
    with ExitStack() as opened:

        def open_own() -> bool:
            shared.own = opened.enter_context(opening())
            return shared.own.began_in_first_release

        shared.began_in_first_release = ranks.broadcast(open_own)
        yield shared
