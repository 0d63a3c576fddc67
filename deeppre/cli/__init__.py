"""The `deeppre` command: one file a subcommand. Each imports what is heavy only when it runs, so help is instant."""

import atexit
import gc
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from deeppre import __version__
from deeppre.errors import UsageError

COMMANDS = (
    *("ablate", "doctor", "encode", "evaluate", "export", "finetune", "inspect"),
    *("patches", "predict", "pretrain", "report", "sample", "score", "sweep", "train"),
)
YOUNG_OBJECTS = 100_000  # between searches for cycles. Importing a library makes many objects, and little garbage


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
        from deeppre.cli.ranks import launched_ranks
        from deeppre.training.interrupts import Terminated, termination_raised

        try:
            with warnings.catch_warnings(), termination_raised(then_die=False), launched_ranks(ctx, ctx.obj):
                warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # of damaged metadata
                return super().invoke(ctx)
        except UsageError as error:
            raise Mistake(_with_notes(str(error), error)) from error
        except MemoryError as error:
            raise Mistake(f"There is too little memory ({error}). Use narrower layers or smaller batches.") from error
        except KeyboardInterrupt as stop:
            click.echo(_with_notes("\nInterrupted.", stop), err=True)
            ctx.exit(143 if isinstance(stop, Terminated) else 130)


def _skip_last_collection() -> None:
    """Searching the libraries' objects for cycles takes a fifth of a short command. Triton reports what is left."""
    if "triton" not in sys.modules:
        gc.freeze()


def _with_notes(text: str, error: BaseException) -> str:
    return " ".join([text, *getattr(error, "__notes__", ())])


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(__version__)
def main() -> None:
    """Pretrain sparse autoencoders and RBMs, layer by layer."""
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(_skip_last_collection)
