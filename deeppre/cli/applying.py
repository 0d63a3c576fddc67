"""What the commands that pass a file's rows through a saved model have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from deeppre.cli import flags
from deeppre.cli.output import choose_output, print_json, remark
from deeppre.errors import UsageError

if TYPE_CHECKING:
    import numpy as np

    from deeppre.data import Dataset

OTHER_FORMATS = (".arff", ".csv", ".gz", ".h5", ".hdf5", ".json", ".mat", ".npz", ".parquet", ".tsv", ".txt", ".xlsx")
COMMANDS = {"transform": "encode", "reconstruction_error": "score", "predict": "predict", "sample": "sample"}
NEEDS = {"sample": "Only RBMs can. ", "predict": "`deeppre finetune --label` makes a classifier of a stack. "}

running_flags = flags.declared("patch_input", "memory", "engine", "n_jobs")


def applying_flags(default_out: str) -> flags.Decorator:
    out = click.option(
        "--out", help=f"The .npy file to write. By default {default_out}, or the next free name like it."
    )
    arguments = click.argument("model"), click.argument("data", nargs=-1, required=True)
    return flags.together(*arguments, flags.reading, running_flags, out, flags.force, flags.as_json)


def loaded(model: str, method: str, options: dict[str, Any]) -> Any:
    """The model in a file, which must have this method, with those of the options that it takes."""
    from deeppre.core.loading import load_model

    estimator = load_model(model)
    if not estimator._offers(method):
        others = " or ".join(command for name, command in COMMANDS.items() if estimator._offers(name))
        raise UsageError(
            f"{model} is a {type(estimator).__name__} that cannot {COMMANDS[method]}. "
            f"{NEEDS.get(method, '')}Use deeppre {others}."
        )
    estimator._set(**{name: value for name, value in options.items() if hasattr(estimator, name)})
    estimator.check_options()
    return estimator


def source_for(estimator: Any, data: Sequence[str], reading: dict[str, Any], may_cut: bool) -> Dataset:
    """The data as it is stored; or, for a command that only measures a model of patches, patches of whole images."""
    from deeppre.data import open_data

    if may_cut and estimator._intake.preparation:
        from deeppre.data.patches.for_layer import needs_cutting, raw_patches

        if needs_cutting(data, estimator.n_features_in_):
            return raw_patches(data, estimator.sample_shape_)
    return open_data(data, **reading, width=estimator.n_features_in_, encoding=estimator.encoding_)


@contextmanager
def opened_for(
    estimator: Any, data: Sequence[str], reading: dict[str, Any], may_cut: bool = False
) -> Iterator[Dataset]:
    """The data, in the form of the model's training data."""
    with source_for(estimator, data, reading, may_cut) as source:
        remark(source.summary())
        source.notes = []  # They have just been shown.
        with estimator._checked(source) as dataset:
            if dataset.preparation != source.preparation:
                remark("These are taken as raw patches, and prepared as in training.")
            yield dataset


@contextmanager
def applied(
    default_out: str,
    method: str,
    model: str,
    data: Sequence[str],
    reading: dict[str, Any],
    out: str | None,
    force: bool,
    **options: Any,
) -> Iterator[tuple[Any, Dataset, Path]]:
    """The model, its data, and the path to write."""
    if out and Path(out).suffix.lower() in OTHER_FORMATS:
        raise UsageError(f"This is written as .npy only, so not to {out}. Give --out a name ending in .npy.")
    path = choose_output(out, default_out, force, [model, *data, *flags.label_files(reading)])
    estimator = loaded(model, method, options)
    with opened_for(estimator, data, reading) as dataset:
        yield estimator, dataset, path


def save_array(path: Path, values: np.ndarray) -> None:
    """Text is saved as text, so that the file loads without pickle."""
    import numpy as np

    from deeppre.store.atomic import replacing

    with replacing(path) as file:
        np.save(file, values.astype(str) if values.dtype == object else values)


def report(path: Path, as_json: bool, facts: dict[str, Any], in_words: str) -> None:
    if as_json:
        print_json({"out": str(path), **facts})
    else:
        click.echo(f"Saved {path}: {in_words}.")
