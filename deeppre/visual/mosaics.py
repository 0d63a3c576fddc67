"""Rows of values as one picture: tiles if they are images, and a heat map if they are not."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from deeppre.errors import UsageError
from deeppre.options import COUNT
from deeppre.visual.canvas import label, or_new, save_png, sheet

SMALLEST_SQUARE, SMALLEST_NAMED_SQUARE = 8**2, 16**2  # narrower flat rows are more likely a table than an image
MAX_NAMES = 30
CLEARLY_NEGATIVE = 0.01  # of the largest value
SHARP_ZOOM = 2  # from here on a value is a plain square, which is also quicker to draw and to compress than a blur


def feature_names(model: Any) -> list[str] | None:
    if (encoding := model.encoding_) and (encoding.names or encoding.categories):
        return list(encoding.feature_names)
    return list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None


def shape_of(model: Any, shape: Sequence[int] | None = None) -> tuple[int, ...]:
    """How a model's samples are drawn: in `shape` if given, their own, or a square if they look flattened."""
    own, width = model.sample_shape_, model._schema.n_features
    if shape is not None:
        return _checked(shape, width)
    side, smallest = math.isqrt(width), SMALLEST_NAMED_SQUARE if feature_names(model) else SMALLEST_SQUARE
    if is_image(own) or (model.encoding_ and model.encoding_.categories) or takes_activations(model):
        return own  # type: ignore[no-any-return]
    return (side, side) if side**2 == width >= smallest else own


def takes_activations(model: Any) -> bool:
    """Of tokens; or of a top-k layer whose rows are flat, wide, nameless and signed, as pixels are not."""
    if model._schema.samples == "tokens":
        return True
    layers = model._layers()
    if not layers or not layers[0].encoder.top_k or feature_names(model) or is_image(model.sample_shape_):
        return False
    low, high = (layers[0].scaling.invert(end) for end in (layers[0].statistics.low, layers[0].statistics.high))
    return model._schema.n_features >= SMALLEST_SQUARE and bool(low.min() < -CLEARLY_NEGATIVE * high.max())


def is_image(shape: Sequence[int]) -> bool:
    return sum(n > 1 for n in shape) > 1


def mosaic(rows: Any, shape: Sequence[int], columns: int | None = None, signed: bool = False) -> np.ndarray:
    """Images as tiles with white between: RGB values from 0 to 1, (height, width, 3).

    `shape` is a tile's: (height, width), with or without three colours first or last. Other channels lie side by side.
    The tiles share one scale, unless they are `signed`: then each has its own, with zero as the middle grey.
    """
    values = np.asarray(rows, float).reshape(len(rows), -1)
    values = 0.5 + _by_largest(values) / 2 if signed else (values - values.min()) / (np.ptp(values) or 1)
    tiles = _as_images(values, _checked(shape, values.shape[1]))
    count, height, width, _ = tiles.shape
    columns = min(count, columns or math.ceil(math.sqrt(count * height / width)))
    gap, lines = 1 + min(height, width) // 48, -(-count // columns)
    grid = np.ones((lines * columns, height + gap, width + gap, 3), np.float32)
    grid[:count, :height, :width] = tiles
    grid = grid.reshape(lines, columns, *grid.shape[1:]).swapaxes(1, 2)
    return grid.reshape(lines * (height + gap), -1, 3)[:-gap, :-gap]


def plot_mosaic(
    rows: Any,
    shape: Sequence[int],
    ax: Axes | None = None,
    *,
    columns: int | None = None,
    signed: bool = False,
    names: Sequence[str] | None = None,
) -> Axes:
    """`mosaic` on an axis. Rows whose `shape` is no image's are the columns of a heat map, with `names` at its side."""
    if not is_image(shape):
        return _heat_map(np.asarray(rows, float).reshape(len(rows), -1), or_new(ax), signed, names)
    picture, ax = mosaic(rows, shape, columns, signed), or_new(ax)
    zoom = min(ax.bbox.height / picture.shape[0], ax.bbox.width / picture.shape[1])
    ax.imshow(picture, interpolation="nearest" if zoom >= SHARP_ZOOM else "antialiased", interpolation_stage="rgba")
    ax.set_axis_off()
    ax.set(xticks=[], yticks=[])  # hidden ticks are still laid out
    return ax


def save_mosaic(rows: Any, shape: Sequence[int], path: str | os.PathLike[str], **options: Any) -> None:
    """`plot_mosaic` as a PNG file, which replaces any at `path`."""
    figure, (ax,) = sheet(7, 7)
    plot_mosaic(rows, shape, ax, **options)
    save_png(figure, path)


def _checked(shape: Sequence[int], width: int) -> tuple[int, ...]:
    if not (np.ndim(shape) == 1 and all(map(COUNT.accepts, shape)) and math.prod(shape) == width):
        raise UsageError(f"A sample has {width} values, so its shape cannot be {shape}. Give sides with that product.")
    return tuple(shape)


def _by_largest(rows: np.ndarray) -> np.ndarray:
    largest = np.abs(rows).max(1, keepdims=True)
    return rows / np.where(largest > 0, largest, 1)


def _as_images(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(count, height, width, 1 or 3)."""
    sides = [n for n in shape if n > 1]
    if len(sides) < 3:
        return rows.reshape(len(rows), -1, sides[-1] if sides else 1, 1)
    images = rows.reshape(len(rows), -1, *sides[-2:])
    if images.shape[3] <= images.shape[1]:  # the channels are the shorter end
        images = np.moveaxis(images, 3, 1)
    if images.shape[1] == 3:
        return np.moveaxis(images, 1, 3)
    return images.swapaxes(1, 2).reshape(len(rows), images.shape[2], -1, 1)


def _heat_map(rows: np.ndarray, ax: Axes, signed: bool, names: Sequence[str] | None) -> Axes:
    """Signed rows each have their own scale; in others each feature has, since a table's columns share no unit."""
    values = _by_largest(rows).T if signed else _by_largest((rows - rows.min(0)).T)
    ax.set_ylabel("feature")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if names is not None:
        kept = np.sort(np.argsort(-np.square(values).sum(1), kind="stable")[:MAX_NAMES])
        values = values[kept]
        ax.set_yticks(range(len(kept)), [label(names[n]) for n in kept], fontsize="x-small")
        ax.set_ylabel(f"the {len(kept)} strongest of {len(names)} features" if len(kept) < len(names) else "")
    colours, low = ("RdBu_r", -1) if signed else ("viridis", 0)
    image = ax.imshow(values, colours, aspect="auto", vmin=low, vmax=1, interpolation="antialiased")
    scale = ax.figure.colorbar(image, ax=ax, ticks=[low, 1], shrink=0.6)
    scale.set_ticklabels(["\N{MINUS SIGN}", "+"] if signed else ["low", "high"])
    ax.set_xlabel("unit" if signed else "sample")
    return ax
