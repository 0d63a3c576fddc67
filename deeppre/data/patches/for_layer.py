"""Patches whose size follows from the width of the layer that trains on them."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

from deeppre.data.dataset import Dataset
from deeppre.data.formats.folder import MixedSizesError
from deeppre.data.loader import blocks
from deeppre.data.patches.cutting import raw_patches, raw_tiles
from deeppre.data.patches.sources import cut_patches, find_pictures, usable_images
from deeppre.data.preparation import PatchPreparation
from deeppre.data.sets import is_paths, pictures_at
from deeppre.data.spool import collected
from deeppre.errors import UsageError
from deeppre.options.patches import PatchOptions

SIDE = 32
COUNT, MOST_VALUES = 2**18, 2**28  # the second bounds the default number of large patches
SAMPLE_COUNT = 2**14  # of the patches on which a model is measured
LARGEST_SAMPLE = 2**14  # pixels; where no width is given, larger images are cut into patches
CUT_NOTE = "The images are not samples themselves: {0}x{0} patches are cut from them."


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
        square = "three times a square" if channels == 3 else "a square"
        raise UsageError(
            f"These layers train on square patches, but {width} is not {square}. "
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
    key: str | None = None,
    samples: str | None = None,
    color: bool = False,
    **preparing: Any,
) -> Dataset:
    """`count` and `spare` more. A width of three times a square asks for colour. `preparing` are `PatchOptions`."""
    color = color or (width is not None and 3 * math.isqrt(width // 3) ** 2 == width)
    channels = 3 if color else 1
    side = SIDE if width is None else patch_side(width, channels)
    options = PatchOptions(count=(count or default_count(channels * side**2)) + spare, color=color, **preparing)
    with ExitStack() as files:
        dataset = cut_patches(list(find_pictures(images, files, key, samples)), side, options, seed, threads)
    dataset.notes.append(CUT_NOTE.format(side))
    if not options.whiten:
        return dataset
    # Whitening a patch takes longer than training on it, so it is done once and not in every epoch.
    with dataset, closing(blocks(dataset)) as pieces:
        shape = (len(dataset), *dataset.sample_shape)
        return collected((rows for _, rows in pieces), shape, dataset.dtype, dataset.name).described_as(dataset)


def patches_for_model(paths: Any, shape: tuple[int, ...], white: int | None, threads: int, count: int) -> Dataset:
    """For a model of patches of this shape to prepare: `count` random ones, or if that is 0 the tiles."""
    side = shape[0]
    images = usable_images(pictures_at(paths), side)
    if count:
        dataset = raw_patches(images, shape, count, white, 0, threads)
        dataset.notes.append(CUT_NOTE.format(side))
    else:
        dataset = raw_tiles(images, shape, white, threads)
        dataset.notes.append(f"Each image in turn is cut into a grid of {side}x{side} patches, line by line.")
    dataset.preparation = PatchPreparation(shape, False, None)  # known to be raw, whatever their values
    return dataset


def tile_grids(images: Any, side: int) -> list[dict[str, Any]]:
    """Which tiles are whose: each image's name, and its number of them down and across."""
    return [{"name": each.name, "grid": [length // side for length in each.shape]} for each in pictures_at(images)]
