"""The two ways in which data reaches a model: to train it, which settles its schema, and later, under that schema."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from deeppre.data.alignments import aligned_if_sequences
from deeppre.data.categories import encoded_if_words, with_trained_categories
from deeppre.data.checks import require_same_columns
from deeppre.data.dataset import Dataset
from deeppre.data.patches.evidence import are_prepared, warn_of_scale
from deeppre.data.patches.for_layer import patches_for_layer, patches_for_model, unless_cut
from deeppre.data.patches.prepared import PreparedDataset
from deeppre.data.readers import as_dataset, open_data
from deeppre.data.schema import InputSchema
from deeppre.data.sets import is_paths
from deeppre.data.tokens import with_token_rows
from deeppre.errors import UsageError

SCALE_CHECK_VALUES = 2**16


def samples_or_patches(X: Any, width: int | None, seed: int, threads: int) -> Dataset:
    """What an encoder trains on: the samples of `X`, or patches of images that are not samples of `width` features."""
    if not is_paths(X := aligned_if_sequences(X)):
        return _of_object(X, width)
    samples = unless_cut(X, width, lambda: open_data(X, width=width))
    return samples or patches_for_layer(X, width, seed, threads)


def conform(
    X: Any,
    schema: InputSchema,
    model_name: str,
    *,
    patch_input: str = "auto",
    threads: int = 1,
    reading: Mapping[str, Any] | None = None,
    random_patches: int = 0,
) -> Dataset:
    """`X` in the form of the training data, or a `UsageError`. The result's notes say how it was read.

    `reading` holds keywords of `open_data`, for paths. A model of patches cuts whole images into a grid of tiles, or
    into so many `random_patches`. Conforming the result again changes nothing. Closing it closes the files
    that were opened here, and nothing that the caller opened.
    """
    if reading is None and schema.encoding and schema.encoding.alphabet:
        X = aligned_if_sequences(X, schema.encoding)
    X = encoded_if_words(X, schema.encoding)

    def as_stored() -> Dataset:
        if not is_paths(X):
            return _of_object(X, schema.n_features, schema)
        return open_data(X, **(reading or {}), width=schema.n_features, encoding=schema.encoding, metadata=schema)

    if schema.preparation is None:
        source = with_trained_categories(as_stored(), schema.encoding)
    else:
        samples = unless_cut(X, schema.n_features, as_stored)
        source = samples or patches_for_model(X, schema.sample_shape, schema.pixel_max, threads, random_patches)
    try:
        _require_same_features(source, schema, model_name)
        _require_same_reading(source, schema)
        if schema.preparation is None or not _is_raw(source, schema, patch_input):
            return source
        warn_of_scale(first_rows(source), schema.preparation, source.name)
    except BaseException:
        source.close()
        raise
    dataset = PreparedDataset(source, schema.preparation, threads)
    if reading is not None and not source.preparation:
        dataset.notes.append("These are taken as raw patches, and prepared as in training.")
    return dataset


def first_rows(dataset: Dataset) -> np.ndarray:
    """Those by which the scale of later data is judged."""
    return dataset.read(0, -(-SCALE_CHECK_VALUES // dataset.shape[1]))


def _of_object(X: Any, width: int | None, schema: InputSchema | None = None) -> Dataset:
    """What the samples of a `Dataset` are was settled when it was opened."""
    dataset = as_dataset(X, schema.encoding if schema else None)
    return dataset if isinstance(X, Dataset) else with_token_rows(dataset, width, schema)


def _require_same_features(dataset: Dataset, schema: InputSchema, model_name: str) -> None:
    if dataset.shape[1] != schema.n_features:
        remedy = "Give data like that which it was trained on."
        if schema.preparation:
            remedy = f"Give patches of shape {schema.sample_shape}, such as those of {_cutting_command(schema)}."
        raise UsageError(
            f"{dataset.name} has {dataset.shape[1]} features, but {model_name} is expecting "
            f"{schema.n_features} features as input. {remedy}"
        )
    shapes = [[n for n in shape if n > 1] for shape in (schema.sample_shape, dataset.sample_shape)]
    if min(map(len, shapes)) > 1 and shapes[0] != shapes[1]:
        raise UsageError(
            f"The samples of {dataset.name} have shape {dataset.sample_shape}, but those in training had "
            f"{schema.sample_shape}. Put their axes in that order."
        )
    require_same_columns(dataset, schema.column_names, "the training data")


def _require_same_reading(dataset: Dataset, schema: InputSchema) -> None:
    """A dataset that the caller opened was read without the schema."""
    found = dataset.metadata
    if schema.encoding and found.encoding and not schema.encoding.agrees_with(found.encoding):
        raise UsageError(
            f"The columns of {dataset.name} were encoded differently from those in training. Give the model the "
            "table's path, or open it with encoding=model.encoding_."
        )
    if found.index_base_is_inferred and schema.index_base not in (None, found.index_base):
        raise UsageError(
            f"The indices of {dataset.name} were counted from {found.index_base}, but those in training from "
            f"{schema.index_base}. Give the model the file's path, or say which is right with index_base=."
        )
    if schema.pixel_max and found.pixel_max not in (None, schema.pixel_max):
        raise UsageError(
            f"White is {found.pixel_max} in {dataset.name}, but was {schema.pixel_max} in training. Give the model "
            "the paths of the images, which it then converts."
        )


def _is_raw(dataset: Dataset, schema: InputSchema, patch_input: str) -> bool:
    """Whether these patches still need the model's preparation."""
    ours, theirs = schema.preparation, dataset.preparation
    if theirs is not None and theirs != ours and not theirs.changes_nothing:
        raise UsageError(
            f"The patches in {dataset.name} were prepared differently from those in training. Give the "
            f"images, or raw patches such as those of {_cutting_command(schema)}: the model prepares them itself."
        )
    if ours is None or ours == theirs or ours.changes_nothing:
        return False
    if theirs is not None:
        return True
    if patch_input != "auto":
        return patch_input == "raw"
    are_images = dataset.metadata.pixel_max is not None
    return are_images or not are_prepared(dataset, ours)


def _cutting_command(schema: InputSchema) -> str:
    color = " --color" if len(schema.sample_shape) == 3 else ""
    return f"`deeppre patches IMAGES --size {schema.sample_shape[0]}{color} --no-remove-mean --no-squash`"
