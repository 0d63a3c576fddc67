"""The classifier made of pyramids of goal-seeking neurons."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deeppre.data import Dataset, Scaling, as_dataset
from deeppre.estimators.classifier import Classifier
from deeppre.estimators.scale_check import doubt_about_scale
from deeppre.gsn.early_rows import EarlyRows
from deeppre.gsn.options import GSNOptions
from deeppre.gsn.passes import learn_from, mean_votes
from deeppre.gsn.pyramids import Pyramids
from deeppre.gsn.workers import Workers
from deeppre.options import buffer_bytes
from deeppre.parallel.ranks import Ranks
from deeppre.seeds import choose_seed
from deeppre.store.model_file import SavedModel

TIE_BREAK = 1e-12  # far below one vote


class GSNClassifier(GSNOptions, Classifier):
    """Pyramids of Boolean neurons whose cells hold 0, 1 or undefined. They learn in one pass, and vote on the class.

    A tie goes to the class with more training rows. With `comm`, the ranks divide the pyramids in `predict` and `score`
    too, so each rank makes those calls as well.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : the labels, sorted
    class_count_ : the number of training rows of each class
    pyramids_ : the thresholds, and each pyramid's classes, wiring and memory
    fill_ : the share of all cells that hold 0 or 1

    Examples
    --------
    >>> model = GSNClassifier(random_state=0).fit([[0, 1], [1, 0]], ["up", "right"])
    >>> model.predict([[1, 0]]).tolist()
    ['right']
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Teach blank pyramids each row of `X` once. Without `y`, the labels are those of `X`."""
        with self._fitting(X, is_new=True) as dataset:
            rows, classes, labels = self._numbered(dataset, y)
            self._adopt(self._learned(None, rows, labels, len(classes)), classes, labels, 0, None)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Teach the pyramids more rows. The first call needs `classes`, unless its labels include them all.

        A few rows would choose the wiring badly and for good. So a model that begins here keeps its first 256 rows of
        each class, and starts again from them whenever those of a class have doubled.
        """
        is_new = not self._is_fitted
        with self._fitting(X, is_new) as dataset:
            rows, classes, labels = self._numbered(dataset, y, classes if is_new else self.classes_)
            pyramids, seen = (None, 0) if is_new else (self.pyramids_, self.class_count_)
            early = EarlyRows.none(dataset, len(classes)) if is_new else self._early
            if early is not None:
                early = early.joined_by(rows, labels)
                if early.have_doubled and not is_new:
                    pyramids = self._learned(None, as_dataset(early.rows), early.labels, len(classes))
                early = early.after_use()
            self._adopt(self._learned(pyramids, rows, labels, len(classes)), classes, labels, seen, early)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """(samples, classes): the mean vote of each class's pyramids, from -1 to 1. Of two classes, the second's."""
        with self._conformed(X) as dataset:
            scores = np.empty((len(dataset), len(self.classes_)))
            for rows, votes in self._votes(dataset):
                scores[rows] = votes
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    @property
    def fill_(self) -> float:
        check_is_fitted(self)
        return self.pyramids_.fill

    def _class_numbers(self, dataset: Dataset) -> np.ndarray:
        return np.concatenate([votes.argmax(axis=1) for _, votes in self._votes(dataset)])

    def _doubt_about(self, rows: np.ndarray) -> str | None:
        thresholds = self.pyramids_.thresholds  # they are all that it keeps of the data's range
        return doubt_about_scale(rows, Scaling.identity(rows.shape[1]), thresholds.min(0), thresholds.max(0))

    def _votes(self, dataset: Dataset) -> Iterator[tuple[slice, np.ndarray]]:
        lead = TIE_BREAK * self.class_count_ / self.class_count_.sum()
        for start, votes in mean_votes(self.pyramids_, dataset, self._workers()):
            yield slice(start, start + len(votes)), votes + lead

    def _workers(self) -> Workers:
        return Workers(self.n_jobs, Ranks(self.comm), self.topology, buffer_bytes(self))

    def _learned(self, pyramids: Pyramids | None, dataset: Dataset, labels: np.ndarray, n_classes: int) -> Pyramids:
        """A copy of `pyramids`, or blank ones, after a pass over `dataset`."""

        def begin(rows: np.ndarray) -> Pyramids:
            if pyramids is not None:
                return pyramids.copy()
            return Pyramids.blank(rows, n_classes, self.n_pyramids, self.depth, self.connectivity, self.n_levels)

        seed = choose_seed(self.random_state) + (0 if pyramids is None else int(self.class_count_.sum()))
        return learn_from(begin, dataset, labels, seed, self._workers(), bool(self.verbose))

    def _adopt(
        self, pyramids: Pyramids, classes: np.ndarray, labels: np.ndarray, seen: Any, early: EarlyRows | None
    ) -> None:
        self.pyramids_, self.classes_, self._early = pyramids, classes, early
        self.class_count_: np.ndarray = seen + np.bincount(labels, minlength=len(classes))
        self._mark_fitted()

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return super()._extras()[0], {**self.pyramids_.arrays(), "class_count": self.class_count_}

    def _restore(self, saved: SavedModel) -> None:
        self.classes_ = self._classes_in(saved)
        arrays = dict(saved.arrays)
        self.class_count_, self._early = arrays.pop("class_count").reshape(len(self.classes_)), None
        self.pyramids_ = Pyramids(**arrays)
        if not self.pyramids_.fits(saved.schema.n_features, len(self.classes_)):
            raise ValueError("its pyramids do not fit together")
        self._mark_fitted()
