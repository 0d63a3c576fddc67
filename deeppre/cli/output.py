"""Where results go: tables and JSON to standard output, remarks to standard error, files to safe names."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from deeppre.errors import UsageError


def remark(text: str) -> None:
    click.echo(text, err=True)


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """With no headings it lists names and their values."""
    lines = [list(map(str, row)) for row in ([headings, *rows] if headings else rows)]
    widths, align = [max(map(len, column)) for column in zip(*lines, strict=True)], str.rjust if headings else str.ljust
    click.echo("\n".join("  ".join(map(align, line, widths)).rstrip() for line in lines))


def print_facts(facts: Mapping[str, Any]) -> None:
    print_table([], ((name.replace("_", " "), f"{v:.6g}" if isinstance(v, float) else v) for name, v in facts.items()))


def choose_output(out: str | None, default: str, force: bool, inputs: Iterable[str | None]) -> Path:
    """The path to write, once it is known to be writable. Without `out` it is the first free name like `default`."""
    if out is None:
        path = next(name for name in names_like(default) if force or not os.path.lexists(name))
    else:
        path = Path(os.path.expanduser(out))
    require_no_input(path, inputs, "--out")
    require_free(path, force)
    return path


def names_like(default: str) -> Iterator[Path]:
    first = Path(default)
    return itertools.chain([first], (first.with_stem(f"{first.stem}-{n}") for n in itertools.count(2)))


def require_no_input(path: Path, inputs: Iterable[str | None], flag: str) -> None:
    """`path` can be written, and doing so would replace none of `inputs`."""
    from deeppre.store.atomic import require_writable

    require_writable(path)
    sources = (os.path.expanduser(source) for source in inputs if source)
    if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in sources):
        raise UsageError(f"{path} is an input of this command, and is never replaced. Give another {flag}.")


def require_free(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise UsageError(f"{path} exists. Give another --out, or replace it with --force.")
