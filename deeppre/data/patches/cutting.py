"""Cuts raw patches from pictures, at random places or side by side."""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.images import Picture, common_dtype
from deeppre.data.memory import available_memory, fits_in_memory
from deeppre.data.pool import mapped
from deeppre.data.temporary import TemporaryDataset
from deeppre.errors import UsageError

# Pictures are held in memory in albums of about this size. It is fixed, so that every machine cuts the same patches.
ALBUM_BYTES = 2**28
# Drawing without replacement may list all places, so among more than these it is not done.
MOST_LISTED_PLACES = 2**25
BYTES_PER_PLACE = 64  # while the places are drawn and located
PIECE_VALUES = 2**22


class Album(Dataset):
    """Pictures decoded end to end into one buffer, and the patches at `places`, which count through them all."""

    def __init__(
        self, pictures: Sequence[Picture], places: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, threads: int
    ) -> None:
        super().__init__((len(places), *shape), dtype, "patches")
        self.reads_in_parallel = True
        side, channels = shape[0], math.prod(shape[2:])
        heights, widths = np.array([picture.shape for picture in pictures], np.int64).T
        starts, first_places = _starts(heights * widths), _starts(_count_places(pictures, side))
        owners = first_places.searchsorted(places, "right") - 1
        self.widths = widths[owners]
        top, left = np.divmod(places - first_places[owners], self.widths - side + 1)
        self.corners = starts[owners] + top * self.widths + left
        pixels = self.pixels = np.empty((starts[-1], channels), dtype)

        def decode(index: int) -> None:
            pixels[starts[index] : starts[index + 1]] = pictures[index].pixels(channels, dtype).reshape(-1, channels)

        list(mapped(decode, np.flatnonzero(np.bincount(owners)).tolist(), threads))
        # Item i is the `side` pixels from pixel i on, as one value, which NumPy copies in one move.
        line = np.dtype((np.void, side * pixels.strides[0]))
        self._lines = np.ndarray(len(pixels) - side + 1, line, pixels, strides=pixels.strides[:1])
        self._steps = np.arange(side)

    def read(self, start: int, stop: int, buffer: np.ndarray | None = None) -> np.ndarray:
        lines = self.widths[start:stop, None] * self._steps + self.corners[start:stop, None]
        rows = self._lines[lines.ravel()].view(self.dtype).reshape(len(lines), self.shape[1])
        return rows.astype(self.row_dtype, copy=False)

    def read_into(self, out: np.ndarray, start: int) -> None:
        step = max(1, PIECE_VALUES // self.shape[1])
        for first in range(0, len(out), step):
            piece = out[first : first + step]
            piece[...] = self.read(start + first, start + first + len(piece))


def raw_patches(pictures: Sequence[Picture], side: int, count: int, color: bool, seed: int, threads: int) -> Dataset:
    """Every place in every picture is equally likely. The pictures are at least `side` high and wide."""
    if not fits_in_memory(count * BYTES_PER_PLACE):
        most = available_memory() // BYTES_PER_PLACE
        raise UsageError(f"The places of {count:,} patches do not fit in memory. Ask for at most {most:,}.")
    total = int(_count_places(pictures, side).sum())
    places = np.random.default_rng(seed).choice(total, count, replace=not count <= total <= MOST_LISTED_PLACES)
    return _cut(pictures, places, side, color, threads)


def raw_tiles(pictures: Sequence[Picture], side: int, color: bool, threads: int) -> Dataset:
    """Each picture's grid of patches in turn, line by line. What is left at the right and the bottom is not used."""
    places = []
    for picture, first in zip(pictures, _starts(_count_places(pictures, side)), strict=False):
        down, across = (length - side + 1 for length in picture.shape)
        places.append(np.add.outer(first + np.arange(0, down, side) * across, np.arange(0, across, side)).ravel())
    return _cut(pictures, np.concatenate(places), side, color, threads)


def _cut(pictures: Sequence[Picture], places: np.ndarray, side: int, color: bool, threads: int) -> Dataset:
    """Places that ascend keep their order."""
    shape, dtype = (side, side, 3) if color else (side, side), common_dtype(pictures)
    first_places = _starts(_count_places(pictures, side))
    sizes = [math.prod((*picture.shape, *shape[2:], dtype.itemsize)) for picture in pictures]
    edges = [*np.unique(_starts(np.array(sizes))[:-1] // ALBUM_BYTES, return_index=True)[1], len(pictures)]
    if len(edges) == 2:
        return Album(pictures, places, shape, dtype, threads)
    # Each album in turn is decoded, once, and leaves its patches in a file.
    album_of = first_places[edges].searchsorted(places, "right") - 1
    shares = np.split(places[album_of.argsort(kind="stable")], np.bincount(album_of).cumsum())
    with ExitStack() as on_failure:
        file = on_failure.enter_context(TemporaryDataset((len(places), *shape), dtype, "the raw patches"))
        done, step = 0, max(1, PIECE_VALUES // file.shape[1])
        for (first, stop), share in zip(itertools.pairwise(edges), shares, strict=False):
            if len(share):
                album = Album(pictures[first:stop], share - first_places[first], shape, dtype, threads)
                for start in range(0, len(album), step):
                    file.write(done + start, album.read(start, start + step))
                done += len(share)
                del album
        on_failure.pop_all()
    return file


def _count_places(pictures: Sequence[Picture], side: int) -> np.ndarray:
    return (np.array([picture.shape for picture in pictures], np.int64) - side + 1).prod(1)


def _starts(sizes: np.ndarray) -> np.ndarray:
    """Where each part begins, and where the last ends."""
    return np.concatenate([[0], sizes.cumsum()])
