"""Whole images for a model of patches to slide over, decoded a stack at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow

from deeppre.data.dataset import Dataset
from deeppre.data.images import LazyImage, array_image
from deeppre.data.patches.sources import find_image_sets
from deeppre.errors import UsageError
from deeppre.threads import map_ahead

STACK_IMAGES, STACK_PIXELS = 256, 2**20  # at most, but for a single image


class WholeImages:
    """Image files of any sizes, and arrays of images. Files of arrays stay open in `files`."""

    def __init__(self, images: Any, files: ExitStack, key: str | None = None, samples: str | None = None) -> None:
        self.sources = list(find_image_sets(images, files, key, samples, are_many=True))
        if not self.sources:
            raise UsageError("There are no images. Give image files, folders of them, or an array of images.")
        self.name = self.sources[0].name + (f" and {len(self.sources) - 1} more" if len(self.sources) > 1 else "")
        are_files = all(isinstance(source, LazyImage) for source in self.sources)
        self.identifiers: Callable[[], Iterator[pyarrow.RecordBatch]] | None = self._names if are_files else None

    def __len__(self) -> int:
        return sum(len(source) if isinstance(source, Dataset) else 1 for source in self.sources)

    def require_at_least(self, side: int, remedy: str) -> None:
        for source in self.sources:
            height, width = source.sample_shape[:2] if isinstance(source, Dataset) else source.shape
            if min(height, width) < side:
                raise UsageError(f"{source.name} is {height}x{width} pixels, and needs {side}x{side}. {remedy}")

    def stacks(self, channels: int, white: int | None, threads: int) -> Iterator[np.ndarray]:
        """All the images in order, as C-contiguous arrays of (images, height, width, channels)."""

        def decode(part: list[LazyImage] | tuple[Dataset, slice]) -> np.ndarray:
            if isinstance(part, list):
                return np.stack([image.pixels(channels, white) for image in part])
            dataset, rows = part
            height, *others = dataset.sample_shape
            one_above_another = dataset.read_as(dataset.dtype, rows.start, rows.stop).reshape(-1, *others)
            pixels = array_image(one_above_another, dataset.name).pixels(channels, white)
            return np.ascontiguousarray(pixels).reshape(-1, height, *pixels.shape[1:])

        with closing(map_ahead(decode, self._parts(), threads)) as decoded:
            yield from decoded

    def _parts(self) -> Iterator[list[LazyImage] | tuple[Dataset, slice]]:
        for kind, group in groupby(self.sources, lambda s: s if isinstance(s, Dataset) else (s.shape, s.dtype)):
            if isinstance(kind, Dataset):
                count = _stack_length(kind.sample_shape)
                yield from ((kind, slice(first, first + count)) for _ in group for first in range(0, len(kind), count))
            else:
                alike = [image for image in group if isinstance(image, LazyImage)]
                count = _stack_length(alike[0].shape)
                yield from (alike[first : first + count] for first in range(0, len(alike), count))

    def _names(self) -> Iterator[pyarrow.RecordBatch]:
        yield pyarrow.record_batch({"image": [source.name for source in self.sources]})


def _stack_length(shape: tuple[int, ...]) -> int:
    return max(1, min(STACK_IMAGES, STACK_PIXELS // math.prod(shape[:2])))
