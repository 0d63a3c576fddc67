"""Data in which every column is a category, as softmax units need it: one-hot, with one 1 in each run of features."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from deeppre.data.checks import require_finite
from deeppre.data.dataset import Dataset, DatasetView
from deeppre.data.scan import scan
from deeppre.data.statistics import measure
from deeppre.data.tables.encoding import TableEncoding
from deeppre.errors import UsageError
from deeppre.parts import WHOLE

MAX_CODES = 1000  # different numbers in a column


class OneHotDataset(DatasetView):
    """The features of `encoding`, from a source in which columns that it has as categories are still numbers."""

    def __init__(self, source: Dataset, encoding: TableEncoding, codes: Sequence[np.ndarray] | None = None) -> None:
        """`codes` has the number that stands for each category of each column. By default that is its name.

        A column that is one-hot already may gain a last category, for the rows that have none of the others.
        """
        own = source.encoding.categories if source.encoding else {}
        columns: list[int] = []
        values: list[float] = []
        column, self._with_gaps = 0, []
        for n, position in enumerate(encoding.features):
            categories = encoding.categories[position]
            if position in own:  # one-hot already
                columns += range(column, column + len(own[position]))
                if len(categories) > len(own[position]):
                    columns.append(columns[-1])
                    self._with_gaps.append(slice(len(values), len(columns) - 1))
                values += [1] * len(categories)
            else:
                columns += [column] * len(categories)
                values += map(float, categories if codes is None else codes[n])
            column = columns[-1] + 1
        super().__init__(source, (len(source), len(columns)), np.dtype(np.uint8))
        self._columns, self._values = np.array(columns), np.array(values, np.result_type(source.row_dtype, np.float32))
        self.metadata = replace(self.metadata, encoding=encoding, column_names=None, pixel_max=None)
        self.on_close, self.is_computed = source.on_close, True

    def read_into(self, out: np.ndarray, start: int) -> None:
        step = max(1, 2**20 // self.shape[1])
        for first in range(0, len(out), step):
            rows = self.source.read(start + first, start + min(first + step, len(out)))
            out[first : first + step] = rows.take(self._columns, axis=1) == self._values
        for others in self._with_gaps:
            out[:, others.stop] = ~out[:, others].any(1)


def as_categories(dataset: Dataset) -> Dataset:
    """Each whole number in a numeric column becomes a category, and so does a gap among declared categories.

    An array that is one-hot already stays as it is.
    """
    width = dataset.shape[1]
    encoding = dataset.encoding or TableEncoding(width, None, tuple(range(width)))
    with_gaps = _with_category_for_gaps(dataset, encoding)
    if (encoding.is_categorical and not with_gaps) or (not encoding.categories and _find_runs(dataset)):
        return dataset
    numeric = {p: group.start for p, group in encoding.feature_slices.items() if p not in encoding.categories}
    names = encoding.feature_names
    if encoding.filled:
        raise UsageError(
            f"Column {names[numeric[encoding.filled[0]]]!r} of {dataset.name} has missing numbers, but softmax units "
            "need a category in every row. Give the gaps a number of their own."
        )

    def distinct(start: int, rows: np.ndarray) -> list[np.ndarray]:
        require_finite(dataset, start, rows)
        return merged([rows[:, column] for column in numeric.values()], [rows[:0, 0]] * len(numeric))

    def merged(some: list[np.ndarray], others: list[np.ndarray]) -> list[np.ndarray]:
        found = list(map(np.union1d, some, others))
        for column, values in zip(numeric.values(), found, strict=True):
            if len(values) > MAX_CODES or (values % 1).any():
                raise UsageError(
                    f"Softmax units need categories, but column {names[column]!r} of {dataset.name} holds fractions or "
                    f"more than {MAX_CODES} different numbers. Bin it or leave it out, or use other visible units."
                )
        return found

    codes = scan(dataset, distinct, merged, 1, WHOLE) or []
    added = {p: tuple(str(int(code)) for code in each) for p, each in zip(numeric, codes, strict=True)}
    return OneHotDataset(dataset, replace(encoding, categories=encoding.categories | with_gaps | added, fills={}))


def _with_category_for_gaps(dataset: Dataset, encoding: TableEncoding) -> dict[int, tuple[str, ...]]:
    """The categories of each column in which some row has none, with the empty one added."""
    lacking = {position: own for position, own in encoding.categories.items() if "" not in own}
    if not lacking or isinstance(dataset, OneHotDataset):
        return {}
    counts, features = measure(dataset).mean * len(dataset), encoding.feature_slices
    return {p: (*own, "") for p, own in lacking.items() if counts[features[p]].sum() < len(dataset) - 0.5}


def with_trained_categories(dataset: Dataset, encoding: TableEncoding | None) -> Dataset:
    """An array with a column of codes for each column that training took for categories becomes their features."""
    if dataset.encoding or encoding is None or dataset.shape[1] != len(encoding.features):
        return dataset
    return OneHotDataset(dataset, encoding) if encoding.has_codes else dataset


def encoded_if_words(X: Any, encoding: TableEncoding | None) -> Any:
    """One-hot rows for the words that `TableEncoding.decode` gives. Else `X` itself."""
    if encoding is None or not encoding.is_categorical or not isinstance(X, list | tuple | np.ndarray) or not len(X):
        return X
    if np.shape(X[0]) != (len(encoding.features),) or not all(isinstance(value, str) for value in X[0]):
        return X
    columns = zip(np.array(X, str).T, encoding.features, strict=True)
    return np.hstack([column[:, None] == np.array(encoding.categories[position]) for column, position in columns])


def one_hot_sizes(dataset: Dataset, given: int | Sequence[int] | None) -> tuple[int, ...]:
    """How many features each categorical column has: as `given`, as a table's encoding says, or as the rows show."""
    if given is not None:
        sizes = spread_sizes(given, dataset.shape[1])
    elif dataset.encoding and dataset.encoding.is_categorical:
        sizes = tuple(group.stop - group.start for group in dataset.encoding.one_hot_groups)
    else:
        sizes = _find_runs(dataset)
    if not sizes or not is_one_hot(dataset, sizes):
        raise UsageError(
            f"The rows of {dataset.name} are not one-hot, with a single 1 for each softmax unit. "
            "Give a table of categories, or an array of their numbers, and leave out n_states."
        )
    return sizes


def spread_sizes(given: int | Sequence[int], width: int) -> tuple[int, ...]:
    """One size stands for all the units."""
    sizes = tuple(np.atleast_1d(given).tolist())
    sizes *= width // sizes[0] if np.ndim(given) == 0 else 1
    if sum(sizes) != width:
        raise UsageError(f"n_states={given} does not add up to the {width} one-hot features.")
    return sizes


def are_one_hot(rows: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Of each row."""
    sums = np.add.reduceat(rows, np.cumsum(sizes) - sizes, axis=1, dtype=np.float32)
    return np.asarray((sums == 1).all(1) & ((rows == 0) | (rows == 1)).all(1))


def is_one_hot(dataset: Dataset, sizes: Sequence[int]) -> bool:
    return bool(scan(dataset, lambda _, rows: bool(are_one_hot(rows, sizes).all()), operator.and_, 1, WHOLE))


def _find_runs(dataset: Dataset) -> tuple[int, ...]:
    """The sizes for which the rows are one-hot, if there are any. A run ends where the means add up to a whole."""
    if len(dataset.sample_shape) > 1:
        sizes = spread_sizes(dataset.sample_shape[-1], dataset.shape[1])
    else:
        totals = np.floor(measure(dataset).mean.cumsum() + 0.25 / len(dataset))
        ends = np.flatnonzero(np.diff(totals, prepend=0))[:-1] + 1
        sizes = tuple(np.diff(ends, prepend=0, append=dataset.shape[1]).tolist())
    return sizes if is_one_hot(dataset, sizes) else ()
