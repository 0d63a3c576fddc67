"""`deeppre pretrain`: train a stack, say how good it is, and save it."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from deeppre.cli import flags
from deeppre.cli.config import config_flag, prefer_typed_length
from deeppre.cli.fitting import HELD_OUT, hold_out, holdout_flag, only_flag, run_facts
from deeppre.cli.output import print_json, print_table, remark
from deeppre.engines import choose_engine
from deeppre.errors import UsageError

if TYPE_CHECKING:
    import numpy as np

    from deeppre.core.stack import Stack
    from deeppre.data import Dataset

OUT = "stack.h5"
TELLING_ROWS = 100  # on fewer, a sound model may keep no variance by chance
COLUMNS = {
    "layer": "{layer}",
    "units": "{visible} > {hidden}",
    "ran on": "{engine} {precision}",
    "steps": "{steps:,}",
    "cost": "{cost:.4g}",
    "variance kept": "{variance_kept:.1%}",
    "mean activation": "{mean_activation:.3f}",
    "dead units": "{dead_units}",
    "rows/s": "{rows_per_second:,.0f}",
}


@click.command()
@click.argument("data", nargs=-1)
@flags.declared(without=["patch_input"])
@flags.reading
@click.option(
    "--patches", type=click.IntRange(1), help="How many patches to cut from images. By default up to 262,144."
)
@click.option("--color", is_flag=True, help="Keep three channels in patches that are cut from DATA.")
@click.option("--whiten", is_flag=True, help="Whiten patches that are cut from DATA.")
@holdout_flag
@only_flag
@flags.output("model file", OUT)
@click.option("--pictures/--no-pictures", default=True, help="Save the filters and the learning curves beside it.")
@config_flag
@flags.as_json
def pretrain(
    data: tuple[str, ...],
    reading: dict[str, Any],
    patches: int | None,
    color: bool,
    whiten: bool,
    holdout: int | None,
    only: str | None,
    out: str | None,
    pictures: bool,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a stack, layer by layer, and save it.

    DATA is one or more files (HDF5, .npy, .npz, MATLAB, IDX, libsvm, CSV and other text, ARFF, Parquet), images or
    folders of images. Images that do not fit the first width are cut into patches that do. Without DATA, patches are
    cut from bundled photographs.
    """
    from deeppre.cli.ranks import shared_run
    from deeppre.core.stack import Stack
    from deeppre.visual import save_pictures

    with shared_run(options, out, OUT, force, [*data, *flags.label_files(reading)]) as run:
        choose_engine(options["engine"], options["precision"])
        prefer_typed_length(options)
        source, holdout = _source(data, reading, patches, color, whiten, holdout, options, run.seed)
        with source as dataset:
            training, shown, held = hold_out(dataset, holdout, run.seed, only)
            stack = Stack(**options)
            stack = run.fitted(stack, training, stack.fit)
            layers = _results(stack, shown.read(0, len(shown)))
    drawn = [str(path) for path in save_pictures(stack, run.path)] if pictures and run.writes else []
    if stack._intake.is_whitened and options["model"] == "autoencoder" and not options["top_k"]:
        remark("On whitened patches these filters look like noise. For edges, use --top-k 8 or leave out --whiten.")
    useless = [layer["layer"] for layer in layers if layer["variance_kept"] <= 0]
    if useless and len(shown) >= TELLING_ROWS and not run.warnings:  # though each layer alone learned something
        run.warn(
            f"The codes of layer {useless[0]} rebuild the data no better than its mean does. "
            "Try fewer or wider layers, more epochs or more data."
        )
    if as_json:
        print_json(run_facts(run, dataset, held) | {"pictures": drawn, "layers": layers})
        return
    columns = {name: form for name, form in COLUMNS.items() if name != "rows/s" or layers[0]["seconds"]}
    print_table(list(columns), ([form.format(**layer) for form in columns.values()] for layer in layers))
    if not run.trained:
        click.echo(f"{run.path} is left as it was; seed {run.seed}.")
        return
    seconds, waited = (sum(layer[name] for layer in layers) for name in ("seconds", "loader_wait_seconds"))
    took = f"Training took {seconds:.1f} s, {waited:.1f} s of it waiting for data"
    click.echo(f"Saved {', '.join([str(run.path), *drawn])}. {took}; seed {run.seed}.")


def _source(
    data: tuple[str, ...],
    reading: dict[str, Any],
    patches: int | None,
    color: bool,
    whiten: bool,
    holdout: int | None,
    options: dict[str, Any],
    seed: int,
) -> tuple[Dataset, int | None]:
    """The rows, and how many of them to hold out. Patches for that are cut on top of those asked for."""
    from deeppre.data import open_data
    from deeppre.data.patches.for_layer import patches_for_layer, unless_cut
    from deeppre.training.threads import thread_count

    first_width, spare = options["layers"][0], HELD_OUT if holdout is None else holdout
    if not data:
        if color or whiten:
            raise UsageError("--color and --whiten apply to images of your own. Give some as DATA.")
        return _bundled_patches(first_width, patches, spare, seed), spare
    samples = partial(open_data, data, **reading, width=first_width)
    if dataset := None if color or whiten else unless_cut(data, first_width, samples):
        if not patches:
            return dataset, holdout
        if dataset.shape[1] == first_width:  # A config file's `patches` must not cut those up.
            remark(f"--patches is not used, because the samples of {dataset.name} fit the layers as they are.")
            return dataset, holdout
        dataset.close()
    if reading["label"] or reading["drop"] or reading["keep"] or reading["header"] is not None:
        raise UsageError("Patches have no labels or columns. Leave out --label, --drop, --keep and --header.")
    cutting: dict[str, Any] = {"count": patches, "spare": spare, "color": color, "whiten": whiten}
    cutting |= {name: reading[name] for name in ("key", "samples")}
    return patches_for_layer(data, first_width, seed, thread_count(options["n_jobs"]), **cutting), spare


def _bundled_patches(width: int | None, count: int | None, holdout: int, seed: int) -> Dataset:
    from deeppre.data import photo_patches
    from deeppre.data.patches.for_layer import SIDE, default_count, patch_side

    side = SIDE if width is None else patch_side(width, 1)
    remark(f"No DATA was given, so {side}x{side} patches are cut from the photographs that come with deeppre.")
    return photo_patches(side, (count or default_count(side**2)) + holdout, seed)


def _results(stack: Stack, rows: np.ndarray) -> list[dict[str, Any]]:
    from deeppre.core.summary import describe_layer
    from deeppre.training.evaluation import assess
    from deeppre.training.task import Effort

    qualities = assess(stack._layers(), stack.layers_, rows)
    efforts = [getattr(part, "_effort", Effort(0, 0.0, 0.0)) for part in stack.layers_]  # a loaded model has none
    return [
        describe_layer(layer) | asdict(effort) | asdict(quality) | {"rows_per_second": effort.rows and effort.speed}
        for layer, effort, quality in zip(stack._layers(), efforts, qualities, strict=True)
    ]
