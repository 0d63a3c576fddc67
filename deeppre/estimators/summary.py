"""A fitted model in words and plain values, for `deeppre inspect`, the report and Jupyter."""

from typing import Any

import deeppre
from deeppre.data import InputSchema, Scaling
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.state import HistoryRecord
from deeppre.options import options_of
from deeppre.store.arrays import progress_facts

LAYER_HEADINGS = (
    *("layer", "model", "visible", "hidden", "units"),
    *("engine", "precision", "steps", "epochs", "seed", "training error"),
)
MAX_LISTED = 20


def describe_layer(layer: TrainedLayer) -> dict[str, Any]:
    visible, hidden = layer.weights.shape
    facts = {"layer": layer.depth + 1, "model": layer.kind, "visible": visible, "hidden": hidden}
    facts |= {name: getattr(layer, name) for name in ("engine", "precision", "steps", "epochs", "seed")}
    facts |= {"hidden_units": layer.encoder.units.name, "top_k": int(layer.encoder.top_k), "finetuned": layer.finetuned}
    return facts | {"settings": layer.settings, "notes": [record["note"] for record in layer.history if record["note"]]}


def layer_rows(model: Any) -> list[list[Any]]:
    """The table under `LAYER_HEADINGS`. A layer that was trained only with the others has no error of its own."""
    rows = []
    for layer in model._layers():
        facts = describe_layer(layer)
        facts["units"] = facts["hidden_units"] + (f", top {facts['top_k']}" if facts["top_k"] else "")
        facts["training error"] = f"{layer.history[-1]['error']:.4g}" if layer.history else "-"
        rows.append([facts[name] for name in LAYER_HEADINGS])
    return rows


def whole_training(model: Any) -> dict[str, Any] | None:
    """What the training of all the layers together used and did, if there was any."""
    if hasattr(model, "classes_") and model._layers():
        return progress_facts(model._state)
    return getattr(model, "finetuning_", None)


def histories(model: Any) -> dict[str, tuple[HistoryRecord, ...]]:
    """Each stage of training that has records, by its name."""
    found = {f"layer {layer.depth + 1}": layer.history for layer in model._layers()}
    found["whole network"] = (whole_training(model) or {}).get("history", ())
    return {name: history for name, history in found.items() if history}


def settings_table(model: Any) -> tuple[list[str], list[list[str]]]:
    """Headings and rows: the value that each stage of training used for each option."""
    stages = {f"layer {layer.depth + 1}": layer.settings for layer in model._layers()}
    stages["whole network"] = (whole_training(model) or {}).get("settings", {})
    stages = {stage: settings for stage, settings in stages.items() if settings}
    names = dict.fromkeys(name for settings in stages.values() for name in settings)
    rows = [[name, *(_in_words(settings.get(name, "-")) for settings in stages.values())] for name in names]
    return ["setting", *stages], rows


def notes(model: Any) -> list[str]:
    return [
        f"{name.capitalize()}: {x['note']}" for name, history in histories(model).items() for x in history if x["note"]
    ]


def headline(model: Any) -> str:
    """Such as "Stack, input divided by 255"."""
    name, layers = model._description()["class"], model._layers()
    return f"{name}, input {scaling_in_words(layers[0].scaling)}" if layers else name


def model_facts(model: Any) -> dict[str, Any]:
    """What is true of the model as a whole."""
    facts = input_form(model._schema)
    if hasattr(model, "classes_"):
        facts["classes"] = model.classes_.tolist()
    if hasattr(model, "pyramids_"):
        facts |= {"pyramids": len(model.pyramids_), "share_of_cells_filled": model.fill_}
        facts["training_rows"] = int(model.class_count_.sum())
    return facts


def facts_in_words(model: Any) -> dict[str, str]:
    facts = {name: _in_words(value) for name, value in model_facts(model).items()}
    if hasattr(model, "classes_"):
        more = f" and {len(model.classes_) - MAX_LISTED:,} more" if len(model.classes_) > MAX_LISTED else ""
        facts["classes"] = ", ".join(map(str, model.classes_[:MAX_LISTED].tolist())) + more
    if (whole := whole_training(model)) and whole["history"]:
        words = "{steps:,} steps on {engine} {precision}, to a training error of {error:.4g}"
        facts["trained_whole"] = words.format(**whole, error=whole["history"][-1]["error"])
    return {name.replace("_", " "): text for name, text in facts.items()}


def options_in_words(model: Any) -> dict[str, str]:
    """Those that differ from their defaults."""
    return {name: v if isinstance(v, str) else _as_typed(v) for name, v in _chosen(model._description()).items()}


def input_form(schema: InputSchema) -> dict[str, Any]:
    facts: dict[str, Any] = {"sample_shape": list(schema.sample_shape)}
    if table := schema.encoding:
        facts["table"] = f"{len(table.features)} of {table.width} columns used, {len(table.categories)} one-hot encoded"
    if patches := schema.preparation:
        steps = {
            "means removed": patches.remove_mean,
            "contrast normalised": patches.contrast_floor is not None,
            "whitened": schema.is_whitened,
            "squashed": patches.deviation is not None,
        }
        facts["patches"] = ", ".join(step for step, applied in steps.items() if applied) or "raw"
    return facts


def scaling_in_words(scaling: Scaling) -> str:
    if scaling.is_identity:
        return "used as it is"
    if not scaling.offset.any() and (scaling.factor == scaling.factor[0]).all():
        return f"divided by {1 / scaling.factor[0]:g}"
    if len(scaling.factor) > 1 and (scaling.factor == scaling.factor[0]).all():
        return f"shifted, and divided by {1 / scaling.factor[0]:g}"
    return "scaled to the units' range column by column"


def _in_words(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _chosen(description: dict[str, Any]) -> dict[str, Any]:
    declared = options_of(getattr(deeppre, description["class"]))
    return {name: v for name, v in description["options"].items() if v != declared[name].default}


def _as_typed(value: Any) -> str:
    """An option's value in Python. A model within it shows the options that differ from their defaults."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_typed, value))}]"
    if not isinstance(value, dict):
        return repr(value)
    given = (f"{name}={_as_typed(v)}" for name, v in sorted(_chosen(value).items()))
    return f"{value['class']}({', '.join(given)})"
