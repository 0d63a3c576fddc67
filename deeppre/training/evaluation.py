"""How good trained layers are, on rows of the caller's choice."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from deeppre.data import Dataset, Statistics, as_dataset, measure
from deeppre.models.autoencoder import MEAN_MARGIN
from deeppre.options import LayerOptions
from deeppre.training import defaults
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer

DEAD_RANGE = 1e-3  # a unit is dead if its activation varies by less than this share of the liveliest unit's range


@dataclass(frozen=True)
class Quality:
    cost: float
    variance_kept: float  # of the stack's input, rebuilt from this layer's codes
    mean_activation: float
    dead_units: int


def variance_kept(up: Chain, down: Chain, dataset: Dataset) -> float:
    """1 - squared error / variance, of the scaled rows. Rows that do not vary have nothing to keep, and give 0."""
    error, statistics = _squared_error(up, down, dataset)
    variance = float(statistics.scaled(up.scaling).variance.sum())
    return 1 - error / variance if variance else 0.0


def dead_units(codes: Statistics) -> int:
    ranges = codes.high - codes.low
    return int((ranges <= DEAD_RANGE * ranges.max()).sum())


def assess(layers: Sequence[Layer], options: Sequence[LayerOptions], rows: np.ndarray) -> Iterator[Quality]:
    """The quality of each layer of a stack, on rows that fit in memory."""
    inputs = data = as_dataset(rows)
    for top, (layer, chosen) in enumerate(zip(layers, options, strict=True), 1):
        up, down, stack_up, stack_down = (
            Chain.of(part, downwards, chosen) for part in ([layer], layers[:top]) for downwards in (False, True)
        )
        cost = _squared_error(up, down, inputs)[0] / 2
        inputs = as_dataset(up(inputs))
        codes = measure(inputs)
        if layer.model == "autoencoder":
            settings = defaults.tune(chosen, layer.statistics, layer.depth, layer.whitened)
            cost += _penalties(layer, settings, codes.mean)
        yield Quality(cost, variance_kept(stack_up, stack_down, data), float(codes.mean.mean()), dead_units(codes))


def _squared_error(up: Chain, down: Chain, dataset: Dataset) -> tuple[float, Statistics]:
    """The mean over the rows, in the units' range, and the rows' own statistics from the same pass."""
    total, parts = 0.0, []
    with closing(up.stream(dataset)) as pieces:
        for _, rows, codes in pieces:
            residual = down.fill(np.empty(rows.shape, down.dtype), codes) - rows
            total += (np.einsum("ij,ij->j", residual, residual, dtype=float) * up.scaling.factor**2).sum()
            parts.append(measure(as_dataset(rows), up.threads))
    return float(total) / len(dataset), functools.reduce(Statistics.merge, parts)


def _penalties(layer: Layer, settings: dict[str, float], mean: np.ndarray) -> float:
    rho, mean = settings.get("sparsity_target", 0.5), mean.clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    divergence = rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean))
    squares = sum(np.einsum("ij,ij->", weights, weights, dtype=float) for weights in (layer.weights, layer.decoder))
    return float(settings.get("sparsity_weight", 0) * divergence.sum() + settings["weight_decay"] / 2 * squares)
