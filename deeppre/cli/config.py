"""Config files, which stand in for flags."""

import difflib
import tomllib
from collections.abc import Iterable
from typing import Any, BinaryIO, cast

import click
from click.core import ParameterSource

from deeppre.cli.flags import Declared, Widths
from deeppre.errors import UsageError


def _read_config(ctx: click.Context, config: click.Parameter, file: BinaryIO | None) -> None:
    """A key is a flag without its dashes, or an option's Python name. A table holds one command's own keys."""
    if file is None:
        return

    try:
        table = tomllib.load(file)
    except ValueError as error:
        raise UsageError(f"{file.name} is not valid TOML ({error}). Correct that line.") from error
    commands = cast(click.Group, ctx.find_root().command).list_commands(ctx)
    sections = {key: table.pop(key) for key in list(table) if key in commands and isinstance(table[key], dict)}
    table |= sections.get(str(ctx.command.name), {})
    params = [param for param in ctx.command.params if param is not config]
    known = {key.lstrip("-").replace("_", "-"): param for param in params for key in (str(param.name), *param.opts)}
    ctx.default_map = {}
    for key, value in table.items():
        if (param := known.get(key.replace("_", "-"))) is None:
            near = difflib.get_close_matches(key, known, 1)
            remedy = f"Did you mean {near[0]!r}?" if near else "Its keys are the flags that --help lists."
            raise UsageError(f"{file.name} has the unknown key {key!r}. {remedy}")
        if isinstance(param.type, Widths) and isinstance(value, list | str):
            value = param.type.convert(value, param, ctx)
        if param.multiple or param.nargs < 0:
            value = [str(each) for each in (value if isinstance(value, list) else [value])]
        elif not isinstance(param, Declared):
            value = str(value)  # parsed as if it had been typed
        else:
            param.option.require(value, f"{key} in {file.name}")
        ctx.default_map[str(param.name)] = value


config_flag = click.option(
    "--config",
    type=click.File("rb"),
    is_eager=True,
    expose_value=False,
    callback=_read_config,
    help="A TOML file of these options. Flags override it.",
)


def prefer_typed_length(options: dict[str, Any]) -> None:
    """`--epochs` replaces a config file's `steps`, and the other way round."""
    sources = {click.get_current_context().get_parameter_source(name): name for name in ("n_iter", "max_steps")}
    if ParameterSource.COMMANDLINE in sources and ParameterSource.DEFAULT_MAP in sources:
        options[sources[ParameterSource.DEFAULT_MAP]] = None


def take_options(given: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Take a model's options out of a command's arguments."""
    options = {name: given.pop(name) for name in names if name in given}
    prefer_typed_length(options)
    return options
