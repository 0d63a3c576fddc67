"""`deeppre ablate`: what each optimization step is worth on this machine."""

from contextlib import nullcontext
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.experiment import Result, cell, deliver, output_paths, print_notes, progress, shared_flags
from deeppre.cli.output import print_table, remark


@click.command()
@click.argument("data", nargs=-1)
@click.option("--rungs", help="Only these rungs, with commas between. By default all.")
@click.option("--layers", type=flags.Widths(), help="The widths. By default the input's (1024), 512, 256 and 128.")
@click.option("--batch-size", type=click.IntRange(1), help="Rows per update. By default 200; with --full, 10,000.")
@click.option(
    "--steps", "max_steps", type=click.IntRange(1), help="Updates per layer. By default 50; with --full, 200."
)
@click.option("--loader/--no-loader", default=True, help="Whether to compare the loading thread on and off.")
@shared_flags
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
    from deeppre.data import open_data

    paths = output_paths(out, force, [*data, *flags.label_files(reading)])
    names = None if rungs is None else [name.strip() for name in rungs.split(",")]
    width = options["layers"][0] if options["layers"] else None
    with open_data(data, **reading, width=width) if data else nullcontext() as dataset:
        if dataset is not None:
            remark(dataset.summary())
        with progress() as show:
            result = experiments.ablate(dataset, rungs=names, progress=show, **options)
    deliver(result, paths, as_json, _print_tables)


def _print_tables(result: Result) -> None:
    from deeppre.experiments.ablation import tables_of

    layers, threads = ",".join(map(str, result["layers"])), result["machine"]["threads"]
    click.echo(
        f"Layers of {layers}, each {result['steps']:,} step(s) of {result['batch_size']:,} rows; "
        f"{threads} thread(s) of {result['machine']['cpu']}."
    )
    for table in tables_of(result):
        click.echo()
        _print_rungs(table, threads // 2)
        if table["cost_spread"] is not None:
            early = f" after {table['cost_steps']} step(s) a layer" if table["cost_steps"] < result["steps"] else ""
            click.echo(
                f"The costs{early} lie within {table['cost_spread']:.2%} of each other; "
                f"untrained, the cost is {table['untrained_cost']:.5g}."
            )
    if ways := [way for way in result["loader"] if way["seconds"]]:
        click.echo(f"\nThe first layer, on {ways[0]['rows']:,} rows from a file, in {ways[0]['precision']}:")
        rows = (
            [
                way["name"],
                cell(way["seconds"]),
                cell(way["speedup"], "x"),
                f"{way['wait_seconds'] / way['seconds']:.1%}",
            ]
            for way in ways
        )
        print_table(["loader", "seconds", "speed-up", "waiting"], rows)
    click.echo()
    reasons = {rung["name"]: rung["reason"] for rung in result["rungs"]}
    if result["loader"]:
        reasons["The loader comparison"] = result["loader"][0]["reason"]
    rungs = (rung for table in tables_of(result) for rung in table["rungs"] + table["half_cores"])
    print_notes(reasons, any(rung["extrapolated"] for rung in rungs))


def _print_rungs(table: Result, half: int) -> None:
    def timing(rung: Result) -> list[str]:
        return [cell(rung["seconds"], "", rung["extrapolated"]), cell(rung["speedup"], "x")]

    rows = [
        [
            rung["name"],
            *timing(rung),
            cell(rung["operations_per_second"] and rung["operations_per_second"] / 1e9),
            "-" if rung["cost"] is None else f"{rung['cost']:#.5g}",
            *(timing(table["half_cores"][place]) if half else ()),
        ]
        for place, rung in enumerate(table["rungs"])
    ]
    halves = [f"seconds on {half}", "speed-up"] if half else []
    print_table([table["model"], "seconds", "speed-up", "Gop/s", "cost", *halves], rows)
