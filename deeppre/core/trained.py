"""What the gradient-trained estimators share: the calls that train them, and passing rows through their layers."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np

from deeppre.core.model import Model
from deeppre.core.room import require_room
from deeppre.data import Dataset, as_dataset
from deeppre.data.binary import BinaryDataset
from deeppre.engines.base import INPUT_TYPES
from deeppre.errors import UsageError
from deeppre.options import TrainingOptions, options_of
from deeppre.store.checkpoint import open_checkpoint, seed_of_run
from deeppre.store.identity import Identity, identity_of
from deeppre.training import defaults
from deeppre.training.inference import Chain, came_from_finite_rows
from deeppre.training.interrupts import termination_raised
from deeppre.training.journal import Journal
from deeppre.training.layer import Layer
from deeppre.training.learned import Learned, Record
from deeppre.training.ranks import Ranks
from deeppre.training.sessions import SessionCache
from deeppre.training.shared_data import require_same_data
from deeppre.training.shared_journal import shared_journal
from deeppre.training.task import Call, Effort, Examples

logger = logging.getLogger("deeppre")
UNIT_CHECK_VALUES = 2**16


class Trained(TrainingOptions, Model):
    _origin: Identity | None = None  # set by a command, which knows its checkpoint and its model file again by it
    _effort: Effort  # of the last call that trained

    @property
    def engine_(self) -> str:
        return self._progress.engine

    @property
    def precision_(self) -> str:
        return self._progress.precision

    @property
    def n_steps_(self) -> int:
        return self._progress.steps

    @property
    def n_iter_(self) -> int:
        return self._progress.epochs

    @property
    def seed_(self) -> int:
        return self._progress.seed

    @property
    def history_(self) -> list[Record]:
        return [record.copy() for record in self._progress.history]

    @property
    def _progress(self) -> Learned:
        """Calls `_require_fitted`."""
        raise NotImplementedError

    @cached_property
    def _training(self) -> SessionCache:
        """It keeps the session from one `partial_fit` to the next."""
        return SessionCache()

    def _seed(self) -> int:
        self.check_options()
        resumed = self.checkpoint if self.resume else None
        return Ranks(self.comm).from_leader(lambda: seed_of_run(self.random_state, resumed))

    def _description(self) -> dict[str, Any]:
        return super()._description() | ({"origin": self._origin} if self._origin else {})

    @contextmanager
    def _fitting(self, X: Any, fresh: bool, seed: int = 0) -> Iterator[Dataset]:
        with super()._fitting(X, fresh, seed) as dataset:
            require_same_data(dataset, Ranks(self.comm))
            if fresh:
                require_room(self, dataset.shape)
            yield dataset

    @contextmanager
    def _calling(self, seed: int, examples: Examples, start: Sequence[Layer] = ()) -> Iterator[Call]:
        """A call that trains to the end, from new weights or from `start`, with the checkpoint that is asked for."""
        ranks = Ranks(self.comm)
        if unused := defaults.unused_options(self):
            logger.warning("The optimizer is %s, which does not use %s.", defaults.optimizer(self), " or ".join(unused))

        def checkpoint() -> AbstractContextManager[Journal]:
            inputs = self._origin["inputs"] if self._origin else identity_of(examples.dataset, examples.labels, start)
            wishes = cast(str, self.checkpoint), self.checkpoint_seconds, bool(self.resume)
            return open_checkpoint(*wishes, _settings(self) | inputs, seed, self._origin)

        with ranks.together():
            if start:
                require_same_data(examples.dataset, ranks)
                require_room(self, examples.dataset.shape, start)
            if ranks.from_leader(lambda: self.checkpoint is None):
                if self.resume:
                    raise UsageError("resume needs a file to go on from. Give its path as checkpoint.")
                yield Call(seed)
                return
            with termination_raised(then_die=True), shared_journal(ranks, checkpoint) as journal:
                yield Call(seed, journal=journal)

    def _encode(self, X: Any) -> np.ndarray:
        chain = self._chain(downwards=False)
        if (  # a few rows take microseconds, so a plain array goes straight to the engine
            type(X) is np.ndarray
            and X.shape[1:] == (self.n_features_in_,)
            and X.dtype in INPUT_TYPES
            and 0 < X.size < 2**20
            and X.flags.c_contiguous
            and X.flags.aligned
            and self._layers()[0].threshold is None
            and "feature_names_in_" not in self.__dict__
            and (self._schema.preparation is None or self.patch_input == "prepared")
        ):
            codes = chain.fill(np.empty((len(X), chain.widths[-1]), chain.dtype), X)
            if came_from_finite_rows(codes):
                if X.dtype not in self._derived:  # small arrays have no time for this check on every call
                    self._derived[X.dtype] = True
                    self._warn_of_other_units(as_dataset(X))
                return codes
        with self._checked(X) as dataset:
            self._warn_of_other_units(dataset)
            return chain(dataset)

    def _warn_of_other_units(self, dataset: Dataset) -> None:
        """Of data in the form of the training data, judged by its first rows."""
        dataset = dataset.source if isinstance(dataset, BinaryDataset) else dataset
        rows = dataset.read(0, -(-UNIT_CHECK_VALUES // dataset.shape[1]))
        if doubt := self._layers()[0].doubt_about(rows):
            logger.warning("%s %s. Give it in the units of the training data.", dataset.name, doubt)

    def _chain(self, downwards: bool) -> Chain:
        return self._kept(downwards, lambda: Chain.of(self._layers(), downwards, self))

    def _kept(self, key: Hashable, make: Callable[[], Chain]) -> Chain:
        """The chain that was last made for this purpose, while the layers and the options are the same."""
        self._require_fitted()
        source = (self._layers(), self.engine, self.n_jobs, self.memory)
        cached = self._derived.get(key)
        if cached is None or cached[0] != source:
            self.check_options()
            cached = self._derived[key] = source, make()
        return cached[1]  # type: ignore[no-any-return]


def read_only(values: np.ndarray) -> np.ndarray:
    """A fitted array as users get it. Changing a copy would change nothing, and nothing would say so."""
    view = values.view()
    view.flags.writeable = False
    return view


def _settings(options: Any, prefix: str = "") -> Identity:
    """The options that decide the result, those of the estimators within them too. The seed is compared by itself."""
    found: Identity = {f"{prefix}the model": type(options).__name__}
    for name, option in options_of(options).items():
        value = getattr(options, name)
        parts = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
        if option.lasting != "result" or (name == "random_state" and not (prefix and isinstance(value, int))):
            continue
        if parts and hasattr(parts[0], "_layers"):
            found[prefix + name] = f"{len(parts)} estimator(s)"
            for n, part in enumerate(parts):
                found |= _settings(getattr(part, "estimator", part), f"{prefix}{name}[{n}]: ")
        else:
            found[prefix + name] = parts if np.ndim(value) else value
    return found
