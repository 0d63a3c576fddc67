"""Pictures that need only the model: its filters, its learning curves, and what it generates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from deeppre.errors import UsageError
from deeppre.estimators.summary import histories
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.unrolled import encoders
from deeppre.options import COUNT
from deeppre.visual.canvas import label, or_new, tidy
from deeppre.visual.mosaics import feature_names, is_image, plot_mosaic, shape_of

MAX_MARKED = 12  # a curve with no more records than this shows each as a dot


def layers_of(model: Any, top: int | None = None) -> tuple[TrainedLayer, ...]:
    """A fitted model's layers, up to number `top`, counted from 1."""
    if isinstance(model, type) or not hasattr(model, "_layers"):
        raise UsageError(f"Give a fitted deeppre model, as from `deeppre.load`, not a {type(model).__name__}.")
    shape_of(model)  # refuses a model that is not fitted
    if not (layers := model._layers()):
        raise UsageError(f"A {type(model).__name__} has no layers of weights to draw. `deeppre report` describes it.")
    if top is not None and not (COUNT.accepts(top) and top <= len(layers)):
        raise UsageError(f"This model has no layer {top!r}. Give a number from 1 to {len(layers)}.")
    return layers[:top]


def filters(model: Any, layer: int = 1, count: int | None = None) -> np.ndarray:
    """What a layer's first `count` units respond to in the scaled input: (units, features).

    Above the first layer that is the product of the weights on the way down, as if the units between were linear.
    """
    *below, top = encoders(layers_of(model, layer))
    if count is not None:
        COUNT.require(count, "count")
    rows = top.weights[:, :count].T.astype(float)
    for dense in reversed(below):
        rows = rows @ dense.weights.T
    return rows


def plot_filters(
    model: Any,
    ax: Axes | None = None,
    *,
    layer: int = 1,
    count: int = 100,
    columns: int | None = None,
    shape: Sequence[int] | None = None,
) -> Axes:
    """A mosaic of `filters`, or for a table a heat map. `shape` is a sample's, if the data was stored flat."""
    rows, layers, shape = filters(model, layer, count), model._layers(), shape_of(model, shape)
    ax = plot_mosaic(rows, shape, ax, columns=columns, signed=True, names=feature_names(model))
    units = layers[layer - 1].weights.shape[1]
    shown = f"{len(rows)} of {units}" if len(rows) < units else units
    remark = ", projected down" if layer > 1 else ""
    ax.set_title(f"Layer {layer}: {shown} units{remark}", fontsize="medium")
    if hasattr(model, "classes_") and layer == len(layers) and not is_image(shape) and len(rows) <= MAX_MARKED:
        ax.set_xticks(range(len(rows)), [label(name) for name in model.classes_[: len(rows)]], rotation=30, ha="right")
        ax.set_xlabel("class")
    return ax


def plot_learning_curves(model: Any, ax: Axes | None = None) -> Axes:
    """The error of each layer and of any fine-tuning. Validation is dashed; a cross is a change of precision."""
    layers_of(model)
    stages, ax = histories(model), or_new(ax)
    for name, history in stages.items():
        style: dict[str, Any] = {"marker": "o" if len(history) <= MAX_MARKED else None, "markersize": 3}
        (line,) = ax.plot(*_points(history, "error"), label=name, **style)
        if (validation := _points(history, "validation_error")).size:
            ax.plot(*validation, "--", color=line.get_color(), label=f"{name}, validation", **style)
        if moves := [record for record in history if record["note"]]:
            ax.plot(*_points(moves, "error"), "x", color=line.get_color(), label=f"{name}, precision changed")
    errors = [record["error"] for history in stages.values() for record in history]
    if errors:
        ax.legend(frameon=False, fontsize="small")
    if errors and 0 < 10 * min(errors) < max(errors):
        ax.set_yscale("log")
        ax.locator_params("y", subs=(1, 2, 5) if max(errors) < 1000 * min(errors) else (1,))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params("y", which="minor", labelleft=False)
    ax.set_title("Learning curves", fontsize="medium")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    return tidy(ax, xlabel="step", ylabel="half the squared error per row")


def plot_samples(
    model: Any, ax: Axes | None = None, *, count: int = 64, shape: Sequence[int] | None = None, **options: Any
) -> Axes:
    """What an RBM or a stack of them generates. `options` are those of its `sample`."""
    layers_of(model)
    COUNT.require(count, "count")
    if not hasattr(model, "sample"):
        raise UsageError(f"A {type(model).__name__} generates no samples. Give an RBM or a stack of them.")
    ax = plot_mosaic(model.sample(count, **options), shape_of(model, shape), ax, names=feature_names(model))
    ax.set_title("Samples", fontsize="medium")
    return ax


def _points(history: Sequence[Any], name: str) -> np.ndarray:
    return np.array([(record["step"], record[name]) for record in history if name in record]).reshape(-1, 2).T
