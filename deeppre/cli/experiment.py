"""What `deeppre ablate` and `deeppre sweep` share: flags, progress, and the files that they write."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_json, remark
from deeppre.store.names import choose_output

Result = dict[str, Any]


shared_flags = flags.together(
    click.option("--full", is_flag=True, help="Run the paper's sizes, which takes many minutes."),
    click.option(
        "--model", "models", type=click.Choice(["autoencoder", "rbm"]), help="Only this model. By default both."
    ),
    click.option("--threads", "n_jobs", type=click.IntRange(1), help="What counts as all cores. By default, all CPUs."),
    click.option(
        "--seed", "random_state", type=click.IntRange(0), default=0, help="Fixes the data, weights and draws."
    ),
    click.option("--limit", type=float, help="Seconds past which a time is extrapolated; inf measures all."),
    click.option("--out", multiple=True, help="A .json, .csv, .png, .svg or .pdf file to write. Repeat for more."),
    flags.force,
    flags.as_json,
)


def output_paths(names: Iterable[str], force: bool, inputs: Iterable[str] = ()) -> list[Path]:
    """Checked before anything is measured."""
    from deeppre.experiments.files import format_of

    return [choose_output(name, name, force, inputs) for name in names if format_of(name)]


@contextmanager
def progress() -> Iterator[Callable[[str], object]]:
    """One changing line on a terminal; in a log, each different line once."""
    if sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status("Starting") as status:
            yield status.update
    else:
        yield functools.cache(remark)


def deliver(result: Result, paths: list[Path], as_json: bool, print_tables: Callable[[Result], None]) -> None:
    """Printing comes first, so that a full disk does not lose the measurements."""
    from deeppre.experiments import save

    print_json(result) if as_json else print_tables(result)
    for path in paths:
        save(result, path)
        remark(f"Saved {path}.")


def cell(value: float | None, unit: str = "", extrapolated: bool = False) -> str:
    from deeppre.experiments.conditions import figure

    return "-" if value is None else f"{'~' if extrapolated else ''}{figure(value)}{unit}"


def print_notes(reasons: dict[str, str | None], extrapolated: bool) -> None:
    for name, reason in reasons.items():
        if reason:
            click.echo(f"{name} did not run: {reason}")
    if extrapolated:
        click.echo("~ is extrapolated from fewer steps. To measure it all, give --limit inf.")
