"""`deeppre report`: a model, and what it makes of data, as one HTML page; or its filters as a picture."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import command_output, print_json, remark
from deeppre.errors import UsageError


def _sides(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,9}([,x][0-9]{1,9})*", text):
        raise UsageError(f"--shape takes a sample's sides with commas between, as in 28,28 or 3,32,32, not {text!r}.")
    return None if text is None else list(map(int, re.split("[,x]", text)))


@click.command()
@click.argument("model")
@click.argument("data", nargs=-1)
@flags.reading
@flags.declared("patch_input", "n_jobs")
@flags.normal
@flags.weighting
@click.option("--shape", callback=_sides, help="A sample's sides, as in 3,32,32, where the data was stored flat.")
@flags.output(".html page, or the .png of the first layer's filters,", "report.html")
@flags.as_json
def report(
    model: str,
    data: tuple[str, ...],
    reading: dict[str, Any],
    normal: str | None,
    sample_weight: str | None,
    reweight: float | None,
    shape: list[int] | None,
    out: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Write one self-contained page on MODEL.

    It shows the layers, filters and learning curves. With DATA, which is read as in training, it adds reconstructions,
    activations and a map of the codes.
    """
    from deeppre.cli.applying import source_for
    from deeppre.cli.rows import weighted
    from deeppre.estimators.loading import load
    from deeppre.visual import save_report
    from deeppre.visual.beside import save_filters

    ending = Path(out or "report.html").suffix.lower()
    if ending not in (".html", ".htm", ".png"):
        raise UsageError(f"A report is a page or a picture, so {out} cannot be one. End --out with .html or .png.")
    if ending == ".png" and data:
        raise UsageError("A .png holds only the filters. Leave out DATA, or end --out with .html.")
    path = command_output(out, "report.html", force, [model, *data, *flags.label_files(reading), sample_weight])
    estimator = load(model)
    estimator = getattr(estimator, "model_", estimator)  # of features of whole images
    estimator.set_params(**{name: value for name, value in options.items() if value not in (None, "auto")})
    with source_for(estimator, data, reading, sample=True) if data else nullcontext() as dataset:
        if dataset is not None:
            remark(dataset.summary())
            dataset = weighted(dataset, sample_weight, reweight)
        if ending == ".png":
            facts = {"pictures": [save_filters(estimator, path, shape)]}
        else:
            facts = save_report(estimator, path, dataset, title=Path(model).name, shape=shape, normal=normal)
    if as_json:
        print_json({"out": str(path), **facts})
    else:
        click.echo(f"Saved {path}.")
