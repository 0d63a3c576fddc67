"""A model as HTML: the report, which is one file with its pictures inside, and the card that Jupyter shows."""

import base64
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2

import deeppre
from deeppre.data import Dataset
from deeppre.errors import UsageError
from deeppre.estimators import summary
from deeppre.estimators.judging import anomaly_facts, classifier_facts, scores_rows
from deeppre.estimators.sample_quality import can_sample, compare_samples
from deeppre.inference.activity import UnitActivity
from deeppre.store.outputs import writing
from deeppre.visual.canvas import png, sheet
from deeppre.visual.firing import ListedUnit, has_top_k, listed_units, plot_firing_rates
from deeppre.visual.judgements import draw_confusion, draw_scores
from deeppre.visual.mosaics import feature_names, is_image, shape_of, takes_activations
from deeppre.visual.responses import (
    ROWS,
    hidden_depth,
    labels_of,
    plot_activations,
    plot_codes,
    plot_reconstructions,
    some_rows,
)
from deeppre.visual.samples import draw_agreement, draw_distances, draw_samples
from deeppre.visual.weights import plot_filters, plot_learning_curves

SHOWN_SAMPLES = 64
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
    normal: Any = None,
) -> dict[str, Any]:
    """Write one self-contained page, replacing any file at `path`. With `X` it also shows what the model makes of that.

    `normal` is the label of normal rows, for the anomaly scores. Returns the titles of the pictures, and the
    figures measured on `X`.
    """
    shape, depth = shape_of(model, shape), len(model._layers())
    filtered = range(1, depth + 1) if is_image(shape) or not takes_activations(model) else ()
    shown = None if X is None else some_rows(model, X, ROWS, y)
    sections = {
        "Filters": [Picture.of(partial(plot_filters, model, layer=n, shape=shape), 5, 5.2) for n in filtered],
        "Training": [Picture.of(partial(plot_learning_curves, model), 7.5)] if depth else [],
    }
    if shown is not None and depth:
        sections["Codes"] = [Picture.of(partial(plot_codes, model, shown))]
        if "visible_bias" in model._layers()[0].variables:
            sections["Codes"].insert(0, Picture.of(partial(plot_reconstructions, model, shown, shape=shape)))
        layers = range(1, hidden_depth(model) + 1)
        sections["Activations"] = [Picture.of(partial(plot_activations, model, shown, layer=n), 5, 3.4) for n in layers]
    measured: dict[str, Any] = {}
    units: list[ListedUnit] = []
    if shown is not None and has_top_k(model):
        measured, activity, units = _measured_on_all(model, X, y)
        sections["Activations"].insert(0, Picture.of(partial(plot_firing_rates, activity), 6.5, 3.4))
    elif shown is not None:
        measured = _measured(model, X, y, shown, normal)
    if "confusion_matrix" in measured:
        sections = {"Classes": [Picture.of(partial(draw_confusion, measured), 5.5, 5)], **sections}
    if "score_histogram" in measured:
        sections["Anomalies"] = [Picture.of(partial(draw_scores, measured), 6.5, 3.4)]
    if shown is not None and can_sample(model):
        with suppress(UsageError):  # from chains that grow without bound
            sections["Samples"], facts = _of_samples(model, X, shape)
            measured |= facts
    page = _render(
        "report.html",
        model,
        title=title or model._description()["class"],
        measured=measured,
        units=units,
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
    """The summary, and the first layer's filters. A model of activations shows its learning curves instead."""
    picture = None
    if model._layers() and takes_activations(model):
        picture = Picture.of(partial(plot_learning_curves, model), 4.5, 3)
    elif model._layers():
        picture = Picture.of(partial(plot_filters, model, count=64), 4.5, 4.5)
    return _render("card.html", model, picture=picture)


def _measured(model: Any, X: Any, y: Any, shown: Dataset, normal: Any) -> dict[str, Any]:
    """Classes and anomalies are judged on all the rows, since the rare ones matter."""
    facts: dict[str, Any] = {"data": shown.name, "rows": len(shown)}
    with model._conformed(X) as dataset:
        dataset.labels = labels_of(dataset, y)
        if hasattr(model, "classes_"):
            if dataset.labels is not None:
                facts |= classifier_facts(model, dataset)
                facts["rows"] = facts.pop("samples")
        elif normal is not None or scores_rows(model):
            facts |= {"rows": len(dataset), "variance_kept": model.score(dataset)}
            facts |= anomaly_facts(model, dataset, None if normal is None else str(normal))
        else:
            facts["variance_kept"] = model.score(shown)
    return facts


def _measured_on_all(model: Any, X: Any, y: Any) -> tuple[dict[str, Any], UnitActivity, list[ListedUnit]]:
    """Of a top-k layer, whose rare units would seem dead on fewer rows."""
    with model._conformed(X) as dataset:
        activity, kept = model.unit_activity(dataset), model.score(dataset)
        facts = {"data": dataset.name, "rows": len(dataset), "variance_kept": kept, "variance_unexplained": 1 - kept}
        facts |= {"active_units": activity.active_units, "dead_units": activity.dead_units}
        return facts, activity, listed_units(activity, labels_of(dataset, y))


def _of_samples(model: Any, X: Any, shape: Sequence[int]) -> tuple[list[Picture], dict[str, Any]]:
    with model._conformed(X) as dataset:
        comparison = compare_samples(model, dataset, None, seed=0)
    facts = comparison.facts()
    drawings = [
        partial(draw_agreement, comparison.means, f"Means: correlation {facts['sample_mean_correlation']:.3f}"),
        partial(
            draw_agreement,
            comparison.covariances,
            f"Covariances: correlation {facts['sample_covariance_correlation']:.3f}",
        ),
        partial(draw_distances, comparison),
    ]
    if is_image(shape):
        drawings.insert(0, partial(draw_samples, model._unprepared(comparison.samples[:SHOWN_SAMPLES]), shape))
    return [Picture.of(draw) for draw in drawings], facts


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
