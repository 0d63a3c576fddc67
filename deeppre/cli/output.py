"""Where results go: tables and JSON to standard output, remarks to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click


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


def print_saved(path: Path, as_json: bool, facts: Mapping[str, Any], in_words: str) -> None:
    if as_json:
        print_json({"out": str(path), **facts})
    else:
        click.echo(f"Saved {path}: {in_words}.")
