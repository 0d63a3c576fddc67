"""Pictures of a model. Each `plot_` function draws on a matplotlib axis, or on a new one, and returns it."""

from deeppre.visual.beside import save_pictures
from deeppre.visual.firing import plot_firing_rates
from deeppre.visual.judgements import plot_confusion, plot_scores
from deeppre.visual.mosaics import mosaic, plot_mosaic, save_mosaic, shape_of
from deeppre.visual.pages import save_report
from deeppre.visual.responses import plot_activations, plot_codes, plot_reconstructions
from deeppre.visual.weights import filters, plot_filters, plot_learning_curves, plot_samples

__all__ = [
    "filters",
    "mosaic",
    "plot_activations",
    "plot_codes",
    "plot_confusion",
    "plot_filters",
    "plot_firing_rates",
    "plot_learning_curves",
    "plot_mosaic",
    "plot_reconstructions",
    "plot_samples",
    "plot_scores",
    "save_mosaic",
    "save_pictures",
    "save_report",
    "shape_of",
]
