"""`deeppre inspect`: say what a model file or a data file holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_json, print_table

if TYPE_CHECKING:
    from deeppre.data import Scaling
    from deeppre.training.layer import Layer

LAYER_COLUMNS = ("layer", "model", "visible", "hidden", "engine", "precision", "steps", "epochs", "seed")


@click.command()
@click.argument("file")
@flags.data_layout
@flags.as_json
def inspect(file: str, key: str | None, samples: str | None, as_json: bool) -> None:
    """Describe a model file or a data file."""
    from deeppre.store.model_file import is_model

    if key is None and is_model(file):
        _inspect_model(file, as_json)
    else:
        _inspect_data(file, key, samples, as_json)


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
        print_json({"kind": "model", **about, "layers": layers})
        return
    click.echo(f"{file}: {description['class']}, input {scaling}\n")
    rows = ([*(layer[name] for name in LAYER_COLUMNS), f"{layer['history'][-1]['error']:.4g}"] for layer in layers)
    print_table([*LAYER_COLUMNS, "training error"], rows)
    click.echo("".join(f"Layer {layer['layer']}: {note}\n" for layer in layers for note in layer["notes"]))
    print_table([], ((name, "default" if value is None else value) for name, value in description["options"].items()))


def _inspect_data(file: str, key: str | None, samples: str | None, as_json: bool) -> None:
    from deeppre.cpus import available_cpus
    from deeppre.data import choose_scaling, measure, open_data

    with open_data(file, key, None, samples) as dataset:
        n_rows, width = dataset.shape
        if not as_json:
            click.echo(f"{dataset.name}: {n_rows} samples x {width} features")
        statistics = measure(dataset, available_cpus())
        facts = {
            "sample_shape": list(dataset.sample_shape),
            "dtype": str(dataset.dtype),
            "min": float(statistics.low.min()),
            "max": float(statistics.high.max()),
            "mean": float(statistics.mean.mean()),
            "constant_columns": int((statistics.low == statistics.high).sum()),
            "scaling": _in_words(choose_scaling(dataset, statistics, "auto")),
        }
    if as_json:
        print_json({"kind": "data", "samples": n_rows, "features": width, **facts})
    else:
        print_table(
            [], ((name.replace("_", " "), f"{v:.6g}" if isinstance(v, float) else v) for name, v in facts.items())
        )


def _in_words(scaling: Scaling) -> str:
    if scaling.is_identity:
        return "used as it is"
    if not scaling.offset.any() and (scaling.factor == scaling.factor[0]).all():
        return f"divided by {1 / scaling.factor[0]:g}"
    return "scaled to [0, 1] column by column"
