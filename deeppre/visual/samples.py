"""Pictures of how an RBM's samples compare with its data."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from deeppre.estimators.sample_quality import SampleComparison
from deeppre.visual.canvas import tidy
from deeppre.visual.mosaics import plot_mosaic

MOST_POINTS, BINS = 20_000, 30


def draw_samples(rows: np.ndarray, shape: Sequence[int], ax: Axes) -> Axes:
    ax.set_title("Samples", fontsize="medium")
    return plot_mosaic(rows, shape, ax)


def draw_agreement(values: tuple[np.ndarray, np.ndarray], title: str, ax: Axes) -> Axes:
    """The samples' values against the data's. Of too many, the largest are shown, and a share of the rest."""
    order = np.argsort(-np.abs(values[0]) - np.abs(values[1]))
    shown = np.append(order[:MOST_POINTS], order[MOST_POINTS :: 1 + len(order) // MOST_POINTS])
    ax.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    ax.plot(values[0][shown], values[1][shown], ".", markersize=3, alpha=0.4, markeredgewidth=0)
    ax.set_title(title, fontsize="medium")
    return tidy(ax, xlabel="in the data", ylabel="in the samples")


def draw_distances(comparison: SampleComparison, ax: Axes) -> Axes:
    """Samples that lie nearer than the data's own rows do are copies; those that lie further are unlike the data."""
    both = np.concatenate(comparison.distances)
    edges = np.linspace(0, both.max() or 1, BINS + 1)
    if not (both % 1).any():
        width = -(-(both.max() + 1) // BINS)
        edges = np.arange(0, both.max() + width + 1, width) - 0.5
    for name, distances in zip(("rows of the data", "samples"), comparison.distances, strict=True):
        ax.stairs(np.histogram(distances, edges)[0] / len(distances), edges, fill=True, alpha=0.55, label=name)
    ax.legend(frameon=False, fontsize="small")
    ax.set_title("Distance to the nearest training row", fontsize="medium")
    return tidy(ax, xlabel="squared distance, or columns that differ", ylabel="share")
