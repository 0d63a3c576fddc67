"""Axes to draw on, the user's names as labels, and figures as PNG."""

import io
import os
import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from deeppre.store.outputs import writing

LONGEST_LABEL = 28
DPI = 120


def or_new(ax: Axes | None) -> Axes:
    """A new axis is pyplot's, so that a notebook or `pyplot.show` shows it."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # which chooses a backend, as figures for files must not

    return pyplot.subplots(layout="constrained")[1]


def sheet(width: float, height: float, columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot knows nothing of, and its axes, each of this size in inches."""
    figure = Figure((width * columns, height * rows), DPI, layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def label(name: object) -> str:
    """A user's name as one short line, which matplotlib does not take for maths."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    text = text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL // 2]}…{text[1 - LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def tidy(ax: Axes, **settings: Any) -> Axes:
    ax.set(**settings)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def png(figure: Figure, comment: str | None = None) -> bytes:
    """`savefig` would draw the figure twice, once for its layout alone."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in a script that the font lacks
        FigureCanvasAgg(figure).print_png(buffer, metadata={"Comment": comment})
    return buffer.getvalue()


def save_png(figure: Figure, path: str | os.PathLike[str], comment: str | None = None) -> None:
    with writing(path) as file:
        file.write(png(figure, comment))
