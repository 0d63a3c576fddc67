"""Pictures of what a model makes of data. `X` is as for `transform`; only some rows, spread through it, are read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from scipy.sparse import issparse
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from deeppre.data import Dataset, as_dataset
from deeppre.data.checks import is_finite, not_finite_error
from deeppre.data.split import are_given, spread_sample
from deeppre.errors import UsageError
from deeppre.inference.forward import ForwardPass
from deeppre.inference.sparse_codes import joined
from deeppre.options import COUNT
from deeppre.options.rules import one_of
from deeppre.visual.canvas import label, or_new, tidy
from deeppre.visual.mosaics import is_image, plot_mosaic, shape_of
from deeppre.visual.weights import layers_of

ROWS = 2000
PAIRS_PER_LINE = 10
MAX_POINTS = 20_000
MAX_COLOURS, GREYS = 20, [7, 17]
BINS = 40


def some_rows(model: Any, X: Any, count: int, y: Any = None) -> Dataset:
    """Up to `count` rows in the form of the training data, in memory, with their labels."""
    COUNT.require(count, "count")
    with model._conformed(X) as dataset:
        labels = labels_of(dataset, y)
        rows, numbers = spread_sample(dataset, count)
        if not is_finite(rows):
            raise not_finite_error(dataset)
    shown = as_dataset(rows)
    shown.name, shown.encoding, shown.preparation = dataset.name, model.encoding_, model.preparation_
    shown.labels = None if labels is None else labels[numbers]
    return shown


def labels_of(dataset: Dataset, y: Any) -> np.ndarray | None:
    """`y`, or else the data's own: (rows,). Those of tokens may be shaped (sequences, tokens)."""
    labels = dataset.labels if y is None else np.asarray(y)
    if labels is None:
        return None
    is_column = labels.shape in ((len(dataset),), (len(dataset), 1))
    if not (is_column or (dataset.metadata.samples == "tokens" and labels.size == len(dataset))):
        raise UsageError(
            f"{dataset.name} has {len(dataset)} rows, but its labels have shape {labels.shape}. Give one a row."
        )
    return labels.ravel()


def hidden_depth(model: Any) -> int:
    """How many layers give codes: all but a classifier's last."""
    return len(layers_of(model)) - hasattr(model, "classes_")


def plot_reconstructions(
    model: Any, X: Any, ax: Axes | None = None, *, count: int = 30, shape: Sequence[int] | None = None
) -> Axes:
    """Samples, each above what its codes reconstruct. For a table, each rebuilt value against the given one, scaled."""
    layers = layers_of(model)
    if not hasattr(model, "inverse_transform"):
        raise UsageError(f"A {type(model).__name__} has no decoder. Give a stack, an autoencoder or an RBM.")
    shape, shown = shape_of(model, shape), some_rows(model, X, count)
    pair = [shown.read(0, len(shown)), model._decoding_pass()(as_dataset(model._encoding_pass()(shown)))]
    if not is_image(shape):
        given, rebuilt = (layers[0].scaling.apply(rows).ravel()[:MAX_POINTS] for rows in pair)
        (ax := or_new(ax)).scatter(given, rebuilt, 8, alpha=0.4, linewidths=0)
        ax.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        ax.set_title("Reconstructions", fontsize="medium")
        return tidy(ax, xlabel="given value, scaled", ylabel="rebuilt value")
    if model.preparation_:
        pair = [model.preparation_.invert(rows) for rows in pair]
    pair[1] = pair[1].clip(pair[0].min(), pair[0].max())  # so that an overshoot does not dim the whole picture
    columns = min(len(shown), PAIRS_PER_LINE)
    tiles = np.full((2, -(-len(shown) // columns) * columns, shown.shape[1]), pair[0].max(), float)
    tiles[:, : len(shown)] = pair
    lines = tiles.reshape(2, -1, columns, shown.shape[1]).swapaxes(0, 1)
    ax = plot_mosaic(lines.reshape(-1, shown.shape[1]), shape, ax, columns=columns)
    ax.set_title("Samples, each above its reconstruction", fontsize="medium")
    return ax


def plot_activations(
    model: Any, X: Any, ax: Axes | None = None, *, layer: int | None = None, count: int = ROWS
) -> Axes:
    """Histograms of a layer's activations and of its units' means. By default, of the top hidden layer."""
    layer, codes, _ = _codes(model, X, layer, count)
    if issparse(codes):  # a top-k layer's zeros, and its units' means, would all fill the first bin
        series = [(codes.data, "activations above 0", True)]
    else:
        series = [(codes, "all activations", True), (codes.mean(0, float), "each unit's mean", False)]
    edges, ax = np.histogram_bin_edges(series[0][0].astype(float), BINS), or_new(ax)
    for values, name, filled in series:
        shares = np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / max(1, values.size)
        ax.stairs(shares, edges, fill=filled, label=name, alpha=0.6 if filled else 1, linewidth=0 if filled else 1.5)
    ax.legend(frameon=False, fontsize="small")
    ax.set_title(f"Layer {layer}: mean activation {codes.mean():.3g}", fontsize="medium")
    return tidy(ax, xlabel="activation", ylabel="share", yscale="log")


def plot_codes(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    layer: int | None = None,
    count: int = ROWS,
    method: str = "pca",
) -> Axes:
    """A map of the codes in two dimensions, by "pca" or the slower "tsne", coloured by `y` or the labels of `X`."""
    one_of("pca", "tsne").require(method, "method")
    layer, codes, labels = _codes(model, X, layer, count, y)
    ((across, up), axis), ax = _flattened(codes, method), or_new(ax)
    style: dict[str, Any] = {"s": 8, "linewidths": 0, "alpha": 0.7}
    if labels is not None and not (has_label := are_given(labels, getattr(model, "unlabeled", None))).all():
        ax.scatter(across[~has_label], up[~has_label], color="0.85", **style)
        across, up, labels = across[has_label], up[has_label], labels[has_label] if has_label.any() else None
    if labels is None:
        ax.scatter(across, up, **style)
    elif labels.dtype.kind in "iuf" and len(np.unique(labels)) > MAX_COLOURS:
        ax.figure.colorbar(ax.scatter(across, up, c=labels, **style), ax=ax, label="label")
    else:
        _scatter_classes(ax, across, up, labels.astype(str) if labels.dtype == object else labels, style)
    remark = ", with no labels to colour by" if labels is None else ""
    ax.set_title(f"Codes of layer {layer}{remark}", fontsize="medium")
    return tidy(ax, xlabel=f"{axis} 1", ylabel=f"{axis} 2")


def _scatter_classes(ax: Axes, across: np.ndarray, up: np.ndarray, labels: np.ndarray, style: dict[str, Any]) -> None:
    """Of more classes than colours, the commonest have one each, and the others share grey."""
    classes, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    names, colours = list(map(label, classes)), colormaps["tab20"](np.r_[0:20:2, 1:20:2])  # the strong ones first
    if len(classes) > MAX_COLOURS:
        commonest = np.argsort(-counts, kind="stable")
        colours = np.vstack([np.delete(colours, GREYS, 0), colours[GREYS[1]]])
        kept = len(colours) - 1
        names = [*(names[n] for n in commonest[:kept]), f"{len(classes) - kept} others"]
        numbers = np.minimum(np.argsort(commonest), kept)[numbers]
    dots = ax.scatter(across, up, c=numbers, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(colours) - 0.5, **style)
    keys = dots.legend_elements(num=list(range(len(names))), alpha=1)[0]
    size = "small" if len(names) <= MAX_COLOURS // 2 else "x-small"
    ax.legend(keys, names, frameon=False, fontsize=size, loc=6, bbox_to_anchor=(1, 0.5))


def _codes(model: Any, X: Any, layer: int | None, count: int, y: Any = None) -> tuple[int, Any, Any]:
    """The layer's number, its codes, which are sparse for a top-k layer, and their labels."""
    layers, shown = layers_of(model, hidden_depth(model) if layer is None else layer), some_rows(model, X, count, y)
    encoding = ForwardPass.encoding(layers, model)
    codes = joined(encoding.stream_sparse(shown)) if layers[-1].encoder.top_k else encoding(shown)
    return len(layers), codes, shown.labels


def _flattened(codes: Any, method: str) -> tuple[np.ndarray, str]:
    """Points, (2, rows), and what their axes are. Codes of one or two units are their own map."""
    if issparse(codes) and min(codes.shape) <= 2:  # too small for the sparse solver
        codes = codes.toarray()
    if codes.shape[1] <= 2:
        return np.pad(codes, ((0, 0), (0, 2 - codes.shape[1]))).T, "unit"
    if not (codes[1:] != codes[:-1]).sum():
        return np.zeros((2, codes.shape[0])), "component"
    if method == "tsne":
        start = "random" if issparse(codes) else "pca"
        return TSNE(perplexity=min(30, codes.shape[0] / 3), init=start, random_state=0).fit_transform(codes).T, "t-SNE"
    return PCA(2, random_state=0).fit_transform(codes.astype(float)).T, "component"
