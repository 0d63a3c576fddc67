"""Whether a model's samples look like its data: their means, their covariances, and how near they lie to its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deeppre.data import Dataset
from deeppre.data.split import spread_sample
from deeppre.estimators.judging import Facts
from deeppre.inference.sampling import sample_rows
from deeppre.models.units import Categorical

N_SAMPLES, N_STEPS = 1000, 1000
MAX_ROWS, MAX_VALUES = 20_000, 2**25  # of the data, for its means and covariances
MAX_PAIRED = 2048  # features; of more, the covariances are those of the ones that vary most
SEARCHED_VALUES = 2**23  # at a time


@dataclass(frozen=True)
class SampleComparison:
    """All is measured after scaling. Each pair has the data's values, and then the samples'."""

    samples: np.ndarray  # on the user's scale
    means: tuple[np.ndarray, np.ndarray]
    covariances: tuple[np.ndarray, np.ndarray]  # of the pairs of features from different columns
    distances: tuple[np.ndarray, np.ndarray]  # squared, to the nearest training row; of discrete units, in columns
    ceiling: float  # the `covariance_correlation` of as many true rows, whose shortfall is all noise

    def facts(self) -> Facts:
        return {
            "sample_mean_correlation": _correlation(*self.means),
            "sample_covariance_correlation": _correlation(*self.covariances),
            "data_covariance_correlation": self.ceiling,
            "sample_nearest_distance": float(np.median(self.distances[1])),
            "data_nearest_distance": float(np.median(self.distances[0])),
            "samples_copied": float((self.distances[1] == 0).mean()),
        }


def can_sample(model: Any) -> bool:
    return hasattr(model, "sample") and not model._layers()[0].finetuned


def compare_samples(model: Any, dataset: Dataset, training: Dataset | None, seed: int) -> SampleComparison:
    """The datasets are in the form of the training data. Without `training`, `dataset` stands for it.

    Rows count in proportion to any weights.
    """
    layers = model._layers()
    bottom, units = layers[0], layers[0].model.visible_units
    dataset = bottom.binarized(dataset)
    samples = sample_rows(layers, model, N_SAMPLES, N_STEPS, 1, False, seed)
    rows, numbers = spread_sample(dataset, max(2, min(MAX_ROWS, MAX_VALUES // dataset.shape[1])), seed)
    weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[numbers]
    count = min(N_SAMPLES, len(rows) // 2) or 1  # so many of the data's own rows go through the same tests
    # An order in which heavier rows tend to come first. The first `count` thus stand for the weighted data.
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(rows)) / weights)
    data, drawn = (bottom.scaling.apply(each).astype(np.float32) for each in (rows[order], samples))
    weights = weights[order]

    features = np.argsort(-data.var(0), kind="stable")[:MAX_PAIRED]
    sizes = units.n_states if isinstance(units, Categorical) else [1] * data.shape[1]
    columns = np.arange(len(sizes)).repeat(sizes)[features]

    def covariances(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        matrix = np.cov(values[:, features].T, aweights=weights, ddof=0)
        return np.asarray(np.atleast_2d(matrix)[columns[:, None] < columns])

    own = numbers[order[:count]] if training is None else None
    searched = dataset if training is None else bottom.binarized(training)
    distances = _nearest(np.concatenate([data[:count], drawn]), searched, bottom.scaling, own)
    if isinstance(units, Categorical):  # two features differ for each column that does
        distances /= 2
    ceiling = (
        _correlation(covariances(data[count:], weights[count:]), covariances(data[:count])) if len(data) > 1 else 0
    )
    return SampleComparison(
        samples,
        (np.average(data, 0, weights), drawn.mean(0)),
        (covariances(data, weights), covariances(drawn)),
        (distances[:count], distances[count:]),
        ceiling,
    )


def _nearest(rows: np.ndarray, dataset: Dataset, scaling: Any, own: np.ndarray | None) -> np.ndarray:
    """Squared distances. The first rows are the dataset's rows `own`, and do not count as their own neighbours."""
    nearest, step = np.full(len(rows), np.inf), max(1, SEARCHED_VALUES // max(len(rows), rows.shape[1]))
    lengths = np.square(rows).sum(1)
    for start in range(0, len(dataset), step):
        block = scaling.apply(dataset.read(start, start + step)).astype(np.float32)
        squares = rows @ (-2 * block.T) + np.square(block).sum(1)
        if own is not None:
            here = np.flatnonzero((own >= start) & (own < start + step))
            squares[here, own[here] - start] = np.inf
        nearest = np.minimum(nearest, squares.min(1) + lengths)
    return np.nan_to_num(nearest.clip(0).round(3), posinf=0)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's. It is 0 if either does not vary."""
    return float(np.corrcoef(first, second)[0, 1]) if len(first) > 1 and first.std() and second.std() else 0.0
