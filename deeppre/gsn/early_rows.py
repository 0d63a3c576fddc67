"""The first rows of each class that `partial_fit` was given, kept until there are enough to wire pyramids well."""

from dataclasses import dataclass, replace

import numpy as np

from deeppre.data import Dataset
from deeppre.gsn.passes import finite

ENOUGH_ROWS, MAX_VALUES = 256, 2**24


@dataclass(frozen=True, eq=False)
class EarlyRows:
    rows: np.ndarray
    labels: np.ndarray
    used: np.ndarray  # for each class, how many of its rows the present wiring was chosen from

    @classmethod
    def none(cls, dataset: Dataset, n_classes: int) -> "EarlyRows":
        return cls(dataset.empty_rows(0), np.empty(0, np.int64), np.zeros(n_classes, np.int64))

    @property
    def have_doubled(self) -> bool:
        """Whether some class has twice the rows that were used, or has just got enough."""
        return bool(((self._counts > self.used) & (self._counts >= np.minimum(2 * self.used, self._enough))).any())

    def joined_by(self, dataset: Dataset, labels: np.ndarray) -> "EarlyRows":
        order = np.argsort(labels, kind="stable")
        place_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        wanted = np.sort(order[place_in_class < (self._enough - self._counts)[labels[order]]])
        if not len(wanted):
            return self
        rows = np.concatenate([self.rows, finite(dataset, dataset.take(wanted))])
        return replace(self, rows=rows, labels=np.concatenate([self.labels, labels[wanted]]))

    def after_use(self) -> "EarlyRows | None":
        """Once the wiring has been chosen anew, if it had to be. None where it is final."""
        if not self.have_doubled:
            return self
        return None if (self._counts == self._enough).all() else replace(self, used=self._counts)

    @property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.used))

    @property
    def _enough(self) -> int:
        return min(ENOUGH_ROWS, max(1, MAX_VALUES // (self.rows.shape[1] * len(self.used))))
