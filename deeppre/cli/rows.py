"""Which rows a training command learns from, and which it keeps for its closing figures."""

from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from deeppre.cli.flags import HELD_OUT
from deeppre.cli.output import remark
from deeppre.data import Dataset, as_dataset, open_data, photo_patches, split_rows
from deeppre.data.formats.known import read_column
from deeppre.data.inputs import conform
from deeppre.data.patches.for_layer import SIDE, default_count, patch_side, patches_for_layer, unless_cut
from deeppre.data.split import RemainingRows, are_given, labelled, spare_rows, spread_rows
from deeppre.data.weights import sequence_weights, with_weights
from deeppre.errors import UsageError
from deeppre.threads import thread_count


def hold_out(
    dataset: Dataset, holdout: int | None, seed: int, only: str | None = None, classifier: Any = None
) -> tuple[Dataset, Dataset, int]:
    """The training rows, and those for the closing figures, each with their labels; and how many are held out."""
    remark(dataset.summary())
    if only is not None:
        dataset = labelled(dataset, only)
        remark(f"{len(dataset)} rows have the label {only!r}.")
    among = spare = None
    if classifier is not None and dataset.labels is not None:
        has_label = are_given(dataset.labels.ravel(), getattr(classifier, "unlabeled", None))
        if has_label.any() and not has_label.all():
            among, spare = np.flatnonzero(has_label), spare_rows(dataset.labels.ravel(), has_label)
            remark(f"{len(among)} rows have a label.")
    n_rows = len(dataset if among is None else among)
    holdout = min(HELD_OUT, len(dataset if spare is None else spare) // 10) if holdout is None else holdout
    training, rows = split_rows(dataset, holdout, seed, spare if holdout else None)
    training.notes = []  # They have just been shown.
    if holdout:
        remark(f"{holdout} rows are held out.")
        numbers: np.ndarray = cast(RemainingRows, training).held
    else:
        remark("With no rows held out, the figures are those of training rows.")
        numbers = spread_rows(n_rows, min(HELD_OUT, n_rows), seed)
        numbers = numbers if among is None else among[numbers]
        rows = dataset.take(numbers)
    shown = as_dataset(rows)
    shown.labels = None if dataset.labels is None else dataset.labels[numbers]
    shown.encoding, shown.preparation = dataset.encoding, dataset.preparation
    return training, shown, holdout


def weighted(dataset: Dataset, file: str | None, identity: float | None) -> Dataset:
    """With the weights of `--sample-weight` or of `--reweight`."""
    if identity is None:
        return with_weights(dataset, read_column(Path(file).expanduser(), len(dataset)).squeeze()) if file else dataset
    if file:
        raise UsageError("--sample-weight and --reweight both give the rows weights. Leave one out.")
    weights = sequence_weights(dataset, identity)
    remark(f"The weights of the {len(dataset):,} rows add up to {weights.sum():,.1f}.")
    return with_weights(dataset, weights)


def pretraining_rows(
    data: tuple[str, ...],
    reading: dict[str, Any],
    patches: int | None,
    preparing: dict[str, Any],
    holdout: int | None,
    options: dict[str, Any],
    seed: int,
) -> tuple[Dataset, int | None]:
    """The rows, and how many of them to hold out. Patches for that are cut on top of those asked for."""
    first_width, spare = options["layers"][0], HELD_OUT if holdout is None else holdout
    asks_for_patches = any(preparing.values())
    if preparing["epsilon"] and not preparing["whiten"]:
        raise UsageError("--epsilon belongs to the whitening. Give --whiten too.")
    if not data:
        if asks_for_patches:
            raise UsageError(
                "--color, --normalize-contrast and --whiten apply to images of your own. Give some as DATA."
            )
        return _bundled_patches(first_width, patches, spare, seed), spare
    samples = partial(open_data, data, **reading, width=first_width)
    if dataset := None if asks_for_patches else unless_cut(data, first_width, samples):
        if not patches:
            return dataset, holdout
        if dataset.shape[1] == first_width:  # A config file's `patches` must not cut those up.
            remark(f"--patches is not used, because the samples of {dataset.name} fit the layers as they are.")
            return dataset, holdout
        dataset.close()
    if any(reading[name] for name in ("label", "drop", "keep", "decimal")) or reading["header"] is not None:
        raise UsageError("Patches have no labels or columns. Leave out --label and the flags for tables.")
    cutting: dict[str, Any] = {"count": patches, "spare": spare, **preparing}
    cutting |= {name: reading[name] for name in ("key", "samples")}
    return patches_for_layer(data, first_width, seed, thread_count(options["n_jobs"]), **cutting), spare


def continuing_rows(
    start: Any, data: tuple[str, ...], reading: dict[str, Any], patches: int | None, holdout: int | None, seed: int
) -> tuple[Dataset, int | None]:
    """The same for a fitted stack, which has fixed the rows' form."""
    schema, spare = start._schema, HELD_OUT if holdout is None else holdout
    if not data:
        bundled = _bundled_patches(schema.n_features, patches, spare, seed)
        return conform(bundled, schema, "Stack"), spare
    count = (patches or default_count(schema.n_features)) + spare
    dataset = conform(data, schema, "Stack", threads=thread_count(start.n_jobs), reading=reading, random_patches=count)
    return dataset, spare if schema.preparation and len(dataset) == count else holdout


def _bundled_patches(width: int | None, count: int | None, holdout: int, seed: int) -> Dataset:
    side = SIDE if width is None else patch_side(width, 1)
    remark(f"No DATA was given, so {side}x{side} patches are cut from the photographs that come with deeppre.")
    return photo_patches(side, (count or default_count(side**2)) + holdout, seed)
