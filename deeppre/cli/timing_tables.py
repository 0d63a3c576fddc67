"""The tables that `deeppre ablate` and `deeppre sweep` print."""

import click

from deeppre.cli.output import print_table
from deeppre.experiments.ablation import tables_of
from deeppre.experiments.conditions import Result, figure
from deeppre.experiments.sweeps import AXES

SWEEP_HEADINGS = "ran in", "seconds", "one core", "speed-up", "efficiency", "NumPy", "over NumPy"


def print_ablation(result: Result) -> None:
    layers, threads = ",".join(map(str, result["layers"])), result["machine"]["threads"]
    click.echo(
        f"Layers of {layers}, each {result['steps']:,} step(s) of {result['batch_size']:,} rows; "
        f"{threads} thread(s) of {result['machine']['cpu']}."
    )
    if result["repeat"]:
        click.echo(f"Times are medians of {result['repeat']} turn(s).")
    for table in tables_of(result):
        click.echo()
        _print_rungs(table, threads // 2, has_range=bool(result["repeat"]))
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
                _cell(way["seconds"]),
                _cell(way["speedup"], "x"),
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
    _print_notes(reasons, any(rung["extrapolated"] for rung in rungs))


def _print_rungs(table: Result, half: int, has_range: bool) -> None:
    def timing(rung: Result) -> list[str]:
        seconds = _cell(rung["seconds"], "", rung["extrapolated"])
        if has_range and rung["seconds"]:
            seconds += f" ({figure(rung['fastest_seconds'])}-{figure(rung['slowest_seconds'])})"
        return [seconds, _cell(rung["speedup"], "x")]

    rows = [
        [
            rung["name"],
            *timing(rung),
            _cell(rung["operations_per_second"] and rung["operations_per_second"] / 1e9),
            "-" if rung["cost"] is None else f"{rung['cost']:#.5g}",
            *(timing(table["half_cores"][place]) if half else ()),
        ]
        for place, rung in enumerate(table["rungs"])
    ]
    halves = [f"seconds on {half}", f"speed-up on {half}"] if half else []
    print_table([table["model"], "seconds", "speed-up", "Gop/s", "cost", *halves], rows)


def print_sweeps(result: Result) -> None:
    machine, sweeps = result["machine"], {axis: result[axis] for axis in AXES if axis in result}
    click.echo(f"{machine['threads']} thread(s) of {machine['cpu']}; NumPy on {machine['numpy_blas']}.\n")
    for axis, points in sweeps.items():
        sizes = {"network": "{visible}x{hidden}", "data": "{rows:,}", "batch": "{batch_size:,}"}
        forms = {axis: sizes.get(axis, "{value}"), **sizes}
        rows = (
            [point["model"], *(form.format(**point) for form in forms.values()), *_cells(point)] for point in points
        )
        print_table(["model", *forms, *SWEEP_HEADINGS], rows)
        for point in (point for point in points if point.get("serial_share")):
            click.echo(
                f"On {point['cores']} threads, {point['serial_share']:.1%} of the {point['model']}'s whole fit is "
                f"serial, so no number of cores can be more than {figure(point['speedup_limit'])} times as fast as one."
            )
        click.echo()
    named = {
        f"{axis} {point['value']}": point["reason"] for axis in sweeps for point in sweeps[axis] if point["reason"]
    }
    _print_notes(named, any(point["extrapolated"] for points in sweeps.values() for point in points))


def _cells(point: Result) -> list[str]:
    ours, one_core, numpy = (
        _cell(point[key], "", key in point["extrapolated"]) for key in ("seconds", "one_core_seconds", "numpy_seconds")
    )
    efficiency = "-" if point["efficiency"] is None else f"{point['efficiency']:.0%}"
    speedups = _cell(point["speedup"], "x"), _cell(point["speedup_over_numpy"], "x")
    return [point["precision"], ours, one_core, speedups[0], efficiency, numpy, speedups[1]]


def _cell(value: float | None, unit: str = "", extrapolated: bool = False) -> str:
    return "-" if value is None else f"{'~' if extrapolated else ''}{figure(value)}{unit}"


def _print_notes(reasons: dict[str, str | None], extrapolated: bool) -> None:
    for name, reason in reasons.items():
        if reason:
            click.echo(f"{name} did not run: {reason}")
    if extrapolated:
        click.echo("~ is extrapolated from fewer steps. To measure it all, give --limit inf.")
