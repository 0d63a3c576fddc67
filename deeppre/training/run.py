"""What the two kinds of training share: by batches, and on all the rows at once."""

import time
from abc import ABC, abstractmethod
from dataclasses import astuple

from deeppre.engines import choose_engine
from deeppre.options import TrainingOptions
from deeppre.training.journal import Entry
from deeppre.training.learned import Learned
from deeppre.training.monitor import Monitor
from deeppre.training.ranks import Ranks
from deeppre.training.sessions import SessionCache
from deeppre.training.task import Call, Effort, Examples, Task
from deeppre.training.trainer import Trainer

SHARED_OPTIONS = ("precision", "shuffle", "learning_rate", "early_stopping", "memory")  # alike on every rank


class Run(ABC):
    """One task of one call. Steps are counted over the model's whole life."""

    trainer: Trainer

    def __init__(
        self, task: Task, options: TrainingOptions, examples: Examples, call: Call, cache: SessionCache, left: Entry
    ) -> None:
        """`left` is what an earlier run left of the task in the journal."""
        self.task, self.options, self.examples, self.call, self.cache = task, options, examples, call, cache
        self.left, self.n_rows = left, len(examples.dataset)
        self.engine, self.ranks = choose_engine(options.engine, options.precision), Ranks(options.comm)
        if self.ranks.size > 1:
            self._require_one_job()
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

    def _require_one_job(self) -> None:
        task, options = self.task, self.options
        facts = {"data of shape": self.examples.dataset.shape, "the sizes": task.sizes, "the recipe": task.recipe}
        facts |= {name: getattr(task, name) for name in ("batch_size", "n_steps")} | {"the seed": task.start.seed}
        facts |= {name: getattr(options, name) for name in SHARED_OPTIONS} | {"a callback": bool(options.callback)}
        self.ranks.require_same(facts, "Give every rank the same options and the same model to start from.")
        if options.precision in ("auto", "int8"):
            offer = self.engine.ladder(task.shape, task.batch_size), self.engine.takes_unsigned_left()
            self.ranks.require_same({"the precisions": offer}, "Use hosts of one kind, or the precision float32.")

    @abstractmethod
    def finish(self) -> Learned: ...

    @abstractmethod
    def salvage(self) -> Learned | None:
        """After an interruption: write to the journal, and give the model so far if it is whole and finite."""
