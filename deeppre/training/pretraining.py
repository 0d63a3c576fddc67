"""A model of one layer, as a task."""

import logging
from dataclasses import replace

import numpy as np

from deeppre.data import Scaling, Statistics
from deeppre.data.categories import is_one_hot
from deeppre.errors import UsageError
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.numeric import on_arrays
from deeppre.models import kind_of
from deeppre.models.constraints import Constraint
from deeppre.models.defaults import total_steps
from deeppre.models.graph import LABEL
from deeppre.models.layer import HIDDEN, VISIBLE, LayerContext, LayerModel
from deeppre.models.optimizers import optimizer_of, uses_adam
from deeppre.models.raw_input import RawInput
from deeppre.models.steps import TrainingStep
from deeppre.models.units import Categorical
from deeppre.options import TrainingOptions, given_options, values_of
from deeppre.threads import map_blocks
from deeppre.training.task import Task, TrainingSet

logger = logging.getLogger("deeppre")


def new_layer(
    model: LayerModel,
    options: TrainingOptions,
    data: RawInput,
    scaling: Scaling | None,
    whitened: bool,
    seed: int,
) -> TrainedLayer:
    """Before its first step. Without a `scaling` it chooses one. `whitened` is whether a layer below has such input."""
    kind = kind_of(model)
    model = model.with_visible_units(data, options)
    scaling = scaling or model.choose_scaling(data)
    context = LayerContext(
        options, data.statistics.scaled(scaling), data.depth, whitened or data.is_whitened, data.is_patches
    )
    model = model.with_defaults(context)

    parameters = model.initial_parameters(context, seed)
    for name, constraint in model.constraints.items():
        parameters[name] = _projected(parameters[name], constraint, context.threads)
    dtype = np.float64 if options.precision == "float64" else np.float32
    centre = context.statistics.mean if model.centres_input(context.optimizer) else np.zeros(context.n_features)
    return TrainedLayer(
        kind=kind,
        model=model,
        variables={name: values.astype(dtype, copy=False) for name, values in parameters.items()},
        scaling=scaling,
        statistics=context.statistics,
        centre=centre.astype(dtype),
        depth=data.depth,
        whitened=context.whitened,
        on_patches=context.on_patches,
        threshold=model.binarize,
        seed=seed,
        optimizer=context.optimizer.name,
    )


def _projected(values: np.ndarray, constraint: Constraint, threads: int) -> np.ndarray:
    """By blocks where that is possible, since float64 copies of a wide matrix would set the peak of memory."""
    if not constraint.is_by_rows:
        return on_arrays(constraint.project, values)
    result = np.empty_like(values)
    map_blocks(lambda rows: np.copyto(result[rows], on_arrays(constraint.project, values[rows])), values.shape, threads)
    return result


def context_of(layer: TrainedLayer, options: TrainingOptions) -> LayerContext:
    return LayerContext(options, layer.statistics, layer.depth, layer.whitened, layer.on_patches)


def with_fit_defaults(layer: TrainedLayer, options: TrainingOptions) -> tuple[TrainedLayer, TrainingOptions]:
    """A new layer and its options, with those defaults of its model that `partial_fit` cannot have."""
    assert isinstance(layer.model, LayerModel)
    model, defaults = layer.model.with_fit_defaults(context_of(layer, options))
    given = given_options(options)
    options = options._changed(**{name: value for name, value in defaults.items() if name not in given})
    return replace(layer, model=model, optimizer=optimizer_of(options).name), options


def continued_layer(model: LayerModel, options: TrainingOptions, data: RawInput, layer: TrainedLayer) -> TrainedLayer:
    """`layer`, made ready to train further on this data, with these options."""
    if not isinstance(layer.model, LayerModel):
        raise UsageError(
            "These layers have been fine-tuned together, and training them one by one would undo that. "
            "Call finetune to go on, or fit to start again."
        )
    model = model.with_visible_units_of(layer.model)
    _require_same_architecture(model, layer)
    if isinstance(model.visible_units, Categorical) and not is_one_hot(data.dataset, model.visible_units.n_states):
        raise UsageError(
            f"{data.dataset.name} has a category that this model's softmax units lack, or is not one-hot. "
            "Fit a new model on rows that hold every category."
        )

    seen = layer.statistics.merge(data.statistics.scaled(layer.scaling))
    if model.visible_units.bounds:
        data.unit_interval()  # under scaling="none" it refuses rows out of range
        if _far_out_of_range(seen) and not _far_out_of_range(layer.statistics):
            logger.warning(
                "These rows scale to between %.3g and %.3g, but the units can only learn 0 to 1. The first call fixed "
                "the scaling: give that call rows that span the data's range, or scale the data yourself.",
                seen.low.min(),
                seen.high.max(),
            )
    context = LayerContext(options, seen, layer.depth, layer.whitened, data.is_patches)
    layer = replace(layer, model=model.with_defaults(context), statistics=seen, on_patches=context.on_patches)

    centres = model.centres_input(context.optimizer)
    if layer.optimizer == context.optimizer.name and (centres or not layer.centre.any()):
        return layer
    layer = replace(layer, variables=layer.parameters, optimizer=context.optimizer.name, optimizer_start=layer.steps)
    return layer.recentred(seen.mean if centres else 0)


def with_row_weights(layer: TrainedLayer, data: TrainingSet, is_partial: bool) -> tuple[TrainedLayer, TrainingSet]:
    """Steps take each weight over the mean of all, which under `partial_fit` includes those of the earlier calls."""
    if (weights := data.dataset.weights) is None:
        return layer, data
    mean = float(weights.mean())
    if is_partial and layer.mean_weight is not None:
        mean = layer.mean_weight + (mean - layer.mean_weight) * len(weights) / layer.statistics.count
    return replace(layer, mean_weight=mean), replace(data, labels=(weights / mean).astype(np.float32)[:, None])


def layer_task(
    layer: TrainedLayer,
    options: TrainingOptions,
    n_rows: int,
    is_new: bool,
    is_partial: bool = False,
    weighted: bool = False,
) -> Task:
    """`layer` is from one of the two functions above."""
    model, optimizer = layer.model, optimizer_of(options)
    assert isinstance(model, LayerModel)
    graph = model.step_graph(model.centres_input(optimizer), optimizer.is_full_batch, weighted)
    step = TrainingStep.of(graph, model.adjusted(optimizer))
    if resized := model.resized_state(layer.variables, options, n_rows):
        layer = replace(layer, variables={**layer.variables, **resized})

    sizes = dict(zip((VISIBLE, HIDDEN), layer.weights.shape, strict=True))
    for state in step.carried_variables:
        if state.is_matrix and state.attr in layer.variables:  # it may have an axis of its own
            sizes |= dict(zip(map(str, state.axes), layer.variables[state.attr].shape, strict=True))
    batch_size = model.batch_size(options, n_rows)
    n_steps = total_steps(options, -(-n_rows // batch_size), model.min_steps(optimizer, batch_size))
    context = replace(context_of(layer, options), batch_size=batch_size)
    if not is_partial:
        context = replace(context, n_steps=n_steps)
    return Task(
        title=f"Layer {layer.depth + 1}",
        step=step,
        sizes=sizes | {LABEL: 1} if weighted else sizes,
        start=layer,
        is_new=is_new,
        scaling=layer.scaling,
        statistics=layer.statistics,
        constants={"centre": layer.centre, **model.initial_state(context)},
        settings=sizes | layer_settings(model, context),
        model_options=values_of(model),
        default_schedule="inverse" if uses_adam(options) else "constant",
        batch_size=batch_size,
        n_steps=n_steps,
        sweeps=getattr(model, "sweeps", None),
    )


def layer_settings(model: LayerModel, context: LayerContext) -> dict[str, float]:
    """The numbers that a layer's steps take."""
    options, scales = context.options, model.learning_rate_scales(context)
    rate, decay = options.learning_rate, options.weight_decay
    return {
        **model.settings,
        "learning_rate": model.default_learning_rate(context) if rate is None else float(rate),
        "weight_decay": model.default_weight_decay(context) if decay is None else float(decay),
        "momentum": options.momentum,
        **{f"lr_scale.{name}": scales.get(name, 1.0) for name in model.parameters},
    }


def _require_same_architecture(model: LayerModel, layer: TrainedLayer) -> None:
    if model.n_components != layer.weights.shape[1]:
        raise UsageError(
            f"n_components is {model.n_components}, but the model has {layer.weights.shape[1]} hidden units. "
            "Set it back, or call fit to start again."
        )
    is_same = {
        "visible units": model.visible_units == layer.model.visible_units,
        "hidden units": model.hidden_units == layer.model.hidden_units,
        "binarize": model.binarize == layer.threshold,
        "tying of weights": model.parameters.keys() == layer.parameters.keys(),
    }
    for part, same in is_same.items():
        if not same:
            raise UsageError(
                f"The options change the trained model's {part}. Set them back, or call fit to start again."
            )


def _far_out_of_range(scaled: Statistics) -> bool:
    return bool(scaled.low.min() < -1 or scaled.high.max() > 2)
