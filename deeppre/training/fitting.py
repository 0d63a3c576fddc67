"""Train one task of a call, unless the checkpoint has it finished, and keep what an interruption leaves."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from deeppre.inference.sessions import SessionCache
from deeppre.inference.state import TrainingState
from deeppre.interrupts import signals_held
from deeppre.options import TrainingOptions
from deeppre.parallel.ranks import Ranks
from deeppre.training.checkpoints import TaskProgress, Timing
from deeppre.training.full_batch import FullBatchLoop
from deeppre.training.health import matches_its_history, warn_if_useless
from deeppre.training.loop import TrainingLoop
from deeppre.training.minibatch import MinibatchLoop
from deeppre.training.settings import settings_used
from deeppre.training.task import FitCall, Task, TrainingSet

logger = logging.getLogger("deeppre")
Adopt = Callable[[Any, Timing], None]  # takes a state of the same class as the task's start


def train(
    task: Task, options: TrainingOptions, data: TrainingSet, call: FitCall, cache: SessionCache, adopt: Adopt
) -> None:
    """`adopt` gets the result; after Ctrl-C in `fit` it gets the model so far, and the interruption goes on.

    After `partial_fit` the session stays in `cache`, for the next call.
    """

    def adopt_state(state: TrainingState, timing: Timing) -> TrainingState:
        result = replace(task.start.advanced_to(state), settings=settings_used(task, options, call, state))
        adopt(result, timing)
        return result

    resumed = _resumable(task, options, data, call)
    if resumed.final:
        state, timing = resumed.final, resumed.timing
    else:
        loop_class = FullBatchLoop if task.step.optimizer.is_full_batch else MinibatchLoop
        with cache:
            loop = loop_class(task, options, data, call, cache, resumed)
            try:
                state = _run(loop, adopt_state)
            except BaseException:
                cache.clear()
                raise
            if call.is_partial and loop_class is MinibatchLoop:
                cache.owner = state.variables
            else:
                cache.clear()
        loop.wait_seconds += loop.trainer.session.wait_seconds  # which is complete once the session is closed
        timing = loop.timing()
        del loop  # with its buffers, so that the check below does not raise the peak of memory
    result = adopt_state(state, timing)
    if not call.is_partial and Ranks(options.comm).is_root:
        warn_if_useless(task, result, data, options)


def _resumable(task: Task, options: TrainingOptions, data: TrainingSet, call: FitCall) -> TaskProgress:
    """A checkpoint holds weights, but not the scaling and units that go with them, which a release may choose anew."""
    resumed = call.checkpointer.next_task()
    state = resumed.final or resumed.live
    if not (state and resumed.is_from_other_release):
        return resumed
    if Ranks(options.comm).broadcast(lambda: matches_its_history(task, task.start.advanced_to(state), data)):
        return resumed
    logger.warning("%s does not suit this release's defaults, so it is trained again from the start.", task.title)
    call.checkpointer.discard_rest()
    return TaskProgress()


def _run(loop: TrainingLoop, adopt: Callable[[TrainingState, Timing], object]) -> TrainingState:
    state = None
    try:
        with loop.ranks.signals_agreed():
            state = loop.run()
        with signals_held():
            loop.save(TaskProgress(final=state))
    except KeyboardInterrupt as stop:
        if not loop.call.is_partial and (state or loop.ranks.all_met(stop)):
            with signals_held():
                if so_far := state or loop.salvage():
                    adopt(so_far, loop.timing())
        raise
    return state
