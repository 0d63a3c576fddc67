"""The pictures that lie beside a model file."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deeppre.visual.canvas import save_png, sheet
from deeppre.visual.weights import layers_of, plot_filters, plot_learning_curves

MARK = "Drawn by deeppre beside a model file, and replaced when that is."
FILTERS_PER_LINE = 3


def save_pictures(model: Any, model_path: str | os.PathLike[str], force: bool = False) -> list[Path]:
    """For stack.h5, write stack-filters.png and stack-curves.png, and give their paths. No layers, no pictures.

    A file of such a name that this did not write is kept unless `force`d, and the picture takes the next free name.
    """
    if not model._layers():
        return []
    depth, stem = len(layers_of(model)), Path(model_path).expanduser().with_suffix("")
    filters, axes = sheet(5, 5.2, min(depth, FILTERS_PER_LINE), -(-depth // FILTERS_PER_LINE))
    for layer, ax in enumerate(axes, 1):
        if layer <= depth:
            plot_filters(model, ax, layer=layer)
        else:
            ax.remove()
    curves, (ax,) = sheet(6.5, 4)
    plot_learning_curves(model, ax)
    paths = []
    for name, figure in ("filters", filters), ("curves", curves):
        paths.append(next(path for path in _names(f"{stem}-{name}") if _may_write(path, force)))
        save_png(figure, paths[-1], MARK)
    return paths


def _names(start: str) -> Iterator[Path]:
    return (Path(f"{start}{f'-{n}' * (n > 1)}.png") for n in itertools.count(1))


def _may_write(path: Path, force: bool) -> bool:
    from PIL import Image

    if not path.is_file():
        return not os.path.lexists(path)
    if force:
        return True
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get("Comment") == MARK
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
