"""What the two loops share: that by minibatches, and that on all the rows at once."""

import time
from abc import ABC, abstractmethod
from dataclasses import replace

from deeppre.engines import choose_engine
from deeppre.inference.sessions import SessionCache
from deeppre.inference.state import TrainingState
from deeppre.models.steps import is_sparse_step
from deeppre.options import TrainingOptions
from deeppre.parallel.ranks import Ranks
from deeppre.training.checkpoints import TaskProgress, Timing
from deeppre.training.monitor import Monitor
from deeppre.training.task import FitCall, Task, TrainingSet
from deeppre.training.trainer import Trainer


class TrainingLoop(ABC):
    """One task of one call. Steps are counted over the model's whole life."""

    trainer: Trainer

    def __init__(
        self,
        task: Task,
        options: TrainingOptions,
        data: TrainingSet,
        call: FitCall,
        cache: SessionCache,
        resumed: TaskProgress,
    ) -> None:
        """`resumed` is what an earlier run left of the task."""
        self.task, self.options, self.data, self.call, self.cache = task, options, data, call, cache
        self.resumed, self.n_rows = resumed, len(data.dataset)
        self.engine, self.ranks = choose_engine(options.engine, options.precision), Ranks(options.comm)
        if task.top_k and is_sparse_step(task.step):
            self.engine = self.engine.for_top_k(task.equivalent_layer["hidden"], task.top_k, task.batch_size)
        self.shows_progress = bool(options.verbose) and self.ranks.is_root
        if self.ranks.size > 1:
            self._require_one_job()
        self.monitor = Monitor(task, options, data.validation, resumed.best)
        self.rows_trained, self.wait_seconds, self.began = 0, 0.0, time.perf_counter()

    @abstractmethod
    def run(self) -> TrainingState: ...

    @abstractmethod
    def salvage(self) -> TrainingState | None:
        """After an interruption: save a checkpoint, and give the model so far if it is whole and finite."""

    def timing(self) -> Timing:
        """So far, with that of the runs which this one resumes."""
        before = self.resumed.timing
        seconds = before.seconds + time.perf_counter() - self.began
        return Timing(before.rows + self.rows_trained, seconds, before.loader_wait_seconds + self.wait_seconds)

    def save(self, progress: TaskProgress) -> None:
        self.call.checkpointer.save(replace(progress, timing=self.timing()))

    def _require_one_job(self) -> None:
        task, options = self.task, self.options
        facts = {"data of shape": self.data.dataset.shape, "the sizes": task.sizes, "the seed": task.start.seed}
        facts |= {"batch_size": task.batch_size, "n_steps": task.n_steps, "a callback": bool(options.callback)}
        self.ranks.require_same(facts, "Give every rank the same options and the same model to start from.")
        if options.precision in ("auto", "int8"):
            offer = self.engine.ladder(task.equivalent_layer, task.batch_size), self.engine.takes_unsigned_left()
            self.ranks.require_same({"the precisions": offer}, "Use hosts of one kind, or the precision float32.")
