"""Where results go: files to --out, tables and JSON to standard output, remarks to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from deeppre.errors import UsageError
from deeppre.store.outputs import Output, choose_output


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


def command_output(
    out: str | None, default: str, force: bool, inputs: Iterable[str | None], is_folder: bool = False
) -> Output:
    """`choose_output` for the present command."""
    return failing_if_moved(choose_output(out, default, force, inputs, is_folder))


def failing_if_moved(output: Output) -> Output:
    """A script would go on to read another's file at --out. So the command does all its work, and then fails."""

    def check() -> None:
        if output.instead_of:
            raise UsageError(f"The result is in {output}, and not in {output.instead_of}, which is another's.")

    click.get_current_context().call_on_close(check)
    return output


def print_saved(path: Output, as_json: bool, facts: Mapping[str, Any], in_words: str) -> None:
    if as_json:
        print_json({"out": str(path), **facts})
    else:
        click.echo(f"Saved {path}: {in_words}.")
