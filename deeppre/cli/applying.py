"""What the commands that pass a file's rows through a saved model have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from deeppre.cli import flags
from deeppre.cli.output import command_output, remark
from deeppre.data import Dataset
from deeppre.data.inputs import conform
from deeppre.data.patches.for_layer import SAMPLE_COUNT, tile_grids
from deeppre.errors import UsageError
from deeppre.estimators.loading import load
from deeppre.store.outputs import Output
from deeppre.store.results import require_ending
from deeppre.threads import thread_count

COMMANDS = {"transform": "encode", "reconstruction_error": "score", "predict": "predict", "sample": "sample"}
NEEDS = {"sample": "Only RBMs can. ", "predict": "`deeppre finetune --label` makes a classifier of a stack. "}


def loaded(model: str, method: str, options: dict[str, Any], estimator: Any = None) -> Any:
    """The model in a file, or the `estimator` made of it, with the options that it takes. It must have this method."""
    estimator = estimator or load(model)
    if not hasattr(estimator, method):
        others = " or ".join(command for name, command in COMMANDS.items() if hasattr(estimator, name))
        raise UsageError(
            f"{model} is a {type(estimator).__name__} that cannot {COMMANDS.get(method, 'be evaluated')}. "
            f"{NEEDS.get(method, '')}Use deeppre {others}."
        )
    estimator.set_params(**{name: value for name, value in options.items() if hasattr(estimator, name)})
    estimator.check_options()
    return estimator


def source_for(estimator: Any, data: Sequence[str], reading: dict[str, Any], sample: bool = False) -> Dataset:
    """The data in the form of the model's training data. Whole images give tiles, or a `sample` of patches."""
    return conform(
        data,
        estimator._schema,
        type(estimator).__name__,
        patch_input=estimator.patch_input,
        threads=thread_count(estimator.n_jobs),
        reading=reading,
        random_patches=SAMPLE_COUNT if sample else 0,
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
    estimator: Any = None,
    **options: Any,
) -> Iterator[tuple[Any, Dataset, Output, dict[str, Any]]]:
    """The model, its data, the path to write, and what the JSON says of the rows."""
    require_ending(out or default_out, may_be_sparse=method == "transform")
    path = command_output(out, default_out, force, [model, *data, *flags.label_files(reading)])
    estimator = loaded(model, method, options, estimator)
    with opened_for(estimator, data, reading) as dataset:
        facts: dict[str, Any] = {"samples": len(dataset)}
        # The grids take another look at every image.
        if as_json and estimator.preparation_ and (grids := tile_grids(data, estimator.sample_shape_[0])):
            facts["images"] = grids
        yield estimator, dataset, path, facts
