"""Some of a dataset's rows, without a copy: those that are not held out, or those of one rank."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real

import numpy as np
import pyarrow

from deeppre.data.checks import is_finite, not_finite_error
from deeppre.data.dataset import Dataset, DatasetView
from deeppre.errors import UsageError

LONG_RUN_BYTES = 2**15  # Runs of rows that begin this far apart on average are read faster one by one than together.
MAX_SPAN_BYTES = 2**24  # that are read together, gaps included


class SomeRows(DatasetView):
    """`count` rows of a dataset, whose ascending numbers there `in_source` gives. Closing it leaves the source open."""

    def __init__(self, source: Dataset, count: int, in_source: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(source, (count, *source.sample_shape), source.dtype)
        self.in_source, self._resident = in_source, source.in_place()
        self.source_row = partial(_number_in, source, in_source)
        if source.labels is not None:
            self.labels = source.labels[in_source(np.arange(count))]
        if source.weights is not None:
            self.weights = source.weights[in_source(np.arange(count))]
        if source.identifiers is not None:
            self.identifiers = partial(self._identifiers, source.identifiers)
        if self._resident is not None:
            (rows, kept), numbers = self._resident, in_source(np.arange(count))
            kept = numbers if kept is None else kept[numbers]
            in_a_row = (np.diff(kept) == 1).all()
            self._resident = (rows[kept[0] : kept[-1] + 1], None) if in_a_row else (rows, kept)

    def in_place(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        return self._resident

    def read_into(self, out: np.ndarray, start: int) -> None:
        numbers = self.in_source(np.arange(start, start + len(out)))
        first, span = int(numbers[0]), int(numbers[-1] - numbers[0]) + 1
        gaps = (np.flatnonzero(np.diff(numbers) != 1) + 1).tolist()
        if span * out[0].nbytes >= len(gaps) * LONG_RUN_BYTES:
            for low, high in itertools.pairwise([0, *gaps, len(out)]):
                self.source.read_into(out[low:high], int(numbers[low]))
        elif span * out[0].nbytes > MAX_SPAN_BYTES:
            self.read_into(out[: len(out) // 2], start)
            self.read_into(out[len(out) // 2 :], start + len(out) // 2)
        else:
            rows = self.source.read_as(out.dtype, first, first + span)
            rows.take(numbers - first, axis=0, out=out, mode="clip")  # "clip" spares `take` a buffer

    def _identifiers(self, of_source: Callable[[], Iterator[pyarrow.RecordBatch]]) -> Iterator[pyarrow.RecordBatch]:
        numbers, start = self.in_source(np.arange(len(self))), 0
        for batch in of_source():
            low, high = numbers.searchsorted([start, start + len(batch)])
            yield batch.take(numbers[low:high] - start)
            start += len(batch)


class RemainingRows(SomeRows):
    """All but the rows `held` (ascending), with no list of the others in memory."""

    def __init__(self, source: Dataset, held: np.ndarray) -> None:
        self.held = held
        super().__init__(source, len(source) - len(held), partial(_skipping, held - np.arange(len(held))))


class ChosenRows(SomeRows):
    """The rows `numbers` (ascending)."""

    def __init__(self, source: Dataset, numbers: np.ndarray) -> None:
        super().__init__(source, len(numbers), numbers.take)


def _number_in(source: Dataset, in_source: Callable[[np.ndarray], np.ndarray], row: int) -> int:
    return source.source_row(int(in_source(np.array(row))))


def _skipping(rows_before_gap: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows + rows_before_gap.searchsorted(rows, side="right")


def chosen_rows(dataset: Dataset, numbers: np.ndarray) -> Dataset:
    """The rows `numbers` (ascending), to be read many times."""
    if isinstance(dataset, RemainingRows):
        return chosen_rows(dataset.source, dataset.in_source(numbers))
    own_way = getattr(dataset, "chosen", None)  # codes that each rank has made a share of
    return own_way(numbers) if own_way else ChosenRows(dataset, numbers)


def have_label(dataset: Dataset, label: str) -> np.ndarray:
    """Which rows do. Some must."""
    if dataset.labels is None:
        raise UsageError(f"{dataset.name} has no labels in which to look for {label!r}. Give --label.")
    found = _as_typed(dataset.labels.ravel())
    if not (found == label).any():
        known, counts = np.unique(found, return_counts=True)
        commonest = ", ".join(known[np.argsort(-counts)[:8]])
        raise UsageError(f"No row of {dataset.name} has the label {label!r}. The commonest are {commonest}.")
    return np.asarray(found == label)


def are_given(labels: np.ndarray, unlabeled: object = None) -> np.ndarray:
    """A missing label is None, NaN, pandas' NA or blank text, or is written as `unlabeled` is."""
    given = np.ones(len(labels), bool)
    if labels.dtype.kind == "f":
        given = ~np.isnan(labels)
    elif labels.dtype.kind in "OU":
        given = np.array(list(map(_is_label, labels)), bool)
    elif labels.dtype.kind == "u" and str(unlabeled) == "-1":  # which wraps round when it is stored
        unlabeled = np.iinfo(labels.dtype).max
    return given if unlabeled is None else given & (_as_typed(labels) != _as_typed(np.array([unlabeled])))


def _is_label(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else isinstance(value, Real) and value == value


def _as_typed(labels: np.ndarray) -> np.ndarray:
    """As text, in which 1.0 is "1"."""
    if labels.dtype == object:
        return np.array([f"{label:.15g}" if isinstance(label, float) else str(label) for label in labels])
    return np.char.mod("%.15g", labels) if labels.dtype.kind == "f" else labels.astype(str)


def labelled(dataset: Dataset, label: str | int) -> Dataset:
    """The rows with this label, which a model takes as it does the whole: a table keeps its encoding."""
    return RemainingRows(dataset, np.flatnonzero(~have_label(dataset, str(label))))


def spread_rows(n_rows: int, count: int, seed: int) -> np.ndarray:
    """One random row number from each of `count` equal parts of the rows, ascending."""
    edges = np.arange(count + 1) * n_rows // count
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def spread_sample(dataset: Dataset, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A copy of up to `count` rows, spread over the data however it is stored, and their numbers."""
    numbers = spread_rows(len(dataset), min(count, len(dataset)), seed)
    return dataset.take(numbers), numbers


def spare_rows(labels: np.ndarray, has_label: np.ndarray) -> np.ndarray:
    """Those that may be held out. Where only some rows have a label, each class keeps its first one for training."""
    rows = np.flatnonzero(has_label)
    return rows if has_label.all() else np.delete(rows, np.unique(_as_typed(labels[rows]), return_index=True)[1])


def split_rows(dataset: Dataset, count: int, seed: int, among: np.ndarray | None = None) -> tuple[Dataset, np.ndarray]:
    """The training rows, and a copy of `count` held-out rows, spread over the data or over the rows `among`."""
    n_rows = len(dataset if among is None else among)
    if not 0 <= count < n_rows:
        which = "rows" if among is None else "labelled rows to spare"
        raise UsageError(f"{dataset.name} has {n_rows} {which}, so {count} cannot be held out. Hold out fewer.")
    if count == 0:
        return dataset.borrowed(), dataset.empty_rows(0)
    held = spread_rows(n_rows, count, seed)
    held = held if among is None else among[held]
    held_out = dataset.take(held)
    if not is_finite(held_out):  # Measuring the training rows would never see it.
        raise not_finite_error(dataset)
    return RemainingRows(dataset, held), held_out
