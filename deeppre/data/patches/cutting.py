"""Cuts raw patches from images, at random places or side by side."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow

from deeppre.data.dataset import Dataset, Metadata
from deeppre.data.images import LazyImage, common_dtype
from deeppre.data.loader import blocks
from deeppre.data.memory import available_memory, fits_in_memory
from deeppre.data.spool import collected
from deeppre.errors import UsageError
from deeppre.threads import map_ahead

# Images are held in memory in albums of about this size. It is fixed, so that every machine cuts the same patches.
ALBUM_BYTES = 2**28
# Drawing without replacement may list all places, so among more than these it is not done.
MOST_LISTED_PLACES = 2**25
BYTES_PER_PLACE = 64  # while the places are drawn and located
PIECE_VALUES = 2**22


class Album(Dataset):
    """Images decoded end to end into one buffer, and the patches at `places`, which count through them all."""

    def __init__(
        self, images: Sequence[LazyImage], places: np.ndarray, shape: tuple[int, ...], white: int | None, threads: int
    ) -> None:
        super().__init__((len(places), *shape), common_dtype(images, white), "patches")
        self.is_computed = True
        side, channels = shape[0], math.prod(shape[2:])
        heights, widths = np.array([image.shape for image in images], np.int64).T
        starts, first_places = _starts(heights * widths), _starts(_count_places(images, side))
        owners = first_places.searchsorted(places, "right") - 1
        self._widths = widths[owners]
        top, left = np.divmod(places - first_places[owners], self._widths - side + 1)
        self._corners = starts[owners] + top * self._widths + left
        pixels = np.empty((starts[-1], channels), self.dtype)

        def decode(index: int) -> None:
            pixels[starts[index] : starts[index + 1]] = images[index].pixels(channels, white).reshape(-1, channels)

        list(map_ahead(decode, np.flatnonzero(np.bincount(owners)).tolist(), threads))
        # Item i is the `side` pixels from pixel i on, as one value, which NumPy copies in one move.
        line = np.dtype((np.void, side * pixels.strides[0]))
        self._lines = np.ndarray(len(pixels) - side + 1, line, pixels, strides=pixels.strides[:1])

    def read_into(self, out: np.ndarray, start: int) -> None:
        step = max(1, PIECE_VALUES // self.shape[1])
        for first in range(0, len(out), step):
            span = slice(start + first, start + min(first + step, len(out)))
            lines = self._widths[span, None] * np.arange(self.sample_shape[0]) + self._corners[span, None]
            out[first : first + step] = self._lines[lines.ravel()].view(self.dtype).reshape(len(lines), -1)


def raw_patches(
    images: Sequence[LazyImage], shape: tuple[int, ...], count: int, white: int | None, seed: int, threads: int
) -> Dataset:
    """Every place in every image is equally likely. The images have room for a patch of this `shape`."""
    if not fits_in_memory(count * BYTES_PER_PLACE):
        most = available_memory() // BYTES_PER_PLACE
        raise UsageError(f"The places of {count:,} patches do not fit in memory. Ask for at most {most:,}.")
    total = int(_count_places(images, shape[0]).sum())
    places = np.random.default_rng(seed).choice(total, count, replace=not count <= total <= MOST_LISTED_PLACES)
    return _cut(images, places, shape, white, threads)


def raw_tiles(images: Sequence[LazyImage], shape: tuple[int, ...], white: int | None, threads: int) -> Dataset:
    """Each image's grid of patches in turn, line by line. What is left at the right and the bottom is not used."""

    def corners(image: LazyImage) -> np.ndarray:
        return side * np.indices((image.shape[0] // side, image.shape[1] // side)).reshape(2, -1)

    def identifiers() -> Iterator[pyarrow.RecordBatch]:
        for image in images:
            top, left = corners(image)
            yield pyarrow.record_batch({"image": [image.name] * len(top), "top": top, "left": left})

    side, places = shape[0], []
    for image, first in zip(images, _starts(_count_places(images, side)), strict=False):
        top, left = corners(image)
        places.append(first + top * (image.shape[1] - side + 1) + left)
    tiles = _cut(images, np.concatenate(places), shape, white, threads)
    tiles.identifiers = identifiers
    return tiles


def _cut(
    images: Sequence[LazyImage], places: np.ndarray, shape: tuple[int, ...], white: int | None, threads: int
) -> Dataset:
    """Places that ascend keep their order."""
    dtype, first_places = common_dtype(images, white), _starts(_count_places(images, shape[0]))
    sizes = np.array([math.prod((*image.shape, *shape[2:], dtype.itemsize)) for image in images])
    edges = [*np.unique(_starts(sizes)[:-1] // ALBUM_BYTES, return_index=True)[1], len(images)]

    def album_by_album() -> Iterator[np.ndarray]:
        for first, stop in itertools.pairwise(edges):
            share = places[(places >= first_places[first]) & (places < first_places[stop])]
            if len(share):
                for _, rows in blocks(Album(images[first:stop], share - first_places[first], shape, white, threads)):
                    yield rows

    name = f"patches of {images[0].name}" if len(images) == 1 else f"patches of {len(images)} images"
    if len(edges) == 2:
        patches: Dataset = Album(images, places, shape, white, threads)
    else:
        patches = collected(album_by_album(), (len(places), *shape), dtype, name)
    patches.name, patches.metadata = name, Metadata(pixel_max=white)
    return patches


def _count_places(images: Sequence[LazyImage], side: int) -> np.ndarray:
    return (np.array([image.shape for image in images], np.int64) - side + 1).prod(1)


def _starts(sizes: np.ndarray) -> np.ndarray:
    """Where each part begins, and where the last ends."""
    return np.concatenate([[0], sizes.cumsum()])
