"""Patches of the photographs that ship with the package."""

from pathlib import Path

import numpy as np

from deeppre.cpus import available_cpus
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.images import array_image, file_images
from deeppre.data.memory import available_memory
from deeppre.data.patches.cutting import raw_patches
from deeppre.data.patches.prepared import PreparedDataset
from deeppre.data.preparation import PatchPreparation
from deeppre.errors import UsageError

PHOTOS = Path(__file__).parents[1] / "photos"


def photo_patches(side: int, count: int, seed: int) -> Dataset:
    """`count` random grey patches of `side` x `side` pixels, none twice unless the photographs have too few.

    Each loses its own mean, is clipped at three standard deviations of all the photographs' patches, and is squashed
    to [0.1, 0.9]. The values are stored as uint8, times 255, which automatic scaling undoes.
    """
    photos = [file_images(path)[0].decode() for path in sorted(PHOTOS.glob("*.png"))]
    largest = max(min(photo.shape) for photo in photos)
    if not 2 <= side <= largest:
        raise UsageError(f"Patches of the bundled photographs are 2 to {largest} pixels wide, not {side}.")
    most = available_memory() // side**2
    if not 1 <= count <= most:
        raise UsageError(
            f"{count:,} patches of {side}x{side} pixels cannot be cut: ask for 1 to {most:,}, "
            "which is what fits in memory."
        )
    usable = [photo for photo in photos if min(photo.shape) >= side]
    variances = np.concatenate([_window_variances(photo, side).ravel() for photo in usable])
    preparation = PatchPreparation((side, side), True, float(np.sqrt(variances.mean())), "uint8", whole_pixels=True)
    raw = raw_patches([array_image(photo, "a photograph") for photo in usable], (side, side), count, 255, seed, 1)
    raw.name = f"patches of {len(photos)} bundled photographs"
    prepared = PreparedDataset(raw, preparation, available_cpus())
    return ArrayDataset(np.asarray(prepared).reshape(count, side, side), raw.name).described_as(prepared)


def _window_variances(photo: np.ndarray, side: int) -> np.ndarray:
    pixels = photo.astype(np.float64)
    return _window_means(pixels**2, side) - _window_means(pixels, side) ** 2


def _window_means(pixels: np.ndarray, side: int) -> np.ndarray:
    sums = np.pad(pixels.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    return (sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]) / side**2
