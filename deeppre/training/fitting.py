"""Train one task of a call: take it from the journal if it is finished there, and keep what an interruption leaves."""

import time
from collections.abc import Callable
from typing import Any

from deeppre.options import FULL_BATCH, TrainingOptions
from deeppre.training.full_batch import FullBatchRun
from deeppre.training.loop import BatchRun
from deeppre.training.sessions import SessionCache
from deeppre.training.task import Call, Effort, Examples, Task

Adopt = Callable[[Any, Effort], None]  # takes a `Learned` of the kind of the task's start


def train(
    task: Task, options: TrainingOptions, examples: Examples, call: Call, cache: SessionCache, adopt: Adopt
) -> None:
    """`adopt` gets the result; after Ctrl-C in `fit` it gets the model so far, and the interruption goes on.

    After one pass the session stays in `cache`.
    """
    began, left = time.perf_counter(), call.journal.next_task()
    if "final" in left:
        return adopt(task.start.advanced_to(left["final"]), Effort(0, time.perf_counter() - began, 0.0))
    kind = FullBatchRun if task.recipe.optimizer in FULL_BATCH else BatchRun
    with cache:
        run, learned = kind(task, options, examples, call, cache, left), None
        try:
            learned = run.finish()
            call.journal.write({"final": learned})
        except KeyboardInterrupt:
            if not call.one_pass and (so_far := learned or run.salvage()):
                adopt(
                    task.start.advanced_to(so_far),
                    Effort(run.rows_trained, time.perf_counter() - began, run.wait_seconds),
                )
            raise
        finally:
            sessions = list(cache.sessions.values())
            if learned and call.one_pass and kind is BatchRun:
                cache.owner = learned.variables
            else:
                cache.keep_for(None)
    waited = run.wait_seconds + sum(session.wait_seconds for session in sessions)
    adopt(task.start.advanced_to(learned), Effort(run.rows_trained, time.perf_counter() - began, waited))
