"""`deeppre pretrain`: train a stack, say how good it is, and save it."""

from functools import partial
from typing import Any

import click
from click.core import ParameterSource

import deeppre
from deeppre.cli import flags
from deeppre.cli.config import config_flag, prefer_typed_length
from deeppre.cli.grouped_help import GroupedCommand
from deeppre.cli.output import print_json, print_table, remark
from deeppre.engines import choose_engine
from deeppre.errors import UsageError
from deeppre.options import given_options, options_of
from deeppre.options.patches import PatchOptions

OUT = "stack.h5"
PREPARING = "color", "normalize_contrast", "whiten", "epsilon"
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


@click.command(cls=GroupedCommand)
@click.argument("data", nargs=-1)
@flags.declared(without=["patch_input"])
@flags.reading
@click.option(
    "--patches", type=click.IntRange(1), help="How many patches to cut from images. By default up to 262,144."
)
@flags.declared(*PREPARING, of=options_of(PatchOptions))
@click.option(
    "--from",
    "start",
    metavar="MODEL",
    help="Train this stack further, with its own options unless others are given. If --layers is longer than the "
    "stack, its layers are kept and only the new ones are trained.",
)
@flags.weighting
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
    start: str | None,
    sample_weight: str | None,
    reweight: float | None,
    holdout: int | None,
    only: str | None,
    out: str | None,
    pictures: bool,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a stack, layer by layer, and save it.

    DATA is one or more files of arrays, tables or aligned sequences, or else images or folders of them. Images that do
    not fit the first width are cut into patches that do. Without DATA, patches are cut from bundled photographs.
    """
    from deeppre.cli.fitting import layer_results, run_facts
    from deeppre.cli.rows import continuing_rows, hold_out, pretraining_rows, weighted
    from deeppre.cli.runs import training_run
    from deeppre.training import first_release

    preparing = {name: options.pop(name) for name in PREPARING}
    with training_run(options, out, OUT, force, [*data, *flags.label_files(reading), start, sample_weight]) as run:
        choose_engine(options["engine"], options["precision"])
        prefer_typed_length(options)
        if start:
            if any(preparing.values()):
                raise UsageError(f"{start} prepares patches in its own way. Leave out the flags for that.")
            stack = _continuing(start, options)
            source, holdout = continuing_rows(stack, data, reading, patches, holdout, run.seed)
        else:
            preparing["epsilon"] = first_release.epsilon_of(run.command, preparing["epsilon"])
            stack = deeppre.Stack(**options)
            source, holdout = pretraining_rows(data, reading, patches, preparing, holdout, options, run.seed)
        with source if start else stack._with_categories(source) as dataset:
            rows = weighted(dataset, sample_weight, reweight)
            training, shown, held = hold_out(rows, holdout, run.choose_holdout_seed(start), only)
            stack = run.fitted(stack, training, shown, partial(_fit, stack), stack if start else None)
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


def _continuing(path: str, options: dict[str, Any]) -> Any:
    """The stack in a file, with the options that were typed or configured."""
    stack, context = deeppre.Stack._of(deeppre.load(path), path), click.get_current_context()
    given = {
        name: v for name, v in options.items() if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    if stack._has_given_layers and "layers" in given:  # widths do not say what kind of layer is meant
        top = stack.layers_[-1]
        given.setdefault("model", top._layer.kind)
        given = {name: value for name, value in given_options(top).items() if name in options} | given
    if "n_iter" in given or "max_steps" in given:
        stack.set_params(n_iter=None, max_steps=None)
    return stack.set_params(**given, warm_start=True)


def _fit(stack: Any, rows: Any) -> None:
    """The saved model starts afresh at its next `fit`, like any other."""
    stack.fit(rows).set_params(warm_start=False)
