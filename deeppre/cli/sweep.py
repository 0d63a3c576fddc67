"""`deeppre sweep`: how the time of training follows the network, the data, the batch and the cores."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.options import PRECISIONS


@click.command()
@click.argument("axes", nargs=-1)
@click.option(
    "--precision",
    type=click.Choice(["auto", *PRECISIONS[:-1]]),
    default="auto",
    help="Of deeppre's products. auto is the fastest for each size; NumPy is always in float32.",
)
@flags.experiment
def sweep(axes: tuple[str, ...], out: tuple[str, ...], force: bool, as_json: bool, **options: Any) -> None:
    """Time training by size, as in Figures 7 to 10 of Jin et al.

    AXES are any of network, data, batch, threads and ranks; by default all, which takes about a minute. Each point is
    set against one core and against plain NumPy.
    """
    from deeppre import experiments
    from deeppre.cli.experiment import deliver, output_paths, progress
    from deeppre.cli.timing_tables import print_sweeps

    paths = output_paths(out, force)
    with progress() as show:
        result = experiments.sweep(axes, progress=show, **options)
    deliver(result, paths, as_json, print_sweeps)
