"""`deeppre pretrain`: train a stack, say how good it is, and save it."""

from typing import Any

import click

import deeppre
from deeppre.cli import flags
from deeppre.cli.config import config_flag, prefer_typed_length
from deeppre.cli.output import print_json, print_table, remark
from deeppre.engines import choose_engine

OUT = "stack.h5"
MIN_JUDGED_ROWS = 100  # on fewer, a sound model may keep no variance by chance
COLUMNS = {
    "layer": "{layer}",
    "units": "{visible} > {hidden}",
    "ran on": "{engine} {precision}",
    "steps": "{steps:,}",
    "cost": "{cost:.4g}",
    "variance kept": "{variance_kept:.1%}",
    "mean activation": "{mean_activation:.3f}",
    "active units": "{active_units:.4g}",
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
@click.option("--epsilon", type=click.FloatRange(0, min_open=True), help="Of the whitening, as in `deeppre patches`.")
@flags.holdout
@flags.only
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
    epsilon: float | None,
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
    from deeppre.cli.fitting import layer_results, run_facts
    from deeppre.cli.rows import hold_out, pretraining_rows
    from deeppre.cli.runs import training_run
    from deeppre.training import first_release

    with training_run(options, out, OUT, force, [*data, *flags.label_files(reading)]) as run:
        choose_engine(options["engine"], options["precision"])
        prefer_typed_length(options)
        epsilon = first_release.epsilon_of(run.command, epsilon)
        source, holdout = pretraining_rows(data, reading, patches, color, whiten, epsilon, holdout, options, run.seed)
        with source as dataset:
            training, shown, held = hold_out(dataset, holdout, run.seed, only)
            stack = deeppre.Stack(**options)
            stack = run.fitted(stack, training, shown, stack.fit)
            layers = layer_results(stack, shown.read(0, len(shown)))
    drawn = []
    if pictures and run.ranks.is_root:
        drawn = [str(path) for path in deeppre.visual.save_pictures(stack, run.path, X=shown)]
    useless = [layer["layer"] for layer in layers if layer["variance_kept"] <= 0]
    if useless and len(shown) >= MIN_JUDGED_ROWS and not run.warnings:  # though each layer alone learned something
        run.warn(
            f"The codes of layer {useless[0]} reconstruct the data no better than its mean does. "
            "Try fewer or wider layers, more epochs or more data."
        )
    if as_json:
        print_json(run_facts(run, dataset, held) | {"pictures": drawn, "layers": layers})
        return
    are_top_k = all(layer["top_k"] for layer in layers)
    columns = {name: form for name, form in COLUMNS.items() if name != "rows/s" or layers[0]["seconds"]}
    del columns["mean activation" if are_top_k else "active units"]
    print_table(list(columns), ([form.format(**layer) for form in columns.values()] for layer in layers))
    if layers[-1]["top_k"] and layers[-1]["dead_units"]:
        remark(f"A rare unit seems dead on {len(shown):,} rows. `deeppre evaluate` counts on all the data.")
    if not run.trained:
        click.echo(f"{run.path} is left as it was; seed {run.seed}.")
        return
    seconds, waited = (sum(layer[name] for layer in layers) for name in ("seconds", "loader_wait_seconds"))
    took = f"Training took {seconds:.1f} s, {waited:.1f} s of it waiting for data"
    click.echo(f"Saved {', '.join([str(run.path), *drawn])}. {took}; seed {run.seed}.")
