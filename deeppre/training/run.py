"""What the two kinds of training share: by batches, and on all the rows at once."""

import time
from abc import ABC, abstractmethod
from dataclasses import astuple

from deeppre.engines import choose_engine
from deeppre.options import TrainingOptions
from deeppre.training.journal import Entry
from deeppre.training.learned import Learned
from deeppre.training.monitor import Monitor
from deeppre.training.sessions import SessionCache
from deeppre.training.task import Call, Effort, Examples, Task


class Run(ABC):
    """One task of one call. Steps are counted over the model's whole life."""

    def __init__(
        self, task: Task, options: TrainingOptions, examples: Examples, call: Call, cache: SessionCache, left: Entry
    ) -> None:
        """`left` is what an earlier run left of the task in the journal."""
        self.task, self.options, self.examples, self.call, self.cache = task, options, examples, call, cache
        self.left, self.n_rows = left, len(examples.dataset)
        self.engine = choose_engine(options.engine, options.precision)
        self.monitor = Monitor(task, options, examples.held_out, left.get("best"))
        self.rows_trained, self.wait_seconds = 0, 0.0
        self.began, self.spent_before = time.perf_counter(), call.journal.spent()

    def effort(self) -> Effort:
        """So far, with that of the runs which this one resumes."""
        rows, seconds, waited = self.spent_before
        seconds += time.perf_counter() - self.began
        return Effort(int(rows) + self.rows_trained, seconds, waited + self.wait_seconds)

    def write_journal(self, entry: Entry) -> None:
        self.call.journal.write(entry, astuple(self.effort()))

    @abstractmethod
    def finish(self) -> Learned: ...

    @abstractmethod
    def salvage(self) -> Learned | None:
        """After an interruption: write to the journal, and give the model so far if it is whole and finite."""
