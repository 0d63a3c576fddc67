"""`deeppre inspect`: say what a model file or a data file holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_facts, print_json, print_table, remark

if TYPE_CHECKING:
    from deeppre.data import Intake, Scaling
    from deeppre.training.layer import Layer

LAYER_COLUMNS = ("layer", "model", "visible", "hidden", "engine", "precision", "steps", "epochs", "seed")


@click.command()
@click.argument("files", nargs=-1, required=True)
@flags.reading
@flags.as_json
def inspect(files: tuple[str, ...], reading: dict[str, Any], as_json: bool) -> None:
    """Describe a model file, or data files as one set."""
    from deeppre.store.model_file import is_model

    if len(files) == 1 and reading["key"] is None and is_model(files[0]):
        _inspect_model(files[0], as_json)
    else:
        _inspect_data(files, reading, as_json)


def describe_layer(layer: Layer) -> dict[str, Any]:
    visible, hidden = layer.weights.shape
    facts = {**vars(layer), "layer": layer.depth + 1, "visible": visible, "hidden": hidden}
    notes = [record["note"] for record in layer.history if record["note"]]
    return {name: facts[name] for name in LAYER_COLUMNS} | {"notes": notes}


def _inspect_model(file: str, as_json: bool) -> None:
    from deeppre.estimators.loading import load

    model = load(file)
    description, scaling = model._description(), _in_words(model._layers()[0].scaling)
    layers = [describe_layer(layer) | {"history": layer.history} for layer in model._layers()]
    if as_json:
        about = {"class": description["class"], "scaling": scaling, "options": description["options"]}
        print_json({"kind": "model", **about, **_form(model._intake), "layers": layers})
        return
    click.echo(f"{file}: {description['class']}, input {scaling}")
    print_facts(_form(model._intake))
    click.echo()
    rows = ([*(layer[name] for name in LAYER_COLUMNS), f"{layer['history'][-1]['error']:.4g}"] for layer in layers)
    print_table([*LAYER_COLUMNS, "training error"], rows)
    click.echo("".join(f"Layer {layer['layer']}: {note}\n" for layer in layers for note in layer["notes"]))
    print_table([], ((name, "default" if value is None else value) for name, value in description["options"].items()))


def _inspect_data(files: tuple[str, ...], reading: dict[str, Any], as_json: bool) -> None:
    from deeppre.cpus import available_cpus
    from deeppre.data import Intake, choose_scaling, measure, open_data

    with open_data(files, **reading) as dataset:
        n_rows, width = dataset.shape
        (remark if as_json else click.echo)(dataset.summary())
        statistics = measure(dataset, available_cpus())
        facts = {
            **_form(Intake.of(dataset)),
            "dtype": str(dataset.dtype),
            "min": float(statistics.low.min()),
            "max": float(statistics.high.max()),
            "mean": float(statistics.mean.mean()),
            "constant_columns": int((statistics.low == statistics.high).sum()),
            "scaling": _in_words(choose_scaling(dataset, statistics, "auto")),
        }
    if as_json:
        print_json({"kind": "data", "samples": n_rows, "features": width, "notes": dataset.notes, **facts})
    else:
        print_facts(facts)


def _form(intake: Intake) -> dict[str, Any]:
    facts: dict[str, Any] = {"sample_shape": list(intake.sample_shape)}
    if table := intake.encoding:
        facts["table"] = f"{len(table.features)} of {table.width} columns used, {len(table.categories)} one-hot encoded"
    if patches := intake.preparation:
        steps = {
            "means removed": patches.remove_mean,
            "whitened": intake.is_whitened,
            "squashed": patches.deviation is not None,
        }
        facts["patches"] = ", ".join(step for step, applied in steps.items() if applied) or "raw"
    return facts


def _in_words(scaling: Scaling) -> str:
    if scaling.is_identity:
        return "used as it is"
    if not scaling.offset.any() and (scaling.factor == scaling.factor[0]).all():
        return f"divided by {1 / scaling.factor[0]:g}"
    return "scaled to [0, 1] column by column"
