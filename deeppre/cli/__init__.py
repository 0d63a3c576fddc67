"""The `deeppre` command: one file a subcommand. Each imports what is heavy only when it runs, so help is instant."""

import atexit
import gc
import pkgutil
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from deeppre.cli.ranks import launched_ranks
from deeppre.errors import UsageError
from deeppre.training.interrupts import Terminated, termination_raised


class Mistake(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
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


def _commands() -> list[click.Command]:
    """Each file's command of its own name."""
    return [
        value
        for _, name, _ in pkgutil.iter_modules(__path__)
        for value in vars(import_module(f"{__name__}.{name}")).values()
        if isinstance(value, click.Command) and value.name == name
    ]


@click.group(
    cls=Commands,
    commands=_commands(),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(package_name="deeppre")
def main() -> None:
    """Pretrain sparse autoencoders and RBMs, layer by layer."""
    atexit.register(_skip_last_collection)
