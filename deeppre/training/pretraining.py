"""One layer, an autoencoder or an RBM, as a task."""

import logging
from dataclasses import replace

from deeppre.data import Dataset, Intake, Statistics, choose_scaling, measure
from deeppre.errors import UsageError
from deeppre.models.recipe import Recipe
from deeppre.options import FULL_BATCH, LayerOptions
from deeppre.training import defaults
from deeppre.training.initial import first_layer
from deeppre.training.layer import Layer
from deeppre.training.task import Task
from deeppre.training.threads import thread_count

logger = logging.getLogger("deeppre")


def layer_task(options: LayerOptions, dataset: Dataset, layer: Layer | None, depth: int, seed: int) -> Task:
    """Train a new layer, or go on from `layer`, which stays as it is. The task's `start` is a `Layer`."""
    optimizer = defaults.optimizer(options)
    if optimizer in FULL_BATCH and options.model == "rbm":
        raise UsageError(f"{optimizer} needs a cost, and an RBM has none that can be computed. Use adam or sgd.")
    start = _starting_point(options, dataset, layer, depth, seed)
    settings = defaults.tune(options, start.statistics, depth, start.whitened)
    variant = (("whole", True),) if optimizer in FULL_BATCH else ()
    batch_size = defaults.batch_size(options, len(dataset))
    return Task(
        title=f"Layer {depth + 1}",
        recipe=Recipe(start.model, optimizer, defaults.preconditions(options), variant),
        sizes=dict(zip(("visible", "hidden"), start.weights.shape, strict=True)),
        start=start,
        owns_start=layer is None,
        scaling=start.scaling,
        constants={"centre": start.centre, "mean_activation": settings.get("sparsity_target", 0)},
        low=start.statistics.low,
        high=start.statistics.high,
        settings=settings,
        default_schedule="inverse" if optimizer == "adam" and options.learning_rate is None else "constant",
        batch_size=batch_size,
        n_steps=defaults.total_steps(options, -(-len(dataset) // batch_size)),
    )


def _far_out_of_range(scaled: Statistics) -> bool:
    return bool(scaled.low.min() < -1 or scaled.high.max() > 2)


def _starting_point(options: LayerOptions, dataset: Dataset, layer: Layer | None, depth: int, seed: int) -> Layer:
    """The layer, made or made ready for this data and this optimizer."""
    statistics, optimizer = measure(dataset, thread_count(options.n_jobs), estimate=True), defaults.optimizer(options)
    scaling = choose_scaling(dataset, statistics, options.scaling)
    if layer is None:
        layer = first_layer(options, scaling, statistics.scaled(scaling), depth, seed)
        return replace(layer, optimizer=optimizer, whitened=dataset.codes_of_whitened or Intake.of(dataset).is_whitened)
    if layer.finetuned:
        raise UsageError(
            "These layers have been fine-tuned together, and training them one by one would undo that. "
            "Call finetune to go on, or fit to start again."
        )
    seen = layer.statistics.merge(statistics.scaled(layer.scaling))
    if _far_out_of_range(seen) and not _far_out_of_range(layer.statistics):
        logger.warning(
            "These rows scale to between %.3g and %.3g, but the units can only learn 0 to 1. The first call fixed the "
            "scaling: give that call rows that span the data's range, or scale the data yourself.",
            *(seen.low.min(), seen.high.max()),
        )
    layer = replace(layer, statistics=seen)
    if layer.optimizer == optimizer:
        return layer
    layer = replace(layer, variables=layer.parameters, optimizer=optimizer, optimizer_start=layer.steps)
    return layer.centred_on(layer.statistics.mean if defaults.preconditions(options) else 0)
