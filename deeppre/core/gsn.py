"""The classifier made of pyramids of goal-seeking neurons."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from deeppre.core.classifier import Classifier
from deeppre.data import Dataset, as_dataset
from deeppre.models.gsn.pyramids import Pyramids
from deeppre.options.gsn import GSNOptions
from deeppre.store.model_file import SavedModel
from deeppre.training.gsn import mean_votes, taught
from deeppre.training.gsn_early import EarlyRows
from deeppre.training.gsn_workers import Workers
from deeppre.training.initial import draw_seed

TIE_BREAK = 1e-12  # far below one vote


class GSNClassifier(GSNOptions, Classifier):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Teach blank pyramids each row of `X` once. Without `y`, the labels are those of `X`."""
        with self._fitting(X, fresh=True) as dataset:
            classes, labels = self._numbered(dataset, y)
            self._keep(self._taught(None, dataset, labels, len(classes)), classes, labels, 0, None)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Teach the pyramids more rows. The first call needs `classes`, unless its labels include them all.

        A few rows would choose the wiring badly and for good. So a model that begins here keeps its first 256 rows of
        each class, and starts again from them whenever those of a class have doubled.
        """
        fresh = not self._is_fitted
        with self._fitting(X, fresh) as dataset:
            classes, labels = self._numbered(dataset, y, classes if fresh else self.classes_)
            pyramids, seen = (None, 0) if fresh else (self.pyramids_, self.class_count_)
            early = EarlyRows.none(dataset, len(classes)) if fresh else self._early
            if early is not None:
                early = early.joined_by(dataset, labels)
                if early.have_doubled and not fresh:
                    pyramids = self._taught(None, as_dataset(early.rows), early.labels, len(classes))
                early = early.after_use()
            self._keep(self._taught(pyramids, dataset, labels, len(classes)), classes, labels, seen, early)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """(samples, classes): the mean vote of each class's pyramids, from -1 to 1. Of two classes, the second's."""
        with self._checked(X) as dataset:
            scores = np.empty((len(dataset), len(self.classes_)))
            for rows, votes in self._votes(dataset):
                scores[rows] = votes
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest mean vote. A tie goes to the one with more training rows."""
        with self._checked(X) as dataset:
            return self.classes_[np.concatenate([votes.argmax(axis=1) for _, votes in self._votes(dataset)])]

    @property
    def fill_(self) -> float:
        self._require_fitted()
        return self.pyramids_.fill

    def _votes(self, dataset: Dataset) -> Iterator[tuple[slice, np.ndarray]]:
        self.check_options()
        lead = TIE_BREAK * self.class_count_ / self.class_count_.sum()
        for start, votes in mean_votes(self.pyramids_, dataset, self._workers()):
            yield slice(start, start + len(votes)), votes + lead

    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.comm, self.topology, self._buffer_bytes)

    def _taught(self, pyramids: Pyramids | None, dataset: Dataset, labels: np.ndarray, n_classes: int) -> Pyramids:
        """A copy of `pyramids`, or blank ones, after a pass over `dataset`."""

        def begin(rows: np.ndarray) -> Pyramids:
            if pyramids is not None:
                return pyramids.copy()
            return Pyramids.blank(rows, n_classes, self.n_pyramids, self.depth, self.connectivity, self.n_levels)

        seed = draw_seed(self.random_state) + (0 if pyramids is None else int(self.class_count_.sum()))
        return taught(begin, dataset, labels, seed, self._workers(), bool(self.verbose))

    def _keep(
        self, pyramids: Pyramids, classes: np.ndarray, labels: np.ndarray, seen: Any, early: EarlyRows | None
    ) -> None:
        self.pyramids_, self.classes_, self._early = pyramids, classes, early
        self.class_count_: np.ndarray = seen + np.bincount(labels, minlength=len(classes))
        self._fitted()

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return super()._extras()[0], {**self.pyramids_.arrays(), "class_count": self.class_count_}

    def _restore(self, saved: SavedModel) -> None:
        self._restore_classes(saved.facts)
        arrays = dict(saved.arrays)
        self.class_count_, self._early = arrays.pop("class_count").reshape(len(self.classes_)), None
        self.pyramids_ = Pyramids(**arrays)
        if not self.pyramids_.fits(int(np.prod(saved.schema.sample_shape)), len(self.classes_)):
            raise ValueError("its pyramids do not fit together")
        self._fitted()
