"""The `deeppre` command: one file a subcommand. Each imports what is heavy only when it runs, so help is instant."""

import warnings
from typing import Any

import click

from deeppre.cli.doctor import doctor
from deeppre.cli.encode import encode
from deeppre.cli.inspect import inspect
from deeppre.cli.patches import patches_command
from deeppre.cli.pretrain import pretrain
from deeppre.errors import UsageError


class Mistake(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # of damaged metadata
                return super().invoke(ctx)
        except UsageError as error:
            raise Mistake(str(error)) from error
        except MemoryError as error:
            raise Mistake(f"There is too little memory ({error}). Use narrower layers or smaller batches.") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(130)


@click.group(
    cls=Commands,
    commands=[pretrain, patches_command, encode, inspect, doctor],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(package_name="deeppre")
def main() -> None:
    """Pretrain sparse autoencoders and RBMs, layer by layer."""
