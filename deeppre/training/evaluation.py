"""How good trained layers are, on rows of the caller's choice."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from deeppre.data import Dataset, Statistics, as_dataset, measure
from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.models.layer import HIDDEN, VISIBLE
from deeppre.models.recipe import Recipe
from deeppre.options import LayerOptions
from deeppre.plan.graph import variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import cut
from deeppre.plan.sums import in_passes
from deeppre.training import defaults
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.scoring import RowScores
from deeppre.training.trainer import write_known
from deeppre.training.variants import lesson_keywords

COST_ROWS = 1024  # at a time
DEAD_RANGE = 1e-3  # a unit is dead if its activation varies by less than this share of the liveliest unit's range


@dataclass(frozen=True)
class Quality:
    cost: float
    variance_kept: float  # of the stack's input, rebuilt from this layer's codes
    mean_activation: float
    dead_units: int


def variance_kept(errors: Chain, dataset: Dataset) -> float:
    """Of the scaled rows. `errors` gives each row's squared error."""
    error, statistics = _squared_error(errors, dataset)
    return share_kept(error, (statistics.variance * errors.scaling.factor**2).sum())


def share_kept(squared_error: float, variance: float) -> float:
    """Rows that do not vary have nothing to keep, and give 0."""
    return float(1 - squared_error / variance) if variance else 0.0


def dead_units(codes: Statistics) -> int:
    ranges = codes.high - codes.low
    return int((ranges <= DEAD_RANGE * ranges.max()).sum())


def assess(layers: Sequence[Layer], options: Sequence[LayerOptions], rows: np.ndarray) -> Iterator[Quality]:
    """The quality of each layer of a stack, on rows that fit in memory."""
    inputs = data = layers[0].cut(as_dataset(rows))
    for top, (layer, chosen) in enumerate(zip(layers, options, strict=True), 1):
        errors, stack_errors = (RowScores("error", part, chosen) for part in ([layer], layers[:top]))
        minimises = layer.model == "autoencoder"
        cost = _cost(layer, chosen, inputs) if minimises else _squared_error(errors, inputs)[0] / 2
        inputs = as_dataset(Chain.of([layer], False, chosen)(inputs))
        codes = measure(inputs)
        yield Quality(cost, variance_kept(stack_errors, data), float(codes.mean.mean()), dead_units(codes))


def _squared_error(errors: Chain, dataset: Dataset) -> tuple[float, Statistics]:
    """The mean over the rows, in the units' range, and the rows' own statistics from the same pass."""
    total, parts = 0.0, []
    with closing(errors.stream(dataset)) as pieces:
        for _, rows, of_rows in pieces:
            total += of_rows.sum(dtype=float)
            parts.append(measure(as_dataset(rows), errors.threads))
    return float(total) / len(dataset), functools.reduce(Statistics.merge, parts)


def _cost(layer: Layer, options: LayerOptions, dataset: Dataset) -> float:
    """What an autoencoder minimises, without its noise."""
    settings = defaults.tune(options, layer.statistics, layer.depth, layer.whitened, layer.visible_units)
    keywords = dict(
        lesson_keywords(options, layer, settings), whole=True, corrupts=False, tied="decoder" not in layer.variables
    )
    costs = Recipe(layer.model, "sgd", True, tuple(keywords.items())).lesson.costs
    passes = in_passes(
        with_precision({variable(f"cost{n}", part.axes): part for n, part in enumerate(costs)}, "float32")
    )
    plans = {str(n): cut(program) for n, program in enumerate((*passes.adding, passes.closing))}
    sizes = dict(zip((VISIBLE, HIDDEN), layer.weights.shape, strict=True))
    session = ReferenceSession(Job(plans, dict.fromkeys(plans, COST_ROWS), sizes, "float32", 1))
    write_known(session, {"factor": 1.0, "centre": layer.centre, **layer.parameters})
    *adding, closing_plan = plans
    steps = Steps(settings={**settings, "all_rows": len(dataset)})
    for plan in adding:
        for first in range(0, len(dataset), COST_ROWS):
            session.run(plan, {"data": layer.scaling.apply(dataset.read(first, first + COST_ROWS))}, None, steps)
    session.run(closing_plan, {}, np.zeros(1, np.int64), steps)
    return sum(float(session.read(f"cost{n}").sum(dtype=float)) for n in range(len(costs)))
