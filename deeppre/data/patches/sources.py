"""From whatever the user gives as images to prepared patches."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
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
from deeppre.options.patches import PatchOptions

logger = logging.getLogger("deeppre")


def find_pictures(
    images: Any, files: ExitStack, key: str | None = None, samples: str | None = None, are_many: bool = False
) -> Iterator[LazyImage]:
    """Each image of `find_image_sets`."""
    for source in find_image_sets(images, files, key, samples, are_many):
        if isinstance(source, LazyImage):
            yield source
            continue
        shape = source.sample_shape
        for row in range(len(source)):
            name, decode = f"image {row} of {source.name}", partial(_sample, source, row)
            yield LazyImage(name, (shape[0], shape[1]), shape[2:] >= (3,), source.dtype, decode)


def find_image_sets(
    images: Any, files: ExitStack, key: str | None, samples: str | None, are_many: bool
) -> Iterator[LazyImage | Dataset]:
    """Single images, and datasets of them, in a path, an array or a list of those. Files stay open in `files`.

    Where images `are_many`, as in a call of `transform`, a matrix alone is more likely flattened images than one.
    """
    if isinstance(images, str | os.PathLike):
        path = Path(os.path.expanduser(images))
        paths = visible_files(path) if path.is_dir() else [str(path)]
        if found := [image for each in paths for image in file_images(each)]:
            yield from found
        else:
            dataset = files.enter_context(open_set(path, Selection(key, samples=samples, are_images=True)))
            yield _images_of(dataset, are_many)
    elif (hasattr(images, "shape") or hasattr(images, "__array_interface__")) and not _is_column_of_objects(images):
        array = images if hasattr(images, "shape") else np.asarray(images)
        yield _images_of(as_dataset(np.moveaxis(array, -1, 0) if samples == "last" else array), are_many)
    elif hasattr(images, "__iter__"):
        for source in images:
            yield from find_image_sets(source, files, key, samples, are_many and isinstance(source, str | os.PathLike))
    else:
        raise UsageError(f"Images are files, folders or NumPy arrays, or a list of those, not {type(images).__name__}.")


def _is_column_of_objects(array: Any) -> bool:
    """Such as paths, or images of different sizes."""
    return getattr(array, "ndim", 0) == 1 and getattr(array.dtype, "kind", "") in ("O", "U")


def _images_of(dataset: Dataset, are_many: bool) -> LazyImage | Dataset:
    """The array as one image, or as it is if each of its samples is one."""
    if dataset.preparation is not None:
        raise UsageError(f"{dataset.name} holds patches already. Use it as it is, or cut new ones from the images.")
    whole = (len(dataset), *dataset.sample_shape)
    if are_many and len(whole) == 2:
        raise UsageError(
            f"{dataset.name} has shape {whole}, which does not say how high and wide an image is. Reshape it to "
            "(images, height, width), or (images, height, width, channels)."
        )
    if _is_image_shape(whole):
        return array_image(np.asarray(dataset).reshape(whole), dataset.name)
    if not _is_image_shape(dataset.sample_shape):
        raise UsageError(
            f"{dataset.name} has shape {whole}. Give images as (height, width) or (height, width, channels) with up "
            "to 4 channels, or a stack of those."
        )
    return dataset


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
    images: list[LazyImage], side: int, options: PatchOptions, seed: int, threads: int, dtype: str = "float32"
) -> Dataset:
    """Patches that are cut and prepared as they are read."""
    color, count = options.color, int(options.count)
    usable = usable_images(images, side)
    if not color and any(image.color for image in usable):
        logger.warning("Colour images are made grey. To keep the colours, add --color (color=True in Python).")
    shape = (side, side, 3) if color else (side, side)
    width = math.prod(shape)
    if options.whiten and not fits_in_memory(8 * width**2 * (FIT_TASKS + 4)):
        raise UsageError(f"Whitening patches of {width:,} values does not fit in memory. Use a smaller size.")
    with ExitStack() as on_failure:
        raw = on_failure.enter_context(raw_patches(usable, shape, count, common_white(usable), seed, threads))
        dataset = PreparedDataset(raw, fit_preparation(raw, options, dtype, threads), threads)
        on_failure.pop_all()
    return dataset
