"""Patches in HDF5: one plain array, whose attributes say how they were prepared."""

import json
from contextlib import closing, nullcontext
from typing import Any, BinaryIO

from deeppre.blas import one_blas_thread
from deeppre.data.dataset import Dataset
from deeppre.data.loader import blocks
from deeppre.data.patches.preparation import PatchPreparation, whitens
from deeppre.errors import UsageError

FIELDS = "deeppre_preparation"
ARRAY_PREFIX = "deeppre_preparation_"


def write_patches(file: BinaryIO, dataset: Dataset) -> None:
    import h5py

    serial = one_blas_thread() if whitens(dataset) else nullcontext()  # whitening has threads of its own
    # Attributes as large as a whitening matrix need the format of HDF5 1.8.
    with h5py.File(file, "w", libver="v108") as root, serial, closing(blocks(dataset)) as pieces:
        array = root.create_dataset("patches", (len(dataset), *dataset.sample_shape), dataset.dtype)
        if (preparation := dataset.preparation) is not None:
            array.attrs[FIELDS] = json.dumps(preparation.fields())
            array.attrs.update({ARRAY_PREFIX + name: values for name, values in preparation.arrays().items()})
        for start, rows in pieces:
            array[start : start + len(rows)] = rows.reshape(-1, *dataset.sample_shape)


def stored_preparation(array: Any) -> PatchPreparation | None:
    """Of an h5py dataset, if `write_patches` made it."""
    if FIELDS not in array.attrs:
        return None
    names = [name for name in array.attrs if name.startswith(ARRAY_PREFIX)]
    try:
        arrays = {name.removeprefix(ARRAY_PREFIX): array.attrs[name] for name in names}
        return PatchPreparation.restore(json.loads(array.attrs[FIELDS]), arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{array.file.filename} has a damaged record of its patches ({error}). Cut them again."
        ) from error
