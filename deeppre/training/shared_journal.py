"""One checkpoint for all ranks. They hold the same state, so the first alone reads and writes it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from deeppre.training.journal import Entry, Journal
from deeppre.training.ranks import Ranks


class SharedJournal(Journal):
    keeps = True

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.own = ranks, Journal()

    def next_task(self) -> Entry:
        return self.ranks.from_leader(self.own.next_task)

    def spent(self) -> Sequence[float]:
        return self.ranks.from_leader(self.own.spent)

    def is_due(self) -> bool:
        return self.ranks.from_leader(self.own.is_due)

    def write(self, entry: Entry, spent: Sequence[float]) -> None:
        """The others wait, because a launcher kills every rank once one has left."""
        self.ranks.from_leader(lambda: self.own.write(entry, spent))


@contextmanager
def shared_journal(ranks: Ranks, opening: Callable[[], AbstractContextManager[Journal]]) -> Iterator[Journal]:
    journal = SharedJournal(ranks)
    with ExitStack() as opened:

        def open_own() -> None:
            journal.own = opened.enter_context(opening())

        ranks.from_leader(open_own)
        yield journal
