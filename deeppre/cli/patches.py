"""`deeppre patches`: cut random patches from images."""

import inspect
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import command_output, print_saved
from deeppre.patching import DTYPES, patches


def _option(flag: str, help: str, **settings: Any) -> flags.Decorator:
    """A flag with the default of the function's parameter."""
    name = flag.replace("-", "_")
    default = inspect.signature(patches).parameters[name].default
    spelling = f"--{flag}/--no-{flag}" if isinstance(default, bool) else f"--{flag}"
    return click.option(spelling, name, default=default, help=help, **settings)


@click.command("patches")
@click.argument("images", nargs=-1, required=True)
@_option("size", "A patch's height and width in pixels.")
@_option("count", "The number of patches.")
@_option("color", "Keep three channels instead of making the images grey.")
@_option("remove-mean", "Take each patch's own mean from it.")
@_option("whiten", "ZCA whitening.")
@_option(
    "epsilon",
    "The share of the mean variance that whitening adds to every eigenvalue. By default 0.001 per value in a patch.",
    type=float,
)
@_option("squash", "Clip at three standard deviations and map that range to [0.1, 0.9].")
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
