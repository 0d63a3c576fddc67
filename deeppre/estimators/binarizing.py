"""An encoder that cuts its data to two values, if its options ask for that."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from deeppre.data import Dataset, choose_scaling, measure
from deeppre.data.binary import BinaryDataset
from deeppre.errors import UsageError
from deeppre.estimators.encoder import Encoder
from deeppre.training.threads import thread_count


class Binarizing(Encoder):
    binarize: float | None

    @property
    def _threshold(self) -> float | None:
        return self.binarize

    def _cut(self, dataset: Dataset, fresh: bool = False) -> Dataset:
        if self._threshold is None or isinstance(dataset, BinaryDataset):
            return dataset
        if not fresh:
            return BinaryDataset(dataset, self._layers()[0].scaling, self._threshold)
        statistics = measure(dataset, thread_count(self.n_jobs), estimate=True)
        scaling = choose_scaling(dataset, statistics, self.scaling)
        if (largest := statistics.scaled(scaling).high.max()) <= self._threshold:
            raise UsageError(f"binarize would leave only zeros: the data scales to {largest:.3g} at most. Lower it.")
        return BinaryDataset(dataset, scaling, self._threshold)

    @contextmanager
    def _checked(self, X: Any) -> Iterator[Dataset]:
        with super()._checked(X) as dataset:
            yield self._cut(dataset)

    def _encode(self, X: Any) -> np.ndarray:
        if self._threshold is None:
            return super()._encode(X)
        with super()._checked(X) as dataset:
            self._warn_of_other_units(dataset)
            return self._chain(downwards=False)(self._cut(dataset))
