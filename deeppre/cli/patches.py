"""`deeppre patches`: cut random patches from images."""

import inspect
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import command_output, print_saved
from deeppre.options import options_of
from deeppre.options.patches import PatchOptions
from deeppre.patching import DTYPES, patches


def _option(flag: str, help: str, **settings: Any) -> flags.Decorator:
    """A flag with the default of the function's parameter."""
    return click.option(f"--{flag}", default=inspect.signature(patches).parameters[flag].default, help=help, **settings)


@click.command("patches")
@click.argument("images", nargs=-1, required=True)
@_option("size", "A patch's height and width in pixels.")
@flags.declared(of=options_of(PatchOptions))
@_option("dtype", "uint8 stores the squashed values times 255, in a quarter of the space.", type=click.Choice(DTYPES))
@flags.array_choice
@flags.declared("n_jobs", "random_state")
@flags.output("HDF5 file", "patches.h5")
@flags.as_json
def patches_command(images: tuple[str, ...], out: str | None, as_json: bool, **options: Any) -> None:
    """Cut random patches from IMAGES.

    They are image files, folders of them, or files of image arrays.
    """
    from deeppre.seeds import choose_seed

    path = command_output(out, "patches.h5", options["force"], images)
    seed = options["random_state"] = choose_seed(options["random_state"])
    with patches(images, out=path, **options) as dataset:
        n_rows, width = dataset.shape
    facts = {"samples": n_rows, "features": width, "seed": seed}
    print_saved(path, as_json, facts, f"{n_rows} samples x {width} features, {dataset.dtype}; seed {seed}")
