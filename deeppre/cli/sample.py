"""`deeppre sample`: draw new rows from an RBM or a deep belief network."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from deeppre.cli import flags
from deeppre.cli.output import command_output, print_saved
from deeppre.errors import UsageError
from deeppre.options import SAMPLING_STEPS
from deeppre.seeds import choose_seed
from deeppre.store.outputs import writing


@click.command()
@click.argument("model")
@click.option("--count", type=click.IntRange(1), default=100, help="How many rows to draw.")
@click.option("--steps", type=click.IntRange(1), default=SAMPLING_STEPS, help="Gibbs steps of each row's chain.")
@click.option(
    "--means/--states",
    default=None,
    help="Give the visible units' means, or draw their states. By default a picture has means and an array states.",
)
@flags.declared("engine", "n_jobs", "random_state")
@click.option(
    "--out", help="The .npy or .png file to write. By default samples.png for images, and otherwise samples.npy."
)
@flags.force
@flags.as_json
def sample(
    model: str, count: int, steps: int, means: bool | None, out: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Draw rows from the RBM, or the stack of RBMs, in MODEL."""
    from deeppre.cli.applying import loaded
    from deeppre.visual.mosaics import is_image, save_mosaic, shape_of

    if out and Path(out).suffix.lower() not in (".npy", ".png"):
        raise UsageError(f"Samples are written as .npy or .png, so not to {out}. Give --out one of those endings.")
    seed = choose_seed(options.pop("random_state"))
    estimator = loaded(model, "sample", options)
    shape = shape_of(estimator)
    path = command_output(out, "samples.png" if is_image(shape) else "samples.npy", force, [model])
    picture = Path(path).suffix.lower() == ".png"
    rows = estimator.sample(count, n_steps=steps, means=picture if means is None else means, random_state=seed)
    if picture:
        save_mosaic(rows, shape, path)
    else:
        with writing(path) as file:
            np.save(file, rows)
    facts = {"samples": count, "features": rows.shape[1], "steps": steps, "seed": seed}
    print_saved(path, as_json, facts, f"{count} samples after {steps} Gibbs steps; seed {seed}")
