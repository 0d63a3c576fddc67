"""Images of one size, each of them a sample."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.images import Picture, common_dtype, file_pictures, has_image_suffix, lost_bits_note, open_pictures
from deeppre.data.pool import map_ahead
from deeppre.data.selection import Selection
from deeppre.data.spool import Spool
from deeppre.errors import UsageError

# For each file, Python holds the interpreter's lock about as long as it takes to decode this much PNG or JPEG.
FILE_BYTES_PER_THREAD = 2**13


class MixedSizesError(UsageError):
    """The images cannot be the samples of one set."""


class _Richer(Exception):
    """A picture has colour or depth for which the earlier ones left no room."""


def read_pictures(paths: list[str], name: str, selection: Selection) -> Dataset:
    """Those of `paths` that are images, of which there are some. If they lie in several folders, those are labels."""
    selection.refuse(
        Path(name), "a set of images, labelled by their folders or a file", "key", "label", "drop", "keep", "header"
    )
    examples = list(islice(chain.from_iterable(map(file_pictures, paths)), 2))
    if len(examples) == 1 and selection.width is None:
        raise UsageError(f"{name} is a single image. Cut patches from it with `deeppre patches`.")
    while True:  # Starting again, at most three times, costs less than opening every file of every set twice.
        try:
            return _read_like(examples, paths, name)
        except _Richer as richer:
            examples += richer.args


def _read_like(examples: list[Picture], paths: list[str], name: str) -> Dataset:
    first, color, dtype = examples[0], any(picture.color for picture in examples), common_dtype(examples)
    shape = (*first.shape, *[3] * color)
    shallow: list[str] = []

    def pixels(picture: Picture) -> np.ndarray:
        if picture.shape != first.shape:
            raise _other_size(first, picture)
        if picture.color > color or (picture.dtype != dtype and common_dtype([*examples, picture]) != dtype):
            raise _Richer(picture)
        if picture.loses_bits:
            shallow.append(picture.name)
        return picture.pixels(3 if color else 1, dtype)

    def begin(path: str) -> Iterator[np.ndarray]:
        """Most files end before a second page. A long TIFF's others are decoded as they are asked for."""
        pages = map(pixels, open_pictures(path))
        return chain(list(islice(pages, 2)), pages)

    folders = []
    spool = Spool(name, shape, dtype, expected=sum(map(has_image_suffix, paths)))
    files = map_ahead(begin, paths, os.path.getsize(str(first.path)) // FILE_BYTES_PER_THREAD)
    with closing(spool), closing(files):
        for path, pages in zip(paths, files, strict=True):
            for page in pages:
                spool.extend(1)[0] = page if color else page[..., 0]
                folders.append(path.rpartition(os.sep)[0])
        dataset = spool.dataset()
    labels = {folder: Path(folder).name for folder in set(folders)}
    dataset.labels = np.array([labels[folder] for folder in folders]) if len(set(labels.values())) > 1 else None
    if shallow:
        dataset.notes.append(lost_bits_note(sorted(shallow)))
    return dataset


def _other_size(first: Picture, other: Picture) -> MixedSizesError:
    return MixedSizesError(
        f"{first.name} is {first.shape[0]} high and {first.shape[1]} wide, but {other.name} is {other.shape[0]} "
        f"by {other.shape[1]}. Bring the images to one size, or cut patches from them with `deeppre patches`."
    )
