"""Where a call's progress is kept, task by task. This one keeps nothing; a checkpoint file is another."""

from collections.abc import Sequence

from deeppre.training.learned import Learned

# A finished task has "final". One under way has "live", the whole state of its session; "sound", the last snapshot that
# passed the precision check; and under early stopping "best".
Entry = dict[str, Learned]


class Journal:
    keeps = False

    def next_task(self) -> Entry:
        """Go on to the call's next task, and give what an earlier run left of it."""
        return {}

    def spent(self) -> Sequence[float]:
        """The fields of the `Effort` that went into the present task's entry."""
        return 0, 0.0, 0.0

    def is_due(self) -> bool:
        return False

    def write(self, entry: Entry, spent: Sequence[float]) -> None:
        """Of the present task."""
