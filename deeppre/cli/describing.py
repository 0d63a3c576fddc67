"""What `deeppre inspect` says of a model, of images, and of other data."""

from typing import Any

import click

from deeppre.cli.output import print_facts, print_json, print_table, remark
from deeppre.cpus import available_cpus
from deeppre.data import InputSchema, choose_scaling, measure, open_data
from deeppre.data.sets import pictures_at
from deeppre.estimators import summary
from deeppre.estimators.loading import load


def describe_model(file: str, as_json: bool) -> None:
    model = load(file)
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
    print_table([], [*summary.options_in_words(model).items(), ("other options", "default")])
    headings, settings = summary.settings_table(model)
    if settings:
        click.echo()
        print_table(headings, settings)


def describe_images(files: tuple[str, ...], as_json: bool) -> bool:
    """Describes them if they are images of several sizes, which make no set of samples."""
    pictures = pictures_at(files)
    shapes = sorted({picture.shape for picture in pictures}, key=lambda shape: (shape[0] * shape[1], shape))
    if len(shapes) < 2:
        return False
    facts = {"images": len(pictures), "in_color": sum(picture.color for picture in pictures)}
    sizes = {"smallest": list(shapes[0]), "largest": list(shapes[-1])}
    if as_json:
        print_json({"kind": "images", **facts, **sizes})
    else:
        print_facts(facts | {name: f"{height} high, {width} wide" for name, (height, width) in sizes.items()})
        click.echo("Their sizes differ, so `deeppre pretrain` cuts patches from them.")
    return True


def describe_data(files: tuple[str, ...], reading: dict[str, Any], as_json: bool) -> None:
    with open_data(files, **reading) as dataset:
        n_rows, width = dataset.shape
        (remark if as_json else click.echo)(dataset.summary())
        statistics = measure(dataset, available_cpus())
        facts = {
            **summary.input_form(InputSchema.of(dataset)),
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
