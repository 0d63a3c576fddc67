"""Images of one size, each of them a sample."""

import math
import os
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow

from deeppre.cpus import available_cpus
from deeppre.data.dataset import Dataset, Metadata
from deeppre.data.images import LazyImage, common_dtype, common_white, file_images, has_image_suffix, open_images
from deeppre.data.selection import Selection
from deeppre.data.spool import Spool
from deeppre.errors import UsageError
from deeppre.threads import map_ahead

# For each file, Python holds the interpreter's lock about as long as it takes to decode this much PNG or JPEG.
FILE_BYTES_PER_THREAD = 2**13


class MixedSizesError(UsageError):
    """The images cannot be the samples of one set."""


class _NewKind(Exception):
    """An image has colour or depth unlike the earlier ones."""


def read_images(paths: list[str], name: str, selection: Selection) -> Dataset:
    """Those of `paths` that are images, of which there are some. If they lie in several folders, those are labels."""
    kind = "a set of images, labelled by their folders or a file"
    selection.refuse(Path(name), kind, "key", "label", "drop", "keep", "header")
    examples = list(islice(chain.from_iterable(map(file_images, paths)), 2))
    if len(examples) == 1 and selection.width is None:
        raise UsageError(f"{name} is a single image. Cut patches from it with `deeppre patches`.")
    while True:  # Starting again for each new kind costs less than opening every file of every set twice.
        try:
            return _read_like(examples, paths, name, selection)
        except _NewKind as found:
            examples += found.args


def _read_like(examples: list[LazyImage], paths: list[str], name: str, selection: Selection) -> Dataset:
    first, color, white = examples[0], any(image.color for image in examples), common_white(examples)
    if selection.earlier:  # Then no image has a say in how another is read.
        white = selection.earlier.pixel_max
        color = selection.width != math.prod(first.shape) if selection.width else color
    dtypes = {image.dtype for image in examples}

    def decode(image: LazyImage) -> tuple[str, np.ndarray]:
        if image.shape != first.shape:
            raise MixedSizesError(
                f"{first.name} has the height and width {first.shape}, but {image.name} has {image.shape}. Bring the "
                "images to one size, or cut patches from them with `deeppre patches`."
            )
        if image.dtype not in dtypes or (image.color and not any(example.color for example in examples)):
            raise _NewKind(image)
        return image.name, image.pixels(3 if color else 1, white)

    def begin(path: str) -> Iterator[tuple[str, np.ndarray]]:
        """Most files end before a second page. A long TIFF's others are decoded as they are asked for."""
        pages = map(decode, open_images(path))
        return chain(list(islice(pages, 2)), pages)

    names, folders = [], []
    shape = (*first.shape, 3) if color else first.shape
    spool = Spool(name, shape, common_dtype(examples, white), expected=sum(map(has_image_suffix, paths)))
    threads = min(available_cpus(), os.path.getsize(str(first.path)) // FILE_BYTES_PER_THREAD)
    with closing(spool), closing(map_ahead(begin, paths, threads)) as files:
        for path, pages in zip(paths, files, strict=True):
            for page_name, pixels in pages:
                spool.extend(1)[0] = pixels.reshape(shape)
                names.append(page_name)
                folders.append(os.path.basename(os.path.dirname(path)))
        dataset = spool.dataset()
    dataset.metadata = Metadata(pixel_max=white)
    dataset.labels = np.array(folders) if len(set(folders)) > 1 else None
    dataset.identifiers = lambda: iter([pyarrow.record_batch({"image": names})])
    return dataset
