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

FASTA = (".fasta", ".fa", ".fas", ".faa", ".afa")


@click.command()
@click.argument("model")
@click.option("--count", type=click.IntRange(1), default=100, help="How many rows to draw.")
@click.option("--steps", type=click.IntRange(1), default=SAMPLING_STEPS, help="Gibbs steps of each row's chain.")
@click.option(
    "--temperatures",
    type=click.IntRange(1),
    default=1,
    help="Above 1, use parallel tempering: each chain has replicas at this many temperatures.",
)
@click.option(
    "--means/--states",
    default=None,
    help="Give the visible units' means, or draw their states. By default only a picture has means.",
)
@flags.declared("engine", "n_jobs", "random_state")
@click.option(
    "--out",
    help="The .npy, .csv, .parquet, .fasta or .png file to write. By default samples.png for images, samples.fasta "
    "for an alignment, samples.csv for a table of categories, and otherwise samples.npy.",
)
@flags.force
@flags.as_json
def sample(
    model: str,
    count: int,
    steps: int,
    temperatures: int,
    means: bool | None,
    out: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Draw rows from the RBM, or the stack of RBMs, in MODEL.

    Softmax units give one-hot rows in a .npy file, their categories in a table, and sequences in a FASTA file.
    """
    from deeppre.cli.applying import loaded
    from deeppre.data import as_dataset
    from deeppre.estimators.judging import feature_names_of
    from deeppre.store.results import ENDINGS, write_results
    from deeppre.visual.mosaics import is_image, save_mosaic, shape_of

    if out and Path(out).suffix.lower() not in (*ENDINGS, *FASTA, ".png"):
        raise UsageError(f"Samples cannot be written to {out}. End --out with {', '.join(ENDINGS)}, .fasta or .png.")
    seed = choose_seed(options.pop("random_state"))
    estimator = loaded(model, "sample", options)
    shape, is_softmax = shape_of(estimator), estimator._layers()[0].model.visible_units.name == "softmax"
    encoding = (
        estimator.encoding_ if is_softmax and estimator.encoding_ and estimator.encoding_.is_categorical else None
    )
    is_alignment = bool(encoding and encoding.alphabet and not encoding.names)
    default = ".fasta" if is_alignment else ".csv" if encoding else ".png" if is_image(shape) else ".npy"
    path = command_output(out, f"samples{default}", force, [model])
    ending = Path(path).suffix.lower()
    if ending in FASTA and (means or not is_alignment):
        raise UsageError("Only the states of a model of an alignment are sequences. End --out with .csv or .npy.")
    decode = is_softmax and not means and ending not in (".npy", ".png")
    means = ending == ".png" if means is None else means

    rows = estimator.sample(
        count, n_steps=steps, n_temperatures=temperatures, means=means, decode=decode, random_state=seed
    )
    if ending == ".png":
        save_mosaic(rows, shape, path)
    elif ending in FASTA:
        with writing(path) as file:
            file.writelines(f">sample_{n}\n{''.join(row)}\n".encode() for n, row in enumerate(rows.tolist(), 1))
    else:
        names = feature_names_of(estimator)
        if decode:
            names = encoding.column_names if encoding else [f"x{n}" for n in range(rows.shape[1])]
        values = rows.astype(np.uint8) if rows.dtype == bool and ending != ".npy" else rows
        write_results(path, as_dataset(np.zeros((count, 1))), names, [values])
    facts = {"samples": count, "features": rows.shape[1], "steps": steps, "seed": seed}
    print_saved(path, as_json, facts, f"{count} samples after {steps} Gibbs steps; seed {seed}")
