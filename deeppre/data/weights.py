"""The weights of rows: the user's own, or those that make up for near copies in an alignment."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from deeppre.data.alignments import aligned_if_sequences
from deeppre.data.categories import as_categories
from deeppre.data.dataset import Dataset
from deeppre.data.readers import as_dataset
from deeppre.data.scan import scan
from deeppre.data.split import ChosenRows
from deeppre.data.statistics import Statistics
from deeppre.errors import UsageError
from deeppre.options.rules import number
from deeppre.parts import WHOLE

MAX_COMPARED_ROWS = 2_000_000
COMPARED_AT_ONCE = 2048


def with_weights(dataset: Dataset, weights: Any) -> Dataset:
    """The rows whose weight is above 0, with their `weights`. The result needs no closing."""
    if weights is None:
        return dataset
    try:
        weights = np.asarray(weights, float)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The weights of the rows must be numbers ({error}).") from error
    if weights.shape != (len(dataset),):
        raise UsageError(f"{dataset.name} has {len(dataset)} rows, but the weights have shape {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise UsageError("The weights of the rows must be finite and not negative, and not all zero.")
    weighted = dataset.borrowed()
    weighted.weights = weights
    return weighted if weights.all() else ChosenRows(weighted, np.flatnonzero(weights))


def weighted_statistics(dataset: Dataset, plain: Statistics, threads: int) -> Statistics:
    """With the means and variances that the dataset's weights give."""
    assert dataset.weights is not None
    shares = dataset.weights / dataset.weights.sum()

    def sums(start: int, rows: np.ndarray) -> np.ndarray:
        distances, own = rows - plain.mean, shares[start : start + len(rows)]
        return np.array([np.einsum("r,rc->c", own, each) for each in (distances, distances**2)])

    shift, squares = np.asarray(scan(dataset, sums, operator.add, threads, WHOLE))
    return replace(plain, mean=plain.mean + shift, variance=np.maximum(squares - shift**2, 0))


def sequence_weights(X: Any, identity: float = 0.8) -> np.ndarray:
    """For each row, one over the number of rows that agree with it in at least the share `identity` of the columns.

    `X` is an alignment or another table of categories. The result is for the `sample_weight` of `RBM.fit`.
    Every pair of rows is compared, so the time grows with the square of their number.
    """
    number("from 0 to 1", lambda value: 0 <= value <= 1).require(identity, "identity")
    with as_dataset(aligned_if_sequences(X)) as given:
        dataset = as_categories(given)
        if len(dataset) > MAX_COMPARED_ROWS:
            raise UsageError(f"{dataset.name} has over {MAX_COMPARED_ROWS:,} rows, too many to compare. Cluster them.")
        encoding, neighbours = dataset.encoding, np.zeros(len(dataset))
        n_columns = len(encoding.features) if encoding and encoding.is_categorical else dataset.read(0, 1).sum()
        least = np.ceil(identity * float(n_columns) - 1e-9)
        for top in range(0, len(dataset), COMPARED_AT_ONCE):
            rows = dataset.read_as(np.float32, top, top + COMPARED_AT_ONCE)
            for left in range(top, len(dataset), COMPARED_AT_ONCE):
                are_near = rows @ dataset.read_as(np.float32, left, left + COMPARED_AT_ONCE).T >= least
                neighbours[top : top + COMPARED_AT_ONCE] += are_near.sum(1)
                if left > top:
                    neighbours[left : left + COMPARED_AT_ONCE] += are_near.sum(0)
    return 1 / neighbours.clip(1)
