"""Images of one size, each of them a sample."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from deeppre.cpus import MAX_PYTHON_THREADS, available_cpus
from deeppre.data.dataset import Dataset
from deeppre.data.formats.binary import converted, piece_rows
from deeppre.data.images import Picture, common_dtype
from deeppre.data.selection import Selection
from deeppre.errors import UsageError


def read_pictures(pictures: list[Picture], name: str, selection: Selection) -> Dataset:
    """Where the images lie in several folders, the folders' names are the labels."""
    selection.refuse(
        Path(name), "a set of images, labelled by their folders or a file", "key", "label", "drop", "keep", "header"
    )
    first = pictures[0]
    if other := next((picture for picture in pictures if picture.shape != first.shape), None):
        raise UsageError(
            f"{first.name} is {first.shape[0]} high and {first.shape[1]} wide, but {other.name} is {other.shape[0]} "
            f"by {other.shape[1]}. Bring the images to one size, or cut patches from them with `deeppre patches`."
        )
    color, dtype = any(picture.color for picture in pictures), common_dtype(pictures)
    shape = (len(pictures), *first.shape, *[3] * color)

    def pieces() -> Iterator[np.ndarray]:
        step = piece_rows(shape, dtype)
        with ThreadPoolExecutor(min(available_cpus(), MAX_PYTHON_THREADS), "deeppre-images") as pool:
            for start in range(0, len(pictures), step):
                decoded = pool.map(lambda each: each.pixels(3 if color else 1, dtype), pictures[start : start + step])
                yield np.stack(list(decoded)).reshape(-1, *shape[1:])

    dataset = converted(shape, dtype, name, pieces())
    folders = [picture.path.parent.name for picture in pictures if picture.path]
    dataset.labels = np.array(folders) if len(set(folders)) > 1 else None
    return dataset
