"""Layers that no pretraining made: those of another tool's arrays, and the random ones of a control."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from deeppre.data import Scaling, Statistics
from deeppre.errors import UsageError
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.numeric import on_arrays
from deeppre.models import kind_of
from deeppre.models.dense import Dense
from deeppre.models.initialization import glorot_limit, uniform_weights
from deeppre.models.layer import LayerContext, LayerModel
from deeppre.models.plain import PlainLayer
from deeppre.models.units import SIGMOID
from deeppre.options import TrainingOptions
from deeppre.seeds import choose_seed

ASSUMED_REACH = 4  # how far unbounded data is taken to lie from the visible biases
SIGMOID_GAIN = 4  # over Glorot's range for tanh units, whose slope is four times as steep
ARGUMENTS = {
    "weights": "components",
    "decoder": "decoder_weights",
    "hidden_bias": "intercept_hidden",
    "visible_bias": "intercept_visible",
}


def given_layer(model: LayerModel, options: TrainingOptions, arrays: Mapping[str, Any]) -> TrainedLayer:
    """`arrays` are by the names of the parameters, with matrices as (hidden, visible)."""
    model.require_trainable(options)
    dtype = np.float64 if options.precision == "float64" else np.float32
    variables = _checked(model, {name: np.array(values, dtype) for name, values in arrays.items()})
    bias, units = variables["visible_bias"].astype(float), model.visible_units

    # No data has been seen, so these stand in for its statistics.
    mean = on_arrays(units.activation, bias)
    if units.bounds:
        statistics = Statistics(0, np.zeros_like(bias), np.ones_like(bias), mean, mean * (1 - mean))
    else:
        statistics = Statistics(0, mean - ASSUMED_REACH, mean + ASSUMED_REACH, mean, np.ones_like(bias))
    return TrainedLayer(
        kind=kind_of(model),
        model=model.with_defaults(LayerContext(options, statistics, depth=0, whitened=False)),
        variables=variables,
        scaling=Scaling.identity(len(bias)),
        statistics=statistics,
        centre=np.zeros(len(bias), dtype),
        threshold=model.binarize,
        seed=choose_seed(options.random_state or 0),
    )


def _checked(model: LayerModel, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In the model's own shapes. MATLAB's vectors have two dimensions."""
    arrays = {name: each.ravel() if name.endswith("bias") else each for name, each in arrays.items()}
    if arrays.keys() != model.parameters.keys():
        raise UsageError("Give decoder_weights, or tie the weights, but not both.")
    n_hidden, n_visible = len(arrays["hidden_bias"]), len(arrays["visible_bias"])
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise UsageError(f"{ARGUMENTS[name]} has values that are not finite.")
        if not name.endswith("bias") and values.shape != (n_hidden, n_visible):
            hint = " Give its transpose." if values.shape == (n_visible, n_hidden) else ""
            raise UsageError(
                f"{ARGUMENTS[name]} has shape {values.shape}, but the intercepts are those of {n_hidden} hidden and "
                f"{n_visible} visible units, so it must have ({n_hidden}, {n_visible}).{hint}"
            )
    if model.n_components != n_hidden:
        raise UsageError(f"n_components is {model.n_components}, but these arrays have {n_hidden} units. Leave it out.")
    return arrays | {"weights": np.ascontiguousarray(arrays["weights"].T)}


def blank_encoder(model: LayerModel) -> Dense:
    """With the model's units and width, and no weights."""
    return Dense(None, np.zeros(model.n_components), model.hidden_units, top_k=int(model.settings.get("top_k", 0)))


def random_layers(bottom: TrainedLayer, like: Sequence[Dense], seed: int) -> tuple[TrainedLayer, ...]:
    """Layers with the units and widths of `like`, for the data of `bottom`, as a network from scratch would start."""
    layers, centre = [], bottom.statistics.mean
    seeds = np.random.default_rng(seed).integers(2**32, size=len(like)).tolist()  # apart from pretraining's
    for depth, dense in enumerate(like):
        shape, zeros = (len(centre), len(dense.bias)), np.zeros(len(centre))
        limit = glorot_limit(shape) * (SIGMOID_GAIN if dense.units == SIGMOID else math.sqrt(2))
        weights = uniform_weights(shape, limit, seeds[depth], threads=1).astype(bottom.weights.dtype)
        layer = TrainedLayer(
            kind="dense",
            model=PlainLayer(dense.units, SIGMOID, dense.top_k),
            variables={"weights": weights, "hidden_bias": np.zeros(shape[1], weights.dtype)},
            scaling=Scaling.identity(shape[0]),
            statistics=Statistics(0, zeros, zeros, zeros, zeros),
            centre=centre.astype(weights.dtype),
            depth=depth,
            seed=seed,
        )
        if not depth:
            layer = replace(layer, scaling=bottom.scaling, statistics=bottom.statistics, threshold=bottom.threshold)
        layers.append(layer)
        centre = on_arrays(dense.units.activation, np.zeros(shape[1]))
    return tuple(layers)
