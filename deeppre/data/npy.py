"""The reader of NumPy's .npy files."""

from pathlib import Path

import numpy as np

from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.raw import RawDataset
from deeppre.data.selection import Selection
from deeppre.errors import UsageError


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def read(path: Path, selection: Selection) -> Dataset:
    selection.refuse(path, "a .npy file, which holds one unnamed array", "key", "label", "drop", "header")
    samples_last = selection.samples == "last"
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")  # Checks the header against the size; never unpickles.
    except Exception as error:  # A damaged header raises whatever Python's own parser does.
        raise UsageError(
            f"{path} is truncated, damaged or holds Python objects ({error}). Save it again as an array of numbers."
        ) from error
    strided = ArrayDataset(np.moveaxis(mapped, -1, 0) if samples_last and mapped.ndim else mapped, str(path))
    if samples_last or not mapped.flags.c_contiguous:
        return strided
    file = path.open("rb", buffering=0)
    dataset = RawDataset(file, mapped.offset, mapped.shape, mapped.dtype, str(path))
    dataset.on_close = file.close
    return dataset
