"""Pictures of how a model does on data: a classifier's confusions, and the spread of anomaly scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from deeppre.errors import UsageError
from deeppre.estimators.judging import anomaly_facts, classifier_facts
from deeppre.visual.canvas import label, or_new, tidy

MAX_NAMED, MAX_COUNTED = 30, 12  # classes, up to which their names and the counts are written


def plot_confusion(model: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """A classifier's confusion matrix. A cell is shaded by its share of the rows of its true class."""
    if not hasattr(model, "predict"):
        raise UsageError(f"A {type(model).__name__} predicts no classes. Give a classifier.")
    with model._conformed(X) as dataset:
        return draw_confusion(classifier_facts(model, dataset, y), ax)


def draw_confusion(facts: Mapping[str, Any], ax: Axes | None = None) -> Axes:
    if "confusion_matrix" not in facts:
        raise UsageError("This model has too many classes for a confusion matrix.")
    counts, names, ax = np.array(facts["confusion_matrix"]), list(map(label, facts["classes"])), or_new(ax)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    ax.imshow(shares, "Blues", norm=PowerNorm(0.5, 0, 1))
    if len(names) <= MAX_NAMED:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 2 else {}
        ax.set_xticks(range(len(names)), names, fontsize="small", **slant)
        ax.set_yticks(range(len(names)), names, fontsize="small")
    for row, column in np.argwhere(counts) if len(names) <= MAX_COUNTED else ():
        colour = "white" if shares[row, column] > 0.4 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", fontsize="x-small", color=colour)
    ax.set_title(f"Confusion matrix of {counts.sum():,} rows", fontsize="medium")
    ax.set(xlabel="predicted class", ylabel="true class")
    return ax


def plot_scores(model: Any, X: Any, ax: Axes | None = None, *, normal: Any = None) -> Axes:
    """A histogram of the anomaly scores of all the rows. Those with the label `normal` are drawn apart."""
    if not hasattr(model, "reconstruction_error"):
        raise UsageError(f"A {type(model).__name__} has no decoder. Give a stack, an autoencoder or an RBM.")
    with model._conformed(X) as dataset:
        return draw_scores(anomaly_facts(model, dataset, None if normal is None else str(normal)), ax)


def draw_scores(facts: Mapping[str, Any], ax: Axes | None = None) -> Axes:
    histogram, ax = facts["score_histogram"], or_new(ax)
    series = {"all rows": np.array(histogram["rows"])}
    if "normal_rows" in histogram:
        series = {"normal": np.array(histogram["normal_rows"]), "others": series["all rows"] - histogram["normal_rows"]}
    for name, counts in series.items():
        ax.stairs(counts, histogram["edges"], fill=True, alpha=0.55, label=name)
    if len(series) > 1:
        ax.legend(frameon=False, fontsize="small")
    ax.set_title("Anomaly scores", fontsize="medium")
    return tidy(ax, xlabel="squared reconstruction error", ylabel="rows", xscale="log", yscale="log", ylim=(0.5, None))
