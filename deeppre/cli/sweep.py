"""`deeppre sweep`: how the time of training follows the network, the data, the batch and the cores."""

from typing import Any

import click

from deeppre.cli.experiment import Result, cell, deliver, output_paths, print_notes, progress, shared_flags
from deeppre.cli.output import print_table
from deeppre.options import PRECISIONS

HEADINGS = "ran in", "seconds", "one core", "speed-up", "efficiency", "NumPy", "over NumPy"


@click.command()
@click.argument("axes", nargs=-1)
@click.option(
    "--precision",
    type=click.Choice(["auto", *PRECISIONS[:-1]]),
    default="auto",
    help="Of deeppre's products. auto is the fastest for each size; NumPy is always in float32.",
)
@shared_flags
def sweep(axes: tuple[str, ...], out: tuple[str, ...], force: bool, as_json: bool, **options: Any) -> None:
    """Time training by size, as in Figures 7 to 10 of Jin et al.

    AXES are any of network, data, batch, threads and ranks; by default all, which takes about a minute. Each point is
    set against one core and against plain NumPy.
    """
    from deeppre import experiments

    paths = output_paths(out, force)
    with progress() as show:
        result = experiments.sweep(axes, progress=show, **options)
    deliver(result, paths, as_json, _print_tables)


def _print_tables(result: Result) -> None:
    from deeppre.experiments.sweeps import AXES

    machine, sweeps = result["machine"], {axis: result[axis] for axis in AXES if axis in result}
    click.echo(f"{machine['threads']} thread(s) of {machine['cpu']}; NumPy on {machine['numpy_blas']}.\n")
    for axis, points in sweeps.items():
        sizes = {"network": "{visible}x{hidden}", "data": "{rows:,}", "batch": "{batch_size:,}"}
        forms = {axis: sizes.get(axis, "{value}"), **sizes}
        rows = (
            [point["model"], *(form.format(**point) for form in forms.values()), *_cells(point)] for point in points
        )
        print_table(["model", *forms, *HEADINGS], rows)
        click.echo()
    named = {
        f"{axis} {point['value']}": point["reason"] for axis in sweeps for point in sweeps[axis] if point["reason"]
    }
    print_notes(named, any(point["extrapolated"] for points in sweeps.values() for point in points))


def _cells(point: Result) -> list[str]:
    ours, one_core, numpy = (
        cell(point[key], "", key in point["extrapolated"]) for key in ("seconds", "one_core_seconds", "numpy_seconds")
    )
    efficiency = "-" if point["efficiency"] is None else f"{point['efficiency']:.0%}"
    speedups = cell(point["speedup"], "x"), cell(point["speedup_over_numpy"], "x")
    return [point["precision"], ours, one_core, speedups[0], efficiency, numpy, speedups[1]]
