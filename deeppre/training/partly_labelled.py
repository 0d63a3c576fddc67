"""A training set in which only some rows have a label."""

from dataclasses import fields, replace

import numpy as np
from sklearn.neighbors import NearestNeighbors

from deeppre.data import Dataset, Scaling
from deeppre.data.dataset import DatasetView
from deeppre.data.split import ChosenRows
from deeppre.data.spool import copied
from deeppre.models.consistency import PartlyLabelled
from deeppre.models.finetuning import SoftmaxOnStack
from deeppre.training.task import UNLABELLED, TrainingSet

LABELLED_SHARE = 0.125  # of a batch, at least; labelled rows are repeated to fill it
RADIUS = 0.25  # of a move, as a share of the distance from a row to its nearest neighbour
NEIGHBOUR_ROWS, SAMPLE_VALUES = 2048, 2**24  # at most, among which that distance is measured


class WithRepeats(DatasetView):
    """All the rows, and after them the rows `numbers` again and again, to a number of `count` more."""

    def __init__(self, source: Dataset, numbers: np.ndarray, count: int) -> None:
        super().__init__(source, (len(source) + count, *source.sample_shape), source.dtype)
        self.labels = self.identifiers = self._resident = None
        self.numbers = np.append(np.arange(len(source)), np.resize(numbers, count))
        if resident := source.in_place():
            rows, kept = resident
            self._resident = rows, self.numbers if kept is None else kept[self.numbers]
        self._repeated = copied(ChosenRows(source, numbers))
        self.on_close = self._repeated.close

    def in_place(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self._resident

    def read_into(self, out: np.ndarray, start: int) -> None:
        while len(out):
            part, first = self.source, start
            if start >= len(self.source):
                part, first = self._repeated, (start - len(self.source)) % len(self._repeated)
            count = min(len(out), len(part) - first)
            part.read_into(out[:count], first)
            out, start = out[count:], start + count


def with_labelled_rows_repeated(data: TrainingSet) -> TrainingSet:
    """A batch is laid out like the data, so each then has its share of labels. The caller closes the dataset."""
    assert data.labels is not None
    labelled = np.flatnonzero(data.labels[:, 0] != UNLABELLED)
    lacking = (LABELLED_SHARE * len(data.dataset) - len(labelled)) / (1 - LABELLED_SHARE)
    if (copies := int(lacking // len(labelled))) < 1:
        return replace(data, dataset=data.dataset.borrowed())
    dataset = WithRepeats(data.dataset, labelled, copies * len(labelled))
    return replace(data, dataset=dataset, labels=data.labels[dataset.numbers])


def partly_labelled_model(model: SoftmaxOnStack, data: TrainingSet, scaling: Scaling, seed: int) -> PartlyLabelled:
    count = max(2, min(NEIGHBOUR_ROWS, SAMPLE_VALUES // data.dataset.shape[1]))
    radius = RADIUS * _neighbour_distance(scaling.apply(data.sample(count, seed)["data"]))
    return PartlyLabelled(**{each.name: getattr(model, each.name) for each in fields(model)}, radius=radius)


def _neighbour_distance(rows: np.ndarray) -> float:
    """The median distance from one of these rows to the nearest that differs from it."""
    rows = np.unique(rows, axis=0)
    if len(rows) < 2:
        return 0.0
    # Its last digits depend on BLAS, and ranks on different hosts must agree.
    return float(np.float32(np.median(NearestNeighbors(n_neighbors=1).fit(rows).kneighbors()[0])))
