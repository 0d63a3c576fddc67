"""A model as HTML: the report, which is one file with its pictures inside, and the card that Jupyter shows."""

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2

import deeppre
from deeppre.data import Dataset
from deeppre.estimators import summary
from deeppre.store.outputs import writing
from deeppre.visual.canvas import png, sheet
from deeppre.visual.mosaics import feature_names, shape_of
from deeppre.visual.responses import ROWS, hidden_depth, plot_activations, plot_codes, plot_reconstructions, some_rows
from deeppre.visual.weights import plot_filters, plot_learning_curves

MAX_FEATURES = 1000  # that the report lists by name


@dataclass(frozen=True)
class Picture:
    title: str
    source: str  # a data URL

    @classmethod
    def of(cls, draw: Callable[..., Any], width: float = 5, height: float = 4) -> "Picture":
        figure, (ax,) = sheet(width, height)
        draw(ax=ax)
        return cls(ax.get_title(), f"data:image/png;base64,{base64.b64encode(png(figure)).decode()}")


def save_report(
    model: Any,
    path: str | os.PathLike[str],
    X: Any = None,
    y: Any = None,
    *,
    title: str | None = None,
    shape: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Write one self-contained page, replacing any file at `path`. With `X` it also shows what the model makes of that.

    Returns the titles of its pictures, and the figures measured on `X`.
    """
    shape, depth = shape_of(model, shape), len(model._layers())
    shown = None if X is None else some_rows(model, X, ROWS, y)
    sections = {
        "Filters": [Picture.of(partial(plot_filters, model, layer=n + 1, shape=shape), 5, 5.2) for n in range(depth)],
        "Training": [Picture.of(partial(plot_learning_curves, model), 7.5)] if depth else [],
    }
    if shown is not None and depth:
        sections["Codes"] = [Picture.of(partial(plot_codes, model, shown))]
        if hasattr(model, "inverse_transform"):
            sections["Codes"].insert(0, Picture.of(partial(plot_reconstructions, model, shown, shape=shape)))
        layers = range(1, hidden_depth(model) + 1)
        sections["Activations"] = [Picture.of(partial(plot_activations, model, shown, layer=n), 5, 3.4) for n in layers]
    measured = {} if shown is None else _measured(model, shown)
    page = _render(
        "report.html",
        model,
        title=title or model._description()["class"],
        measured=measured,
        sections=sections,
        options=summary.options_in_words(model),
        settings=summary.settings_table(model),
        features=feature_names(model) or [],
        most_features=MAX_FEATURES,
        version=deeppre.__version__,
    )
    with writing(path) as file:
        file.write(page.encode(errors="replace"))  # a file's name may be no valid text
    return {"pictures": [picture.title for pictures in sections.values() for picture in pictures], **measured}


def card(model: Any) -> str:
    """The summary, and the first layer's filters."""
    picture = Picture.of(partial(plot_filters, model, count=64), 4.5, 4.5) if model._layers() else None
    return _render("card.html", model, picture=picture)


def _measured(model: Any, shown: Dataset) -> dict[str, Any]:
    facts: dict[str, Any] = {"data": shown.name, "rows": len(shown)}
    if not hasattr(model, "classes_"):
        facts["variance_kept"] = model.score(shown)
    elif shown.labels is not None:
        facts["accuracy"] = model.score(shown)
    return facts


def _render(template: str, model: Any, **values: Any) -> str:
    loader = jinja2.PackageLoader("deeppre", "visual")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(
        headline=summary.headline(model),
        facts=summary.facts_in_words(model),
        headings=summary.LAYER_HEADINGS,
        layers=summary.layer_rows(model),
        notes=summary.notes(model),
        **values,
    )
