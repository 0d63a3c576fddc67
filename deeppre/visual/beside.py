"""A model's pictures as files: those that lie beside its own, and its filters alone."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from deeppre.store.outputs import Output, names_like
from deeppre.visual.canvas import save_png, sheet
from deeppre.visual.firing import has_top_k, plot_firing_rates
from deeppre.visual.mosaics import is_image, shape_of, takes_activations
from deeppre.visual.weights import layers_of, plot_filters, plot_learning_curves

MARK = "Drawn by deeppre beside a model file, and replaced when that is."
FILTERS_PER_LINE = 3
STRIP_LINES, STRIP_COLUMNS = 6, 24


def save_pictures(model: Any, model_path: str | os.PathLike[str], force: bool = False, X: Any = None) -> list[Path]:
    """For stack.h5, write stack-filters.png and stack-curves.png, and give their paths. No layers, no pictures.

    A model of activations has no filters to look at. A top-k layer's firing rates on `X` go to stack-rates.png.

    A file of such a name that was not drawn for this model file is kept unless `force`d, and the picture takes the
    next free name.
    """
    if not model._layers():
        return []
    figures = {} if takes_activations(model) else {"filters": _filters_of_each_layer(model)}
    figures["curves"], (ax,) = sheet(6.5, 4)
    plot_learning_curves(model, ax)
    if X is not None and has_top_k(model):
        figures["rates"], (ax,) = sheet(6.5, 4)
        plot_firing_rates(model.unit_activity(X, strongest=0), ax)
    stem = Path(model_path).expanduser().with_suffix("")
    mark = f"{MARK} {Path(model_path).name!a}"  # run.1 and run.2 have one stem
    may_write, paths = partial(_may_write, mark=mark, force=force), []
    for name, figure in figures.items():
        default = f"{stem}-{name}.png"
        output = Output(next(filter(may_write, names_like(default))), may_write, default)
        save_png(figure, output, mark)
        paths.append(output.path)
    return paths


def save_filters(model: Any, path: str | os.PathLike[str], shape: list[int] | None) -> str:
    """Write a wide strip of the first layer's filters, and give its title."""
    figure, (ax,) = sheet(8, 2.3 if is_image(shape_of(model, shape)) else 5)
    plot_filters(model, ax, count=STRIP_LINES * STRIP_COLUMNS, columns=STRIP_COLUMNS, shape=shape)
    save_png(figure, path)
    return str(ax.get_title())


def _filters_of_each_layer(model: Any) -> Figure:
    depth = len(layers_of(model))
    figure, axes = sheet(5, 5.2, min(depth, FILTERS_PER_LINE), -(-depth // FILTERS_PER_LINE))
    for layer, ax in enumerate(axes, 1):
        if layer <= depth:
            plot_filters(model, ax, layer=layer)
        else:
            ax.remove()
    return figure


def _may_write(path: Path, mark: str, force: bool) -> bool:
    if not path.is_file():
        return not os.path.lexists(path)
    if force:
        return True
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get("Comment") in (mark, MARK)  # release 0.1 named no model
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
