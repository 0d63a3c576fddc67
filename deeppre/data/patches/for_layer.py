"""Patches whose size follows from the width of the layer that trains on them."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

from deeppre.blas import one_blas_thread
from deeppre.cpus import MAX_PYTHON_THREADS
from deeppre.data.dataset import Dataset
from deeppre.data.formats.binary import converted
from deeppre.data.formats.folder import MixedSizesError
from deeppre.data.loader import blocks
from deeppre.data.patches.cutting import raw_patches, raw_tiles
from deeppre.data.patches.preparation import PatchPreparation
from deeppre.data.patches.sources import cut_patches, find_pictures, name_of, usable_pictures
from deeppre.data.sets import is_paths, pictures_at
from deeppre.errors import UsageError
from deeppre.options import WHITENING_EPSILON

SIDE = 32
COUNT, MOST_VALUES = 2**18, 2**28  # the second bounds the default number of large patches
SAMPLE_COUNT = 2**14  # of the patches on which a model is measured
LARGEST_SAMPLE = 2**14  # pixels; where no width is given, larger images are cut into patches


def unless_cut(data: Any, width: int | None, open_samples: Callable[[], Dataset]) -> Dataset | None:
    """`open_samples()`, or None if `data` names images that cannot each be one sample of `width` features.

    The first two rule out most. The others' sizes are checked as they are decoded, so that no file is opened twice.
    """
    if not is_paths(data) or not (first := pictures_at(data, most=2)):
        return open_samples()
    pixels = math.prod(first[0].shape)
    widths = [3 * pixels] if first[0].color else [pixels, 3 * pixels]  # a later one may bring colour
    may_fit = pixels <= LARGEST_SAMPLE if width is None else width in widths
    if may_fit and len(first) > 1 and first[0].shape == first[1].shape:
        with suppress(MixedSizesError):
            dataset = open_samples()
            if width in (None, dataset.shape[1]):
                return dataset
            dataset.close()
    return None


def default_count(width: int) -> int:
    return max(1, min(COUNT, MOST_VALUES // width))


def patch_side(width: int, channels: int) -> int:
    side = math.isqrt(width // channels)
    if side < 2 or channels * side**2 != width:
        near = " or ".join(str(channels * n**2) for n in (max(2, side), max(2, side) + 1))
        raise UsageError(
            f"These layers train on square patches, but {width} is not {'three times ' * (channels == 3)}a square. "
            f"Start the layers with {near}, or with auto (None in Python)."
        )
    return side


def patches_for_layer(
    images: Any,
    width: int | None,
    seed: int,
    threads: int,
    *,
    count: int | None = None,
    spare: int = 0,
    color: bool = False,
    whiten: bool = False,
    key: str | None = None,
    samples: str | None = None,
) -> Dataset:
    """`count` and `spare` more. A width of three times a square asks for colour."""
    color = color or (width is not None and 3 * math.isqrt(width // 3) ** 2 == width)
    channels = 3 if color else 1
    side = SIDE if width is None else patch_side(width, channels)
    with ExitStack() as files:
        dataset = cut_patches(
            list(find_pictures(images, files, key, samples)),
            side,
            (count or default_count(channels * side**2)) + spare,
            color=color,
            remove_mean=True,
            squash=True,
            epsilon=WHITENING_EPSILON if whiten else None,
            dtype="float32",
            seed=seed,
            threads=threads,
        )
    if whiten:
        dataset = _stored(dataset)
    dataset.notes.append(_cut_note(side))
    return dataset


def patches_for_model(images: Any, shape: tuple[int, ...], threads: int, sample: bool = False) -> Dataset:
    """For a model of patches of this shape to prepare in its own way: the images' tiles, or a `sample` of patches."""
    side, color, threads = shape[0], len(shape) == 3, min(threads, MAX_PYTHON_THREADS)
    pictures = usable_pictures(pictures_at(images), side)
    if sample:
        dataset = raw_patches(pictures, side, SAMPLE_COUNT, color, 0, threads)
        dataset.notes.append(_cut_note(side))
    else:
        dataset = raw_tiles(pictures, side, color, threads)
        dataset.notes.append(f"Each image in turn is cut into a grid of {side}x{side} patches, line by line.")
    dataset.name = f"patches of {name_of(pictures)}"
    dataset.preparation = PatchPreparation(shape, False, None)  # known to be raw, whatever their values
    return dataset


def tile_grids(images: Any, side: int) -> list[dict[str, Any]]:
    """Which tiles are whose: each image's name, and its number of them down and across."""
    return [{"name": each.name, "grid": [length // side for length in each.shape]} for each in pictures_at(images)]


def _cut_note(side: int) -> str:
    return f"The images are not samples themselves: {side}x{side} patches are cut from them."


def _stored(patches: Dataset) -> Dataset:
    """Whitening a patch takes longer than training on it, so it is done once and not in every epoch."""
    with patches, one_blas_thread(), closing(blocks(patches)) as pieces:
        rows = (piece.reshape(-1, *patches.sample_shape) for _, piece in pieces)
        copy = converted((len(patches), *patches.sample_shape), patches.dtype, patches.name, rows)
    copy.preparation = patches.preparation
    return copy
