"""What `deeppre ablate` and `deeppre sweep` share: their progress, and the files that they write."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console

from deeppre.cli.output import command_output, print_json, remark
from deeppre.experiments import save
from deeppre.experiments.conditions import Result
from deeppre.experiments.files import format_of
from deeppre.store.outputs import Output


def output_paths(names: Iterable[str], force: bool, inputs: Iterable[str] = ()) -> list[Output]:
    """Checked before anything is measured."""
    return [command_output(name, name, force, inputs) for name in names if format_of(name)]


@contextmanager
def progress() -> Iterator[Callable[[str], object]]:
    """One changing line on a terminal; in a log, each different line once."""
    if sys.stderr.isatty():
        with Console(stderr=True).status("Starting") as status:
            yield status.update
    else:
        yield functools.cache(remark)


def deliver(result: Result, paths: list[Output], as_json: bool, print_tables: Callable[[Result], None]) -> None:
    """Printing comes first, so that a full disk does not lose the measurements."""
    if as_json:
        print_json(result)
    else:
        print_tables(result)
    for path in paths:
        save(result, path)
        remark(f"Saved {path}.")
