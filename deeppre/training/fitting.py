"""Train one task of a call: take it from the journal if it is finished there, and keep what an interruption leaves."""

from collections.abc import Callable
from typing import Any

from deeppre.options import FULL_BATCH, TrainingOptions
from deeppre.training.full_batch import FullBatchRun
from deeppre.training.health import review
from deeppre.training.interrupts import signals_held
from deeppre.training.journal import Entry
from deeppre.training.learned import Learned
from deeppre.training.loop import BatchRun
from deeppre.training.ranks import Ranks
from deeppre.training.sessions import SessionCache
from deeppre.training.task import Call, Effort, Examples, Task
from deeppre.training.trainer import Checked

Adopt = Callable[[Any, Effort], None]  # takes a `Learned` of the kind of the task's start


def train(
    task: Task, options: TrainingOptions, examples: Examples, call: Call, cache: SessionCache, adopt: Adopt
) -> None:
    """`adopt` gets the result; after Ctrl-C in `fit` it gets the model so far, and the interruption goes on.

    After one pass the session stays in `cache`.
    """
    left, checked = call.journal.next_task(), None
    if "final" in left:
        rows, *seconds = call.journal.spent()
        learned, effort = left["final"], Effort(int(rows), *seconds)
    else:
        with cache:
            learned, effort, checked = _run(task, options, examples, call, cache, adopt, left)
    result = task.start.advanced_to(learned)
    adopt(result, effort)
    if not call.one_pass and Ranks(options.comm).leads:
        review(task, result, examples, checked)


def _run(
    task: Task,
    options: TrainingOptions,
    examples: Examples,
    call: Call,
    cache: SessionCache,
    adopt: Adopt,
    left: Entry,
) -> tuple[Learned, Effort, Checked | None]:
    kind = FullBatchRun if task.recipe.optimizer in FULL_BATCH else BatchRun
    run, learned = kind(task, options, examples, call, cache, left), None
    try:
        with run.ranks.signals_agreed():
            learned = run.finish()
        if call.journal.keeps:
            with signals_held():
                run.write_journal({"final": learned})
    except KeyboardInterrupt as stop:
        if not call.one_pass and (learned or run.ranks.all_met(stop)):
            with signals_held():
                if so_far := learned or run.salvage():
                    adopt(task.start.advanced_to(so_far), run.effort())
        raise
    finally:
        sessions = list(cache.sessions.values())
        if learned and call.one_pass and kind is BatchRun:
            cache.owner = learned.variables
        else:
            cache.keep_for(None)
    run.wait_seconds += sum(session.wait_seconds for session in sessions)
    return learned, run.effort(), None if options.early_stopping else run.trainer.checked
