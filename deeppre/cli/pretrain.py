"""`deeppre pretrain`: train a stack, say how good it is, and save it."""

from __future__ import annotations

import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from deeppre.cli import flags
from deeppre.cli.output import choose_output, print_json, print_table, remark
from deeppre.engines import choose_engine
from deeppre.errors import UsageError

if TYPE_CHECKING:
    import numpy as np

    from deeppre.data import Dataset
    from deeppre.estimators.stack import Stack

PATCHES = 2**18
PATCH_VALUES = 2**28  # bounds the default number of large patches
PATCH_WIDTH = 1024
HELD_OUT = 4096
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
@click.argument("data", required=False)
@flags.declared()
@flags.data_layout
@click.option("--patches", type=click.IntRange(1), help=f"Without DATA, the patches to train on. By default {PATCHES}.")
@click.option(
    "--holdout",
    type=click.IntRange(0),
    help=f"Rows kept for the closing table. By default a tenth, at most {HELD_OUT}.",
)
@click.option("--out", help="The model file to write. By default stack.h5, or stack-2.h5 if that exists, and so on.")
@flags.force
@flags.config
@flags.as_json
def pretrain(
    data: str | None,
    key: str | None,
    samples: str | None,
    patches: int | None,
    holdout: int | None,
    out: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a stack, layer by layer, and save it.

    DATA is a .npy or HDF5 file of samples by features. Without it, patches are cut from bundled photographs.
    """
    from deeppre.data import open_data, split_rows
    from deeppre.estimators.stack import Stack
    from deeppre.training.initial import draw_seed

    path = choose_output(out, "stack.h5", force, [data])
    choose_engine(options["engine"], options["precision"])
    _prefer_typed_length(options)
    seed = options["random_state"] = draw_seed(options["random_state"])
    if data is None:
        holdout = HELD_OUT if holdout is None else holdout
    source = (
        _patches(options["layers"][0], patches, holdout or 0, seed)
        if data is None
        else open_data(data, key, None, samples)
    )
    with source as dataset:
        n_rows, width = dataset.shape
        holdout = min(HELD_OUT, n_rows // 10) if holdout is None else holdout
        remark(f"{dataset.name}: {n_rows} samples x {width} features, {holdout} of them held out")
        training, held_out = split_rows(dataset, holdout, seed)
        stack = Stack(**options, verbose=sys.stderr.isatty()).fit(training)
        stack.set_params(verbose=0).save(path)
        if not holdout:
            remark("With no rows held out, the figures are those of training rows.")
            held_out = dataset.read(0, HELD_OUT)
        layers = _results(stack, held_out)
    if as_json:
        about = {"data": dataset.name, "samples": n_rows, "features": width, "held_out": holdout, "seed": seed}
        print_json({"out": str(path), **about, "layers": layers})
        return
    print_table(list(COLUMNS), ([form.format(**layer) for form in COLUMNS.values()] for layer in layers))
    seconds, waited = (sum(layer[name] for layer in layers) for name in ("seconds", "loader_wait_seconds"))
    click.echo(f"Saved {path}. Training took {seconds:.1f} s, {waited:.1f} s of it waiting for data; seed {seed}.")


def _prefer_typed_length(options: dict[str, Any]) -> None:
    """`--epochs` replaces a config file's `steps`, and the other way round."""
    sources = {click.get_current_context().get_parameter_source(name): name for name in ("n_iter", "max_steps")}
    if ParameterSource.COMMANDLINE in sources and ParameterSource.DEFAULT_MAP in sources:
        options[sources[ParameterSource.DEFAULT_MAP]] = None


def _patches(width: int | None, count: int | None, holdout: int, seed: int) -> Dataset:
    from deeppre.data import photo_patches

    width = width or PATCH_WIDTH
    if (side := math.isqrt(width)) ** 2 != width:
        raise UsageError(
            f"Without DATA the layers train on square patches, but {width} is not a square. "
            f"Give a data file, or start --layers with {side**2} or {(side + 1) ** 2}."
        )
    remark(f"No DATA was given, so {side}x{side} patches are cut from the photographs that come with deeppre.")
    return photo_patches(side, (count or min(PATCHES, PATCH_VALUES // width)) + holdout, seed)


def _results(stack: Stack, rows: np.ndarray) -> list[dict[str, Any]]:
    from deeppre.cli.inspect import describe_layer
    from deeppre.training.evaluation import assess

    qualities = assess(stack._layers(), stack.layers_, rows)
    return [
        describe_layer(part._layer) | asdict(part._effort) | asdict(quality) | {"rows_per_second": part._effort.speed}
        for part, quality in zip(stack.layers_, qualities, strict=True)
    ]
