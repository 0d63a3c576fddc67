"""What the estimators that are trained by gradients share: the call that trains them, and their forward passes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from sklearn.utils.validation import check_is_fitted

from deeppre.errors import UsageError
from deeppre.estimators.base import Estimator
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.sessions import SessionCache
from deeppre.inference.state import HistoryRecord, TrainingState
from deeppre.interrupts import termination_raised
from deeppre.models.optimizers import optimizer_of, reason_for_sgd, unused_options
from deeppre.options import TrainingOptions
from deeppre.parallel.agreement import require_same_data, require_same_weights
from deeppre.parallel.ranks import Ranks
from deeppre.store.checkpoint import open_checkpoint, seed_of_run
from deeppre.store.identity import FitInputs, Identity, arrays_of, options_identity
from deeppre.threads import thread_count
from deeppre.training.checkpoints import Timing, shared_checkpointer
from deeppre.training.task import FitCall, TrainingSet

logger = logging.getLogger("deeppre")
Pass = TypeVar("Pass")


class GradientEstimator(TrainingOptions, Estimator):
    _origin: Identity | None = None  # set by a command, which knows its checkpoint and its model file again by it
    _inputs: FitInputs | None = None  # likewise
    _timing = Timing()  # of the last call that trained

    @property
    def engine_(self) -> str:
        return self._state.engine

    @property
    def precision_(self) -> str:
        return self._state.precision

    @property
    def n_steps_(self) -> int:
        return self._state.steps

    @property
    def n_iter_(self) -> int:
        return self._state.epochs

    @property
    def seed_(self) -> int:
        return self._state.seed

    @property
    def settings_(self) -> Any:
        return dict(self._state.settings)

    @property
    def history_(self) -> list[HistoryRecord]:
        return [record.copy() for record in self._state.history]

    @property
    def _state(self) -> TrainingState:
        """How far training has come. It raises `NotFittedError` before that."""
        check_is_fitted(self)
        return self._layers()[0]

    @cached_property
    def _sessions(self) -> SessionCache:
        """It keeps the training session from one `partial_fit` to the next."""
        return SessionCache()

    def _description(self) -> dict[str, Any]:
        return super()._description() | ({"origin": self._origin} if self._origin else {})

    def _choose_seed(self) -> int:
        self.check_options()
        resumed = self.checkpoint if self.resume else None
        return Ranks(self.comm).broadcast(lambda: seed_of_run(self.random_state, resumed))

    def _partial_fit_call(self, seed: int, data: TrainingSet, start: Sequence[TrainedLayer] = ()) -> FitCall:
        """A call that goes on from the present weights, or at first from new ones or from `start`."""
        self._require_ranks_agree(data, self._layers() if self._is_fitted else start)
        if not self._is_fitted:
            self._remark_on_optimizer()
        return FitCall(seed, is_partial=True)

    def _require_ranks_agree(self, data: TrainingSet, start: Sequence[TrainedLayer]) -> None:
        ranks = Ranks(self.comm)
        if ranks.size > 1:
            ranks.require_same(options_identity(self), "Give every rank the same options.")
            require_same_data(data.dataset, ranks, thread_count(self.n_jobs))
            require_same_weights(arrays_of(start), ranks)

    def _remark_on_optimizer(self) -> None:
        if not Ranks(self.comm).is_root:
            return
        if reason := reason_for_sgd(self):
            logger.warning("The optimizer is sgd and not adam, because %s. Name it to choose for yourself.", reason)
        if unused := unused_options(self):
            logger.warning("The optimizer is %s, which does not use %s.", optimizer_of(self).name, " or ".join(unused))

    @contextmanager
    def _fit_call(self, seed: int, data: TrainingSet, start: Sequence[TrainedLayer] = ()) -> Iterator[FitCall]:
        """A call that trains to the end, from new weights or from `start`, with the checkpoint that is asked for."""
        ranks = Ranks(self.comm)
        self._remark_on_optimizer()
        with ranks.together():
            self._require_ranks_agree(data, start)
            if ranks.broadcast(lambda: self.checkpoint is not None):
                inputs = self._inputs or FitInputs(data.dataset, data.labels, start, self)
                opening = partial(open_checkpoint, self, seed, inputs, self._origin)
                with (
                    termination_raised(then_die=True),
                    shared_checkpointer(ranks, opening, lambda: inputs.identity) as checkpointer,
                ):
                    yield FitCall(seed, checkpointer=checkpointer)
            elif self.resume:
                raise UsageError("resume needs a file to go on from. Give its path as checkpoint.")
            else:
                yield FitCall(seed)

    def _encoding_pass(self) -> ForwardPass:
        return self._cached_pass("encoding", lambda: ForwardPass.encoding(self._layers(), self))

    def _cached_pass(self, purpose: str, make: Callable[[], Pass]) -> Pass:
        """The pass that was last made for this purpose, while the layers and the options are the same."""
        check_is_fitted(self)
        source = self._layers(), self.engine, self.n_jobs, self.memory
        made_from, forward = self._cache.get(purpose, (None, None))
        if made_from != source:
            self.check_options()
            self._cache[purpose] = source, (forward := make())
        return cast(Pass, forward)
