"""From whatever the user gives as images to prepared patches."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.images import LazyImage, array_image, common_white, file_images
from deeppre.data.listing import visible_files
from deeppre.data.memory import fits_in_memory
from deeppre.data.patches.cutting import raw_patches
from deeppre.data.patches.prepared import FIT_TASKS, PreparedDataset, fit_preparation
from deeppre.data.readers import as_dataset
from deeppre.data.selection import Selection
from deeppre.data.sets import open_set
from deeppre.errors import UsageError

logger = logging.getLogger("deeppre")

# Times a patch's number of values. Fine detail is mostly noise, and the more of it there is, the more units it takes.
WHITENING_EPSILON = 1e-3


def find_pictures(
    images: Any, files: ExitStack, key: str | None = None, samples: str | None = None
) -> Iterator[LazyImage]:
    """In a path, an array or a list of those. Files of arrays stay open in `files`."""
    if isinstance(images, str | os.PathLike):
        path = Path(os.path.expanduser(images))
        paths = visible_files(path) if path.is_dir() else [str(path)]
        found = [image for each in paths for image in file_images(each)]
        yield from found or _samples(
            files.enter_context(open_set(path, Selection(key, samples=samples, are_images=True))), path
        )
    elif hasattr(images, "shape") or hasattr(images, "__array_interface__"):
        array = images if hasattr(images, "shape") else np.asarray(images)
        yield from _samples(as_dataset(np.moveaxis(array, -1, 0) if samples == "last" else array), None)
    elif hasattr(images, "__iter__"):
        for source in images:
            yield from find_pictures(source, files, key, samples)
    else:
        raise UsageError(f"Images are files, folders or NumPy arrays, or a list of those, not {type(images).__name__}.")


def _samples(dataset: Dataset, path: Path | None) -> Iterator[LazyImage]:
    """The array as one image, or each of its samples as one."""
    if dataset.preparation is not None:
        raise UsageError(f"{dataset.name} holds patches already. Use it as it is, or cut new ones from the images.")
    whole, shape = (len(dataset), *dataset.sample_shape), dataset.sample_shape
    if _is_image_shape(whole):
        yield replace(array_image(np.asarray(dataset).reshape(whole), dataset.name), path=path)
    elif _is_image_shape(shape):
        for row in range(len(dataset)):
            name, decode = f"image {row} of {dataset.name}", partial(_sample, dataset, row)
            yield LazyImage(name, (shape[0], shape[1]), shape[2:] >= (3,), dataset.dtype, decode, path)
    else:
        raise UsageError(
            f"{dataset.name} has shape {whole}. Give images as (height, width) or (height, width, channels) with up "
            "to 4 channels, or a stack of those."
        )


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def _sample(dataset: Dataset, row: int) -> np.ndarray:
    return dataset.read_as(dataset.dtype, row, row + 1).reshape(dataset.sample_shape)


def usable_images(images: list[LazyImage], side: int) -> list[LazyImage]:
    """Those with room for a patch. There must be some."""
    usable = [image for image in images if min(image.shape) >= side]
    if not usable:
        largest = max((min(image.shape) for image in images), default=0)
        remedy = f"Use a size of at most {largest}." if images else "Give at least one."
        raise UsageError(f"No image has room for a patch of {side}x{side} pixels. {remedy}")
    if small := [image.name for image in images if min(image.shape) < side]:
        logger.warning("Left out %d image(s) smaller than %dx%d, such as %s.", len(small), side, side, small[0])
    return usable


def cut_patches(
    images: list[LazyImage],
    side: int,
    count: int,
    *,
    color: bool,
    remove_mean: bool,
    squash: bool,
    whiten: bool,
    epsilon: float | None,
    dtype: str,
    seed: int,
    threads: int,
) -> Dataset:
    """Patches that are cut and prepared as they are read. `epsilon` is that of the whitening, if not the default."""
    usable = usable_images(images, side)
    if not color and any(image.color for image in usable):
        logger.warning("Colour images are made grey. To keep the colours, add --color (color=True in Python).")
    shape = (side, side, 3) if color else (side, side)
    width = math.prod(shape)
    epsilon = (epsilon or WHITENING_EPSILON * width) if whiten else None
    if whiten and not fits_in_memory(8 * width**2 * (FIT_TASKS + 4)):
        raise UsageError(f"Whitening patches of {width:,} values does not fit in memory. Use a smaller size.")
    with ExitStack() as on_failure:
        raw = on_failure.enter_context(raw_patches(usable, shape, count, common_white(usable), seed, threads))
        dataset = PreparedDataset(raw, fit_preparation(raw, remove_mean, squash, epsilon, dtype, threads), threads)
        on_failure.pop_all()
    return dataset
