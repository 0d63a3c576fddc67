"""Where a call's progress is kept, task by task. This one keeps nothing; a checkpoint file is another."""

from deeppre.training.learned import Learned

# A finished task has "final". One under way has "live", the whole state of its session; "sound", the last snapshot that
# passed the precision check; and under early stopping "best".
Entry = dict[str, Learned]


class Journal:
    keeps = False

    def next_task(self) -> Entry:
        """Go on to the call's next task, and give what an earlier run left of it."""
        return {}

    def is_due(self) -> bool:
        return False

    def write(self, entry: Entry) -> None:
        """Of the present task."""
