"""The two ways in which data reaches a model: to train it, which settles its schema, and later, under that schema."""

from collections.abc import Mapping
from typing import Any

from deeppre.data.dataset import Dataset
from deeppre.data.patches.for_layer import patches_for_layer, patches_for_model, unless_cut
from deeppre.data.readers import as_dataset, open_data
from deeppre.data.schema import InputSchema
from deeppre.errors import UsageError


def samples_or_patches(X: Any, width: int | None, seed: int, threads: int) -> Dataset:
    """What an encoder trains on: the samples of `X`, or patches of images that are not samples of `width` features."""
    samples = unless_cut(X, width, lambda: as_dataset(X, width=width))
    return samples or patches_for_layer(X, width, seed, threads)


def conform(
    X: Any,
    schema: InputSchema,
    model_name: str,
    *,
    patch_input: str = "auto",
    threads: int = 1,
    reading: Mapping[str, Any] | None = None,
    sample_patches: bool = False,
) -> Dataset:
    """`X` in the form of the training data, or a `UsageError`. The result's notes say how it was read.

    `reading` holds keywords of `open_data`, for paths. A model of patches cuts whole images into a grid of tiles, or
    with `sample_patches` into random patches. Conforming the result again changes nothing. Closing it closes the files
    that were opened here, and nothing that the caller opened.
    """

    def as_stored() -> Dataset:
        if reading is None:
            return as_dataset(X, schema.encoding, schema.n_features)
        return open_data(X, **reading, width=schema.n_features, encoding=schema.encoding)

    if schema.preparation is None:
        source = as_stored()
    else:
        samples = unless_cut(X, schema.n_features, as_stored)
        source = samples or patches_for_model(X, schema.sample_shape, threads, sample_patches)
    try:
        if source.shape[1] != schema.n_features:
            remedy = "Give data like that which it was trained on."
            if schema.preparation:
                remedy = f"Give patches of shape {schema.sample_shape}, such as those of {schema.cutting_command}."
            raise UsageError(
                f"{source.name} has {source.shape[1]} features, but {model_name} is expecting "
                f"{schema.n_features} features as input. {remedy}"
            )
        dataset = schema.admit(source, patch_input, threads)
    except BaseException:
        source.close()
        raise
    dataset.notes = list(source.notes)
    if reading is not None and dataset.preparation and not source.preparation:
        dataset.notes.append("These are taken as raw patches, and prepared as in training.")
    return dataset
