"""`deeppre ablate`: what each optimization step is worth on this machine."""

from contextlib import nullcontext
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import remark


@click.command()
@click.argument("data", nargs=-1)
@click.option("--rungs", help="Only these rungs, with commas between. By default all.")
@click.option("--layers", type=flags.Widths(), help="The widths. By default the input's (1024), 512, 256 and 128.")
@click.option("--batch-size", type=click.IntRange(1), help="Rows per update. By default 200; with --full, 10,000.")
@click.option(
    "--steps", "max_steps", type=click.IntRange(1), help="Updates per layer. By default 50; with --full, 200."
)
@click.option("--repeat", type=click.IntRange(1), help="Time each rung so often, and give the median and the range.")
@click.option("--loader/--no-loader", default=True, help="Whether to compare the loading thread on and off.")
@flags.experiment
@flags.reading
def ablate(
    data: tuple[str, ...],
    reading: dict[str, Any],
    rungs: str | None,
    out: tuple[str, ...],
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Time each optimization step, as in Table I of Jin et al.

    The rungs are baseline, threads, mkl, mkl-fused, native, native-bfloat16, native-int8 and cuda. All train the same
    stack from the same seed, on DATA or else on patches of bundled photographs. It takes about a minute.
    """
    from deeppre import experiments
    from deeppre.cli.experiment import deliver, output_paths, progress
    from deeppre.cli.timing_tables import print_ablation
    from deeppre.data import open_data

    paths = output_paths(out, force, [*data, *flags.label_files(reading)])
    names = None if rungs is None else [name.strip() for name in rungs.split(",")]
    width = options["layers"][0] if options["layers"] else None
    with open_data(data, **reading, width=width) if data else nullcontext() as dataset:
        if dataset is not None:
            remark(dataset.summary())
        with progress() as show:
            result = experiments.ablate(dataset, rungs=names, progress=show, **options)
    deliver(result, paths, as_json, print_ablation)
