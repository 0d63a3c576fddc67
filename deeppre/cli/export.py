"""`deeppre export`: write a model for onnxruntime, PyTorch, NumPy, MATLAB, SAELens or sparsify."""

import os

import click

from deeppre.cli import flags
from deeppre.cli.output import command_output, print_saved, remark

INPUTS = {
    "raw_patches": "It takes flat patches in the images' units, and prepares them itself. "
    "For patches that `deeppre patches` has prepared, add --patch-input prepared.",
    "images": "It takes whole images of any size, as (samples, height, width), with channels last if it has colour.",
    "prepared_patches": "It takes patches that have been prepared as in training.",
}


@click.command()
@click.argument("model")
@click.option(
    "--patch-input",
    type=click.Choice(["raw", "prepared"]),
    help="What the export of a model of patches takes. By default raw patches, which it prepares itself.",
)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    help="Of the weights and the input. By default float32 where it keeps the codes; float64 for .npz and .mat.",
)
@click.option(
    "--layout",
    type=click.Choice(["sae_lens", "sparsify"]),
    help="Write a top-k layer as the folder that this library loads. By default sae_lens-model or sparsify-model.",
)
@flags.output(".onnx, .safetensors, .npz or .mat file, or with --layout the folder,", "model.onnx")
@flags.as_json
def export(
    model: str,
    out: str | None,
    patch_input: str | None,
    dtype: str | None,
    layout: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write MODEL, scaling included, for other programs."""
    from deeppre.estimators.loading import load
    from deeppre.store.export import export_model

    path = command_output(out, f"{layout}-model" if layout else "model.onnx", force, [model], is_folder=bool(layout))
    estimator = load(model)
    about = export_model(path, estimator._exported(), patch_input or estimator.patch_input, dtype, layout)
    if about["input"] in INPUTS:
        remark(INPUTS[about["input"]])
    if estimator.encoding_ and not estimator.encoding_.changes_nothing:
        remark("It takes the table's features as numbers, categories one-hot. --json lists them in order.")
    first, *_, last = about["widths"]
    in_words = f"{about['input']} of {first} {about['dtype']} values in, {last} {about['output']} out"
    if about["input"] == "images":
        in_words = f"images of {about['dtype']} values in, {last * about['pool'] ** 2} pooled codes out"
    print_saved(path, as_json, about, in_words)
    if layout and not as_json:
        click.echo(f"\n{about['torch']}")
    elif "torch" in about and not as_json:
        click.echo(f"\nfrom safetensors.torch import load_file\n{about['torch']}")
        click.echo(f"model.load_state_dict(load_file({os.fspath(path)!r}))")
