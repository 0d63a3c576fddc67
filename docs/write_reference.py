"""Writes reference.md from the declarations of the options and the commands. `make docs` runs it."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

import deeppre
from deeppre.cli import main
from deeppre.cli.flags import Declared
from deeppre.options import Option, options_of

INTRODUCTION = """# Options and commands

This page is generated from the code by `make docs`. An option has one meaning in Python, on the command line and in a
[config file](running.md#config-files). Its default is in brackets, as the first of any choices. Where there is none, it
is off, or deeppre [chooses it for the data](models.md#defaults). A switch has an opposite, such as `--no-tied`.

Each option is listed once, under the first class that has it. A `Stack` takes those of its layers.

## Training
"""
COMMANDS = """
## Commands

`--help` explains each flag. Commands that read data take [the flags for arrays](data.md#files) and
[for tables](tables.md#reading-a-table). Those that write a file take [`--out` and `--force`](running.md#output-files).
`--json` prints the result as one JSON object.
"""
USUAL_FLAGS = set(re.findall(r"--[\w-]+", COMMANDS)) | {"--key", "--samples", "--index-base"}
USUAL_FLAGS |= {"--label", "--drop", "--keep", "--header", "--decimal"}
SHARED = "SparseAutoencoder", "RBM", "StackClassifier", "BackpropClassifier"


def entry(name: str, option: Option) -> str:
    names = f"`{name}`" + (f", `--{option.flag}`" if option.flag else "")
    choices = option.rule.parsed_as if isinstance(option.rule.parsed_as, tuple) else ()
    if choices:
        values = "/".join([option.default, *(choice for choice in choices if choice != option.default)])
    else:
        values = "" if option.default is None or option.default is False else str(option.default).strip("()")
    return f"- {names}{f' ({values})' if values else ''}: {option.help}"


def option_sections() -> Iterator[str]:
    declared = {name: options_of(getattr(deeppre, name)) for name in deeppre.ESTIMATORS}
    shared = {
        name: option for name, option in declared["RBM"].items() if all(name in declared[each] for each in SHARED)
    }
    listed = list(shared.values())
    yield from (entry(name, option) for name, option in shared.items())
    for estimator, options in declared.items():
        yield f"\n## {estimator}\n"
        own = {name: option for name, option in options.items() if option not in listed}
        yield from (entry(name, option) for name, option in own.items())
        listed += own.values()


def command_lines(command: click.Command, name: str) -> Iterator[str]:
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from command_lines(command.get_command(context, inner), f"{name} {inner}")
        return
    own = [f"`{p.opts[0]}`" for p in command.params if isinstance(p, click.Option) and not isinstance(p, Declared)]
    flags = ", ".join(flag for flag in own if flag.strip("`") not in USUAL_FLAGS)
    summary = " ".join(inspect.cleandoc(command.help or "").split("\n\n")[0].split())
    yield f"- `{name}`: {summary}" + (f" It also takes {flags}." if flags else "")


def page() -> str:
    return "\n".join([INTRODUCTION, *option_sections(), COMMANDS, *command_lines(main, "deeppre"), ""])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), "utf-8")
