"""Some of a dataset's rows, without a copy: those that are not held out, or those of one rank."""

import itertools

import numpy as np

from deeppre.data.checks import is_finite, not_finite_error
from deeppre.data.dataset import Dataset
from deeppre.data.raw import RawDataset
from deeppre.errors import UsageError

# Stretches of a plain file that are this long on average are read faster one by one than together and copied.
LONG_STRETCH_BYTES = 2**15


class RemainingRows(Dataset):
    """A dataset without the rows `held` (ascending). Closing it leaves the source open."""

    def __init__(self, source: Dataset, held: np.ndarray) -> None:
        super().__init__((len(source) - len(held), *source.sample_shape), source.dtype, source.name)
        self.labels = None if source.labels is None else np.delete(source.labels, held, axis=0)
        self.rows_stored_together = source.rows_stored_together
        self.preparation, self.reads_in_parallel = source.preparation, source.reads_in_parallel
        self.encoding, self.notes = source.encoding, source.notes
        self._source, self.held = source, held
        self._rows_before_gap = held - np.arange(len(held))
        self._resident = None
        if (resident := source.in_place()) is not None:
            rows, kept = resident
            self._resident = rows, np.delete(np.arange(len(source)) if kept is None else kept, held)

    def in_place(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self._resident

    def source_row(self, row: int) -> int:
        return self._source.source_row(int(self._in_source(np.array(row))))

    def read_into(self, out: np.ndarray, start: int) -> None:
        before, until = self._rows_before_gap.searchsorted((start, start + len(out) - 1), side="right").tolist()
        first, stop, gaps = start + before, start + len(out) + until, until - before
        if not gaps or (isinstance(self._source, RawDataset) and out.nbytes >= gaps * LONG_STRETCH_BYTES):
            edges = [0, *(self._rows_before_gap[before:until] - start).tolist(), len(out)]
            for skipped, (low, high) in enumerate(itertools.pairwise(edges)):
                if low < high:
                    self._source.read_into(out[low:high], first + low + skipped)
            return
        indices = self._in_source(np.arange(start, start + len(out)))
        if out.dtype == self.row_dtype:
            # One read across the gaps is cheaper than a read between each two. "clip" spares `take` a buffer.
            self._source.read(first, stop).take(indices - first, axis=0, out=out, mode="clip")
        else:
            span = np.empty((stop - first, self.shape[1]), out.dtype)
            self._source.read_into(span, first)
            out[...] = span[indices - first]

    def _in_source(self, rows: np.ndarray) -> np.ndarray:
        return rows + self._rows_before_gap.searchsorted(rows, side="right")


class ChosenRows(Dataset):
    """The rows `numbers` (ascending) of a dataset. Closing it leaves the source open."""

    def __init__(self, source: Dataset, numbers: np.ndarray) -> None:
        super().__init__((len(numbers), *source.sample_shape), source.dtype, source.name)
        self.rows_stored_together, self.reads_in_parallel = source.rows_stored_together, source.reads_in_parallel
        self._source, self._numbers, self._resident = source, numbers, source.in_place()
        if self._resident is not None:
            rows, kept = self._resident
            kept = numbers if kept is None else kept[numbers]
            in_a_row = kept[-1] - kept[0] + 1 == len(kept)
            self._resident = (rows[kept[0] : kept[-1] + 1], None) if in_a_row else (rows, kept)

    def in_place(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        return self._resident

    def source_row(self, row: int) -> int:
        return self._source.source_row(int(self._numbers[row]))

    def read_into(self, out: np.ndarray, start: int) -> None:
        numbers = self._numbers[start : start + len(out)]
        for low, high in itertools.pairwise([0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), len(out)]):
            self._source.read_into(out[low:high], int(numbers[low]))


def chosen_rows(dataset: Dataset, numbers: np.ndarray) -> Dataset:
    """The rows `numbers` (ascending), to be read many times."""
    if isinstance(dataset, RemainingRows):
        return chosen_rows(dataset._source, dataset._in_source(numbers))
    own_way = getattr(dataset, "chosen", None)  # codes that each rank has made a share of
    return own_way(numbers) if own_way else ChosenRows(dataset, numbers)


def have_label(dataset: Dataset, label: str) -> np.ndarray:
    """Which rows do. Some must."""
    if dataset.labels is None:
        raise UsageError(f"{dataset.name} has no labels in which to look for {label!r}. Give --label.")
    labels = dataset.labels.ravel()
    found = np.char.mod("%.15g", labels) if labels.dtype.kind == "f" else labels.astype(str)
    if not (found == label).any():
        known, counts = np.unique(found, return_counts=True)
        commonest = ", ".join(known[np.argsort(-counts)[:8]])
        raise UsageError(f"No row of {dataset.name} has the label {label!r}. The commonest are {commonest}.")
    return np.asarray(found == label)


def labelled(dataset: Dataset, label: str | int) -> Dataset:
    """The rows with this label, which a model takes as it does the whole: a table keeps its encoding."""
    return RemainingRows(dataset, np.flatnonzero(~have_label(dataset, str(label))))


def spread_rows(n_rows: int, count: int, seed: int) -> np.ndarray:
    """One random row number from each of `count` equal parts of the rows, ascending."""
    edges = np.arange(count + 1) * n_rows // count
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def split_rows(dataset: Dataset, count: int, seed: int) -> tuple[Dataset, np.ndarray]:
    """The training rows, and a copy of `count` held-out rows: one from each of `count` equal parts of the data."""
    if not 0 <= count < len(dataset):
        raise UsageError(f"{dataset.name} has {len(dataset)} rows, so {count} cannot be held out. Hold out fewer.")
    if count == 0:
        return dataset.borrowed(), dataset.empty_rows(0)
    held = spread_rows(len(dataset), count, seed)
    held_out = dataset.take(held)
    if not is_finite(held_out):  # Measuring the training rows would never see it.
        raise not_finite_error(dataset)
    return RemainingRows(dataset, held), held_out
