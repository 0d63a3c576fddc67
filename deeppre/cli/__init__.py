"""The `deeppre` command: one file a subcommand. Each imports what is heavy only when it runs, so help is instant."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from deeppre import __version__
from deeppre.cli.ranks import launched_ranks
from deeppre.errors import UsageError
from deeppre.interrupts import exit_code, termination_raised

COMMANDS = (
    *("ablate", "doctor", "encode", "evaluate", "export", "finetune", "inspect"),
    *("patches", "predict", "pretrain", "report", "sample", "score", "sweep", "train"),
)


class Mistake(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Each command is in the file of its name, which is imported only when the command is run or listed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        values = vars(import_module(f"{__name__}.{name}")).values() if name in COMMANDS else ()
        return next((value for value in values if isinstance(value, click.Command) and value.name == name), None)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS:  # click looks here for the nearest name
            self.commands = {name: click.Command(name) for name in COMMANDS}
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with (
                warnings.catch_warnings(),
                _without_repeats(logging.getLogger("deeppre")),
                termination_raised(then_die=False),
                launched_ranks(ctx, ctx.obj),
            ):
                warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # of damaged metadata
                return super().invoke(ctx)
        except UsageError as error:
            raise Mistake(_with_notes(str(error), error)) from error
        except MemoryError as error:
            raise Mistake(f"There is too little memory ({error}). Use narrower layers or smaller batches.") from error
        except KeyboardInterrupt as stop:
            click.echo(_with_notes("\nInterrupted.", stop), err=True)
            ctx.exit(exit_code(stop))


@contextmanager
def _without_repeats(logger: logging.Logger) -> Iterator[None]:
    """A command may pass the same data through a model several times, and should say what is odd about it once."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def _with_notes(text: str, error: BaseException) -> str:
    return " ".join([text, *getattr(error, "__notes__", ())])


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(__version__)
def main() -> None:
    """Pretrain sparse autoencoders and RBMs, layer by layer."""
