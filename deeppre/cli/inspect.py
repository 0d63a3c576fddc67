"""`deeppre inspect`: say what a model file or a data file holds."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_facts, print_json, print_table, remark
from deeppre.core import summary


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


def _inspect_model(file: str, as_json: bool) -> None:
    from deeppre.core.loading import load_model

    model = load_model(file)
    if as_json:
        layers = [summary.describe_layer(layer) | {"history": layer.history} for layer in model._layers()]
        scaling = summary.scaling_in_words(model._layers()[0].scaling) if layers else None
        about = {**model._description(), "scaling": scaling, **summary.model_facts(model)}
        print_json({"kind": "model", **about, "layers": layers, "whole_network": summary.whole_training(model)})
        return
    click.echo(f"{file}: {summary.headline(model)}")
    print_facts(summary.facts_in_words(model))
    if rows := summary.layer_rows(model):
        click.echo()
        print_table(summary.LAYER_HEADINGS, rows)
    click.echo("".join(f"{note}\n" for note in summary.notes(model)))
    print_table([], summary.options_in_words(model).items())


def _inspect_data(files: tuple[str, ...], reading: dict[str, Any], as_json: bool) -> None:
    from deeppre.cpus import available_cpus
    from deeppre.data import Intake, choose_scaling, measure, open_data

    with open_data(files, **reading) as dataset:
        n_rows, width = dataset.shape
        (remark if as_json else click.echo)(dataset.summary())
        statistics = measure(dataset, available_cpus())
        facts = {
            **summary.input_form(Intake.of(dataset)),
            "dtype": str(dataset.dtype),
            "min": float(statistics.low.min()),
            "max": float(statistics.high.max()),
            "mean": float(statistics.mean.mean()),
            "constant_columns": int((statistics.low == statistics.high).sum()),
            "scaling": summary.scaling_in_words(choose_scaling(dataset, statistics, "auto")),
        }
    if as_json:
        print_json({"kind": "data", "samples": n_rows, "features": width, "notes": dataset.notes, **facts})
    else:
        print_facts(facts)
