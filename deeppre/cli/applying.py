"""What the commands that pass a file's rows through a saved model have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from deeppre.cli import flags
from deeppre.cli.output import remark
from deeppre.errors import UsageError
from deeppre.store.names import choose_output

if TYPE_CHECKING:
    from deeppre.data import Dataset

COMMANDS = {"transform": "encode", "reconstruction_error": "score", "predict": "predict", "sample": "sample"}
NEEDS = {"sample": "Only RBMs can. ", "predict": "`deeppre finetune --label` makes a classifier of a stack. "}

running_flags = flags.declared("patch_input", "memory", "engine", "n_jobs")


def applying_flags(default_out: str) -> flags.Decorator:
    arguments = click.argument("model"), click.argument("data", nargs=-1, required=True)
    return flags.together(
        *arguments,
        flags.reading,
        running_flags,
        flags.output(".npy, .csv or .parquet file", default_out),
        flags.as_json,
    )


def loaded(model: str, method: str, options: dict[str, Any]) -> Any:
    """The model in a file, which must have this method, with those of the options that it takes."""
    from deeppre.estimators.loading import load

    estimator = load(model)
    if not hasattr(estimator, method):
        others = " or ".join(command for name, command in COMMANDS.items() if hasattr(estimator, name))
        raise UsageError(
            f"{model} is a {type(estimator).__name__} that cannot {COMMANDS[method]}. "
            f"{NEEDS.get(method, '')}Use deeppre {others}."
        )
    estimator.set_params(**{name: value for name, value in options.items() if hasattr(estimator, name)})
    estimator.check_options()
    return estimator


def source_for(estimator: Any, data: Sequence[str], reading: dict[str, Any], sample: bool = False) -> Dataset:
    """The data in the form of the model's training data. Whole images give tiles, or a `sample` of patches."""
    from deeppre.data.inputs import conform
    from deeppre.threads import thread_count

    return conform(
        data,
        estimator._schema,
        type(estimator).__name__,
        patch_input=estimator.patch_input,
        threads=thread_count(estimator.n_jobs),
        reading=reading,
        sample_patches=sample,
    )


@contextmanager
def opened_for(estimator: Any, data: Sequence[str], reading: dict[str, Any], sample: bool = False) -> Iterator[Dataset]:
    """`source_for`, whose summary is shown."""
    with source_for(estimator, data, reading, sample) as dataset:
        remark(dataset.summary())
        dataset.notes = []
        yield dataset


@contextmanager
def applied(
    default_out: str,
    method: str,
    as_json: bool,
    model: str,
    data: Sequence[str],
    reading: dict[str, Any],
    out: str | None,
    force: bool,
    **options: Any,
) -> Iterator[tuple[Any, Dataset, Path, dict[str, Any]]]:
    """The model, its data, the path to write, and what the JSON says of the rows."""
    from deeppre.store.results import require_ending

    require_ending(out or default_out)
    path = choose_output(out, default_out, force, [model, *data, *flags.label_files(reading)])
    estimator = loaded(model, method, options)
    with opened_for(estimator, data, reading) as dataset:
        facts: dict[str, Any] = {"samples": len(dataset)}
        if as_json and estimator.preparation_:  # the grids take another look at every image
            from deeppre.data.patches.for_layer import tile_grids

            if grids := tile_grids(data, estimator.sample_shape_[0]):
                facts["images"] = grids
        yield estimator, dataset, path, facts
