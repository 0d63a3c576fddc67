"""Patches in HDF5: one plain array, whose attributes say how they were prepared."""

import json
from contextlib import closing
from typing import Any, BinaryIO

import h5py

from deeppre.blas import one_blas_thread
from deeppre.data.checks import reporting_damage
from deeppre.data.dataset import Dataset, Metadata
from deeppre.data.loader import blocks
from deeppre.data.preparation import PatchPreparation

# The attributes of an HDF5 array of patches: the fields as JSON, a prefix for the arrays, and the images' white.
FIELDS_ATTRIBUTE, ARRAY_PREFIX, WHITE_ATTRIBUTE = "deeppre_preparation", "deeppre_preparation_", "deeppre_pixel_max"


def write_patches(file: BinaryIO, dataset: Dataset) -> None:
    # Attributes as large as a whitening matrix need the format of HDF5 1.8. A threaded BLAS would change digits.
    with h5py.File(file, "w", libver="v108") as root, one_blas_thread(), closing(blocks(dataset)) as pieces:
        array = root.create_dataset("patches", (len(dataset), *dataset.sample_shape), dataset.dtype)
        if (preparation := dataset.preparation) is not None:
            array.attrs[FIELDS_ATTRIBUTE] = json.dumps(preparation.fields())
            array.attrs[WHITE_ATTRIBUTE] = json.dumps(dataset.metadata.pixel_max)
            array.attrs.update({ARRAY_PREFIX + name: values for name, values in preparation.arrays().items()})
        for start, rows in pieces:
            array[start : start + len(rows)] = rows.reshape(-1, *dataset.sample_shape)


def stored_metadata(array: Any) -> Metadata:
    """Of an h5py dataset, which may be one of patches."""
    if FIELDS_ATTRIBUTE not in (attrs := array.attrs):
        return Metadata()
    with reporting_damage(array.file.filename, "a file of patches"):
        arrays = {name.removeprefix(ARRAY_PREFIX): attrs[name] for name in attrs if name.startswith(ARRAY_PREFIX)}
        preparation = PatchPreparation.restore(json.loads(attrs[FIELDS_ATTRIBUTE]), arrays)
        return Metadata(preparation=preparation, pixel_max=json.loads(attrs.get(WHITE_ATTRIBUTE, "null")))
