"""`deeppre.patches`. The readers are imported when it runs, because the command's help reads its defaults."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from deeppre.errors import UsageError
from deeppre.options import CommonOptions
from deeppre.options.patches import SIDE, PatchOptions
from deeppre.options.rules import one_of, require_valid
from deeppre.seeds import choose_seed
from deeppre.store.outputs import Output, choose_output, writing
from deeppre.threads import thread_count

if TYPE_CHECKING:
    from deeppre.data import Dataset

DTYPES = ("float32", "uint8")


def patches(
    images: Any,
    size: int = 32,
    count: int = PatchOptions.count,
    *,
    color: bool = PatchOptions.color,
    remove_mean: bool = PatchOptions.remove_mean,
    normalize_contrast: bool = PatchOptions.normalize_contrast,
    whiten: bool = PatchOptions.whiten,
    epsilon: float | None = PatchOptions.epsilon,
    squash: bool = PatchOptions.squash,
    dtype: str = "float32",
    key: str | None = None,
    samples: str | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Dataset:
    """`count` random patches of `size` x `size` pixels, as a dataset that any estimator takes.

    Parameters
    ----------
    images : an image file, a folder, an array of one image or a stack of them, a file of one, or a list of those
    color : keep three channels instead of making the images grey
    remove_mean : take each patch's own mean from it
    normalize_contrast : divide each patch by its own standard deviation
    whiten, epsilon : ZCA whitening, and the share of the mean variance that it adds to every eigenvalue;
        by default a thousandth for each value in a patch
    squash : clip at three standard deviations and map that range to [0.1, 0.9]
    dtype : "float32", or "uint8" for the squashed values times 255
    key, samples : as in `open_data`, for arrays of images
    out, force : the HDF5 file to write, and whether it may exist. Without it, patches are cut as they are read.

    Examples
    --------
    >>> deeppre.Stack([144, 64]).fit(deeppre.patches("photos", 12, 10_000, whiten=True)).n_features_in_
    144
    """
    from deeppre.data import open_data
    from deeppre.data.patches.file import write_patches
    from deeppre.data.patches.sources import cut_patches, find_pictures

    options = PatchOptions(
        count=count,
        color=color,
        remove_mean=remove_mean,
        normalize_contrast=normalize_contrast,
        whiten=whiten,
        epsilon=epsilon,
        squash=squash,
    )
    for declared in options, CommonOptions(n_jobs=n_jobs, random_state=random_state):
        require_valid(declared)
    SIDE.require(size, "size")
    one_of(*DTYPES).require(dtype, "dtype")
    if dtype == "uint8" and not squash:
        raise UsageError("Only squashed patches fit uint8. Keep the squash, or use float32.")
    width = size**2 * (3 if color else 1)
    with ExitStack() as files:
        pictures = list(find_pictures(images, files, key, samples))
        if out is not None:
            chosen = choose_output(
                os.fspath(out), "", force, {*map(str, _paths_in(images)), *(str(each.path or "") for each in pictures)}
            )
            out = out if isinstance(out, Output) else chosen  # a command's own, which must learn of any new name
            needed = count * width * np.dtype(dtype).itemsize
            if needed > (free := shutil.disk_usage(chosen.path.parent).free):
                raise UsageError(
                    f"{out} would take {needed / 1e6:,.0f} MB, but {free / 1e6:,.0f} MB are free. "
                    "Cut fewer patches, or write to a larger disk."
                )
        dataset = cut_patches(pictures, int(size), options, choose_seed(random_state), thread_count(n_jobs), dtype)
    if out is None:
        return dataset
    with dataset, writing(out) as file:
        write_patches(file, dataset)
    return open_data(out)


def _paths_in(images: Any) -> list[Any]:
    return [
        each
        for each in (images if isinstance(images, list | tuple) else [images])
        if isinstance(each, str | os.PathLike)
    ]
