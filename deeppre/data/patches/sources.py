"""From whatever the user gives as images to prepared patches."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.cpus import MAX_PYTHON_THREADS
from deeppre.data.dataset import Dataset
from deeppre.data.images import Picture, array_picture, file_pictures, folder_pictures, is_image_shape, lost_bits_note
from deeppre.data.memory import fits_in_memory
from deeppre.data.patches.cutting import raw_patches
from deeppre.data.patches.fused import prepared
from deeppre.data.patches.preparation import FIT_TASKS, fit_preparation
from deeppre.data.readers import as_dataset, open_data
from deeppre.errors import UsageError

logger = logging.getLogger("deeppre")


def find_pictures(
    images: Any, files: ExitStack, key: str | None = None, samples: str | None = None
) -> Iterator[Picture]:
    """In a path, an array or a list of those. Files of arrays stay open in `files`."""
    if isinstance(images, str | os.PathLike):
        path = Path(os.path.expanduser(images))
        if path.is_dir():
            yield from folder_pictures(path)
        else:
            yield from file_pictures(path) or _samples(files.enter_context(open_data(path, key, None, samples)), path)
    elif hasattr(images, "shape") or hasattr(images, "__array_interface__"):
        array = images if hasattr(images, "shape") else np.asarray(images)
        yield from _samples(as_dataset(np.moveaxis(array, -1, 0) if samples == "last" else array), None)
    elif hasattr(images, "__iter__"):
        for source in images:
            yield from find_pictures(source, files, key, samples)
    else:
        raise UsageError(f"Images are files, folders or NumPy arrays, or a list of those, not {type(images).__name__}.")


def _samples(dataset: Dataset, path: Path | None) -> Iterator[Picture]:
    """The array as one picture, or each of its samples as one."""
    if dataset.preparation is not None:
        raise UsageError(f"{dataset.name} holds patches already. Use it as it is, or cut new ones from the images.")
    whole, shape = (len(dataset), *dataset.sample_shape), dataset.sample_shape
    if is_image_shape(whole):
        yield replace(array_picture(np.asarray(dataset).reshape(whole), dataset.name), path=path)
    elif is_image_shape(shape):
        for row in range(len(dataset)):
            name, decode = f"image {row} of {dataset.name}", partial(_sample, dataset, row)
            yield Picture(name, (shape[0], shape[1]), shape[2:] >= (3,), dataset.dtype, decode, path)
    else:
        raise UsageError(
            f"{dataset.name} has shape {whole}. Give images as (height, width) or (height, width, channels) with up "
            "to 4 channels, or a stack of those."
        )


def _sample(dataset: Dataset, row: int) -> np.ndarray:
    out = np.empty((1, dataset.shape[1]), dataset.dtype)
    dataset.read_into(out, row)
    return out.reshape(dataset.sample_shape)


def usable_pictures(pictures: list[Picture], side: int) -> list[Picture]:
    """Those with room for a patch. There must be some."""
    usable = [picture for picture in pictures if min(picture.shape) >= side]
    if not usable:
        largest = max((min(picture.shape) for picture in pictures), default=0)
        remedy = f"Use a size of at most {largest}." if pictures else "Give at least one."
        raise UsageError(f"No image has room for a patch of {side}x{side} pixels. {remedy}")
    if small := [picture.name for picture in pictures if min(picture.shape) < side]:
        logger.warning("Left out %d image(s) smaller than %dx%d, such as %s.", len(small), side, side, small[0])
    if shallow := [picture.name for picture in usable if picture.loses_bits]:
        logger.warning("%s", lost_bits_note(shallow))
    return usable


def name_of(pictures: list[Picture]) -> str:
    return pictures[0].name if len(pictures) == 1 else f"{len(pictures)} images"


def cut_patches(
    pictures: list[Picture],
    side: int,
    count: int,
    *,
    color: bool,
    remove_mean: bool,
    squash: bool,
    epsilon: float | None,
    dtype: str,
    seed: int,
    threads: int,
) -> Dataset:
    """Patches that are cut and prepared as they are read. `epsilon` asks for whitening."""
    usable = usable_pictures(pictures, side)
    if not color and any(picture.color for picture in usable):
        logger.warning("Colour images are made grey. To keep the colours, add --color (color=True in Python).")
    width = side**2 * (3 if color else 1)
    if epsilon is not None and not fits_in_memory(8 * width**2 * (FIT_TASKS + 4)):
        raise UsageError(f"Whitening patches of {width:,} values does not fit in memory. Use a smaller size.")
    threads = min(threads, MAX_PYTHON_THREADS)
    with ExitStack() as on_failure:
        raw = on_failure.enter_context(raw_patches(usable, side, count, color, seed, threads))
        raw.name = f"patches of {name_of(usable)}"
        dataset = prepared(raw, fit_preparation(raw, remove_mean, squash, epsilon, dtype, threads), threads)
        on_failure.pop_all()
    return dataset
