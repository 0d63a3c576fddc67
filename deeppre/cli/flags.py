"""The flags that commands share."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import click

from deeppre.errors import UsageError
from deeppre.models.stack import StackOptions
from deeppre.options import Option, options_of

Decorator = Callable[[Any], Any]
HELD_OUT = 4096  # the most rows that a training command holds out by default


class Widths(click.ParamType):
    name = "widths"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        if not isinstance(value, str):
            return [None if width == "auto" else width for width in value]
        try:
            return [None if width.strip() == "auto" else int(width) for width in value.split(",")]
        except ValueError:
            raise UsageError(
                f"--layers takes widths with commas between, as in 784,400 or auto,400, not {value!r}."
            ) from None


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


class Declared(click.Option):
    """The flag of a declared option."""

    def __init__(self, *arguments: Any, option: Option, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.option = option


def _flag(name: str, option: Option) -> Decorator:
    def check(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        option.require(value, f"--{option.flag}")
        return value

    kind = option.rule.parsed_as
    return click.option(
        f"--{option.flag}/--no-{option.flag}" if kind is bool else f"--{option.flag}",
        name,
        cls=Declared,
        option=option,
        type=click.Choice(kind) if isinstance(kind, tuple) else Widths() if kind is list else kind,
        default=option.default,
        show_default="auto,256,128" if kind is list else True,
        help=option.help,
        callback=check,
    )


def declared(*names: str, of: Mapping[str, Option] | None = None, without: Collection[str] = ()) -> Decorator:
    """The flags of these options, or of all that have one: a stack's by default. They keep their Python names."""
    options = of or options_of(StackOptions)
    chosen = [name for name in names or options if options[name].flag and name not in without]
    return together(*(_flag(name, options[name]) for name in chosen))


array_choice = together(
    click.option("--key", help="The array to use, where the data file holds several."),
    click.option(
        "--samples",
        type=click.Choice(["first", "last", "tokens"]),
        help="The axis along which the samples lie. tokens is all but the last, as in (sequences, tokens, width).",
    ),
)


def reading(command: Callable[..., None]) -> Any:
    """The flags that say how data is read. The command gets them as `reading`, keywords for `open_data`."""

    @array_choice
    @click.option("--index-base", type=click.IntRange(0, 1), help="The index of the first feature in a libsvm file.")
    @click.option(
        "--label",
        multiple=True,
        help="The column (a name, a position from 0, first or last), array or file that holds the labels. "
        "Repeat it for several files.",
    )
    @click.option("--drop", multiple=True, help="Columns of a table to leave out, with commas between.")
    @click.option("--keep", multiple=True, help="Columns that are features although they look like a label or an id.")
    @click.option("--header/--no-header", default=None, help="Whether a text table's first row holds names.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of a text table's numbers.")
    @functools.wraps(command)
    def gathered(label: tuple[str, ...], **options: Any) -> None:
        chosen = {name: options.pop(name) for name in ("key", "samples", "header", "decimal")}
        chosen["label"] = label_of(label)
        for name in "drop", "keep":
            chosen[name] = [column for columns in options.pop(name) for column in columns.split(",")]
        chosen["index_base"] = options.pop("index_base")
        command(reading=chosen, **options)

    return gathered


def label_of(given: tuple[str, ...]) -> str | tuple[str, ...] | None:
    """A repeatable flag's values, as `open_data` takes its `label`."""
    return given[0] if len(given) == 1 else given or None


def label_files(reading: dict[str, Any]) -> list[str]:
    """What `--label` names. Any of it may be a file, and so an input that no output may replace."""
    return [reading["label"]] if isinstance(reading["label"], str) else list(reading["label"] or ())


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
force = click.option("--force", is_flag=True, help="Replace the file named by --out.")


def output(what: str, default: str) -> Decorator:
    """The command gets `out` and `force`."""
    help = f"The {what} to write. By default {default}, or the next free name like it."
    return together(click.option("--out", help=help), force)


holdout = click.option(
    "--holdout",
    type=click.IntRange(0),
    help=f"How many rows to hold out and measure the result on. By default a tenth, at most {HELD_OUT}.",
)
only = click.option("--only", help="Train on the rows with this label alone, as on normal rows for anomaly scores.")
normal = click.option(
    "--normal", help="The label of normal rows, whose anomaly scores are then set against the others'."
)
weighting = together(
    click.option("--sample-weight", metavar="FILE", help="A file with the weight of each row, for an RBM."),
    click.option(
        "--reweight",
        metavar="IDENTITY",
        type=click.FloatRange(0, 1),
        help="Weight each sequence by 1/n, where n sequences are at least this identical to it, as in 0.8.",
    ),
)
running = declared("patch_input", "memory", "engine", "n_jobs")
experiment = together(
    click.option("--full", is_flag=True, help="Run the paper's sizes, which takes many minutes."),
    click.option(
        "--model", "models", type=click.Choice(["autoencoder", "rbm"]), help="Only this model. By default both."
    ),
    click.option("--threads", "n_jobs", type=click.IntRange(1), help="What counts as all cores. By default, all CPUs."),
    click.option(
        "--seed", "random_state", type=click.IntRange(0), default=0, help="Fixes the data, weights and sampling."
    ),
    click.option("--limit", type=float, help="Seconds past which a time is extrapolated; inf measures all."),
    click.option("--out", multiple=True, help="A .json, .csv, .png, .svg or .pdf file to write. Repeat for more."),
    force,
    as_json,
)


def applying(default_out: str, endings: str = ".npy, .csv or .parquet") -> Decorator:
    """Of a command that passes DATA through MODEL."""
    arguments = click.argument("model"), click.argument("data", nargs=-1, required=True)
    return together(*arguments, reading, running, output(f"{endings} file", default_out), as_json)


def fitting(default_out: str) -> Decorator:
    """Of a command that trains one model. It gets `data`, `reading`, `holdout`, `out`, `force` and `as_json`."""
    data = click.argument("data", nargs=-1, required=True)
    return together(data, reading, holdout, output("model file", default_out), as_json)
