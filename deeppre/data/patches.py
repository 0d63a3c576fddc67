"""Patches of the photographs that ship with the package."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deeppre.cpus import available_cpus
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.memory import available_memory
from deeppre.errors import UsageError

PHOTOS = Path(__file__).parent / "photos"
CLIP_DEVIATIONS = 3
# The bytes nearest to 0.1 and 0.9 of 255 from the inside.
DARKEST, BRIGHTEST = 26, 229
# A block stays in the cache while it is normalised; a thread takes several at a time.
BLOCK_VALUES = 2**18
BLOCKS_PER_TASK = 16
# More threads than this only queue for the interpreter's lock.
MAX_THREADS = 16


def photo_patches(side: int, count: int, seed: int) -> Dataset:
    """`count` random grey patches of `side` x `side` pixels, none twice unless the photographs have too few.

    Each loses its own mean, is clipped at three standard deviations of all the photographs' patches, and is squashed
    to [0.1, 0.9]. The values are stored as uint8, times 255, which automatic scaling undoes.
    """
    photos = _load_photos()
    largest = max(min(photo.shape) for photo in photos)
    if not 2 <= side <= largest:
        raise UsageError(f"Patches of the bundled photographs are 2 to {largest} pixels wide, not {side}.")
    most = available_memory() // side**2
    if not 1 <= count <= most:
        raise UsageError(
            f"{count:,} patches of {side}x{side} pixels cannot be cut: ask for 1 to {most:,}, "
            "which is what fits in memory."
        )
    mosaic, corners, means, deviation = _survey([photo for photo in photos if min(photo.shape) >= side], side)
    windows = sliding_window_view(mosaic, (side, side))
    chosen = np.random.default_rng(seed).choice(len(corners), count, replace=count > len(corners))
    gain = np.float32(0.4 * 255 / (CLIP_DEVIATIONS * deviation))
    patches = np.empty((count, side**2), np.uint8)
    block_rows = max(1, BLOCK_VALUES // side**2)
    task_rows = block_rows * BLOCKS_PER_TASK

    def cut(start: int) -> None:
        picks, out = chosen[start : start + task_rows], patches[start : start + task_rows]
        top, left = np.divmod(corners[picks], mosaic.shape[1])
        # 128 is the middle, 127.5, plus the half that turns truncation into rounding.
        shift = (128 - gain * means[picks]).astype(np.float32)[:, None]
        buffer = np.empty((block_rows, side**2), np.float32)
        for first in range(0, len(picks), block_rows):
            block = slice(first, first + block_rows)
            work = buffer[: len(picks[block])]
            work[...] = windows[top[block], left[block]].reshape(work.shape)
            work *= gain
            work += shift[block]
            out[block] = work.clip(DARKEST, BRIGHTEST, out=work)

    with ThreadPoolExecutor(min(available_cpus(), MAX_THREADS), "deeppre-patches") as pool:
        list(pool.map(cut, range(0, count, task_rows)))
    return ArrayDataset(patches.reshape(count, side, side), f"patches of {len(photos)} bundled photographs")


def _load_photos() -> list[np.ndarray]:
    from PIL import Image

    photos = []
    for path in sorted(PHOTOS.glob("*.png")):
        with Image.open(path) as image:
            photos.append(np.asarray(image))
    return photos


def _survey(photos: list[np.ndarray], side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The photographs one below another; every patch's corner in that, as a flat index; its mean; their deviation."""
    width = max(photo.shape[1] for photo in photos)
    mosaic = np.vstack([np.pad(photo, ((0, 0), (0, width - photo.shape[1]))) for photo in photos])
    corners, means, variances = [], [], []
    top = 0
    for photo in photos:
        pixels = photo.astype(np.float64)
        mean = _window_means(pixels, side)
        corners.append(np.add.outer((top + np.arange(mean.shape[0])) * width, np.arange(mean.shape[1])).ravel())
        means.append(mean.ravel())
        variances.append((_window_means(pixels**2, side) - mean**2).ravel())
        top += len(photo)
    return mosaic, np.concatenate(corners), np.concatenate(means), float(np.sqrt(np.concatenate(variances).mean()))


def _window_means(pixels: np.ndarray, side: int) -> np.ndarray:
    sums = np.pad(pixels.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    return (sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]) / side**2
