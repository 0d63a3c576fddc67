"""One layer, an autoencoder or an RBM, as a task."""

import logging
from dataclasses import replace

import numpy as np

from deeppre.data import Dataset, InputSchema, Statistics, choose_scaling
from deeppre.errors import UsageError
from deeppre.models.rbm import CHAINS
from deeppre.models.recipe import Recipe
from deeppre.options import LayerOptions
from deeppre.training import defaults
from deeppre.training.initial import RBM_ACTIVATION, first_layer
from deeppre.training.layer import Layer
from deeppre.training.shared_data import statistics_of
from deeppre.training.task import Task
from deeppre.training.variants import check_same_kind, check_variant, choose_visible, lesson_keywords

logger = logging.getLogger("deeppre")
USUAL_DEVIATIONS = 1.5


def layer_task(options: LayerOptions, dataset: Dataset, layer: Layer | None, depth: int, seed: int) -> Task:
    """Train a new layer, or go on from `layer`, which stays as it is. The task's `start` is a `Layer`."""
    check_variant(options)
    start, optimizer = _starting_point(options, dataset, layer, depth, seed), defaults.optimizer(options)
    statistics = start.statistics
    settings = defaults.tune(options, statistics, depth, start.whitened, start.visible_units)
    sizes = dict(zip(("visible", "hidden"), start.weights.shape, strict=True))
    if getattr(options, "persistent", False):
        start = _with_chains(start, defaults.chains(options, len(dataset)))
        sizes[CHAINS] = settings[CHAINS] = len(start.variables["chains"])
    batch_size, activation = defaults.batch_size(options, len(dataset)), settings.get("sparsity_target", 0)
    return Task(
        title=f"Layer {depth + 1}",
        recipe=Recipe(start.model, optimizer, defaults.centres(options), lesson_keywords(options, start, settings)),
        sizes=sizes,
        start=start,
        owns_start=layer is None,
        scaling=start.scaling,
        constants={
            "centre": start.centre,
            "mean_activation": activation,
            "hidden_offset": (activation or RBM_ACTIVATION) * (start.hidden_units == "sigmoid"),
            "blank": _blank(statistics),
        },
        low=statistics.low,
        high=statistics.high,
        settings=settings,
        default_schedule="inverse" if optimizer == "adam" and options.learning_rate is None else "constant",
        batch_size=batch_size,
        n_steps=defaults.total_steps(options, -(-len(dataset) // batch_size)),
    )


def _blank(statistics: Statistics) -> np.ndarray:
    """What a corrupted value becomes: 0, or in a column where that would be an outlier, the mean."""
    usual = statistics.mean**2 <= USUAL_DEVIATIONS**2 * statistics.variance
    return np.where(usual, np.clip(0, statistics.low, statistics.high), statistics.mean)


def _with_chains(layer: Layer, count: int) -> Layer:
    """With at least this many. They start with all units off; more begin as copies, and none is ever dropped."""
    chains = layer.variables.get("chains", np.zeros((0, layer.weights.shape[1]), layer.weights.dtype))
    if len(chains) >= count:
        return layer
    return replace(layer, variables={**layer.variables, "chains": np.resize(chains, (count, chains.shape[1]))})


def _far_out_of_range(scaled: Statistics) -> bool:
    return bool(scaled.low.min() < -1 or scaled.high.max() > 2)


def _starting_point(options: LayerOptions, dataset: Dataset, layer: Layer | None, depth: int, seed: int) -> Layer:
    """The layer, made or made ready for this data and this optimizer."""
    statistics, optimizer = statistics_of(dataset, options), defaults.optimizer(options)
    if layer is None:
        units, scaling = choose_visible(options, dataset, statistics, depth)
        layer = first_layer(options, units, scaling, statistics.scaled(scaling), depth, seed)
        whitened = dataset.codes_of_whitened or InputSchema.of(dataset).is_whitened
        return replace(layer, optimizer=optimizer, whitened=whitened, threshold=options.binarize)
    if layer.finetuned:
        raise UsageError(
            "These layers have been fine-tuned together, and training them one by one would undo that. "
            "Call finetune to go on, or fit to start again."
        )
    check_same_kind(options, layer)
    bounded = layer.visible_units == "sigmoid"
    if bounded:
        choose_scaling(dataset, statistics, options.scaling)  # "none" refuses rows out of range
    seen = layer.statistics.merge(statistics.scaled(layer.scaling))
    if bounded and _far_out_of_range(seen) and not _far_out_of_range(layer.statistics):
        logger.warning(
            "These rows scale to between %.3g and %.3g, but the units can only learn 0 to 1. The first call fixed the "
            "scaling: give that call rows that span the data's range, or scale the data yourself.",
            *(seen.low.min(), seen.high.max()),
        )
    layer = replace(layer, statistics=seen, top_k=int(getattr(options, "top_k", 0) or 0))
    if layer.optimizer == optimizer and (defaults.centres(options) or not layer.centre.any()):
        return layer
    layer = replace(layer, variables=layer.parameters, optimizer=optimizer, optimizer_start=layer.steps)
    return layer.centred_on(layer.statistics.mean if defaults.centres(options) else 0)
