"""Patches in HDF5: one plain array, whose attributes say how they were prepared."""

import json
from contextlib import closing
from typing import BinaryIO

import h5py

from deeppre.blas import one_blas_thread
from deeppre.data.dataset import Dataset
from deeppre.data.loader import blocks
from deeppre.data.preparation import ARRAY_PREFIX, FIELDS_ATTRIBUTE, WHITE_ATTRIBUTE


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
