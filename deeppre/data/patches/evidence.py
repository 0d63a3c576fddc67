"""What their values alone say about patches: whether they are raw or prepared, and whether their scale is right."""

import logging
from dataclasses import replace

import numpy as np

from deeppre.data.checks import require_finite
from deeppre.data.dataset import Dataset
from deeppre.data.patches.prepared import CONTRAST_FLOOR
from deeppre.data.preparation import PatchPreparation
from deeppre.errors import UsageError

logger = logging.getLogger("deeppre")
EXAMINED_VALUES = 2**20
OTHER_SCALE = 10  # times the contrast of training
CONVINCING_ROWS = 16  # One raw patch can have the prepared patches' mean by chance; so many cannot.
TOLERANCE = 1e-3
SAY = "say what they are with --patch-input raw or prepared (set_params(patch_input=...) in Python)."


def are_prepared(dataset: Dataset, preparation: PatchPreparation) -> bool:
    rows = dataset.read(0, max(CONVINCING_ROWS, EXAMINED_VALUES // dataset.shape[1]))
    require_finite(dataset, 0, rows)
    is_whole = dataset.dtype.kind != "f" or np.array_equal(rows, rows.round())
    if is_whole and preparation.dtype == "float32":
        return False
    if preparation.remove_mean and not np.ptp(rows, axis=1).any():
        return False  # All flat patches are prepared to the same, so it makes no difference.
    too_small_for_pixels = preparation.whole_pixels and not is_whole and np.abs(rows).max() < 2
    if not _could_have_made(preparation, rows):
        if too_small_for_pixels:
            raise UsageError(
                f"The model's images held whole numbers, such as 0 to 255, but {dataset.name} holds small fractions "
                f"that are not its prepared patches. Give raw patches in the images' units, or {SAY}"
            )
        return False
    if preparation.deviation is not None and (
        too_small_for_pixels or (_fixes_means(preparation) and len(rows) >= CONVINCING_ROWS)
    ):
        return True
    if preparation.deviation is None and preparation.whitening is None and preparation.contrast_floor is None:
        return False  # Removing the means again changes nothing.
    raise UsageError(f"The values of {dataset.name} could be raw patches or prepared ones, so {SAY}")


def warn_of_scale(raw: np.ndarray, preparation: PatchPreparation, name: str) -> None:
    """Clipping hides another scale from the model. Faint patches may be sky, unless they lack its whole numbers."""
    if not np.isfinite(raw).all():
        return  # they are refused, which says more
    if preparation.contrast_floor is not None:
        contrast = np.sqrt(raw.var(1, dtype=float).mean() / (preparation.contrast_floor / CONTRAST_FLOOR))
    elif preparation.deviation is not None:
        unclipped = replace(preparation, deviation=None, dtype="float32").apply(raw)
        contrast = unclipped.std(dtype=float) / preparation.deviation
    else:
        return
    if contrast > OTHER_SCALE or (contrast < 1 / OTHER_SCALE and preparation.whole_pixels and (raw % 1).any()):
        logger.warning(
            "%s has %.3g times the contrast of the model's images. Give it in the units of training.", name, contrast
        )


def _fixes_means(preparation: PatchPreparation) -> bool:
    return preparation.remove_mean and preparation.whitening is None


def _could_have_made(preparation: PatchPreparation, rows: np.ndarray) -> bool:
    means = rows.mean(1, dtype=np.float64)
    if preparation.deviation is None:
        return not preparation.remove_mean or bool(np.abs(means).max() <= 0.1 * np.abs(rows).max())
    (low, high), lows, highs = preparation.limits, rows.min(1), rows.max(1)
    if lows.min() < low - TOLERANCE or highs.max() > high + TOLERANCE:
        return False
    if not _fixes_means(preparation):
        return True
    # Only clipping moves a prepared patch's mean from the middle, and away from the end that is clipped.
    excess, rounding = means - (low + high) / 2, 0.5 if preparation.dtype == "uint8" else 0
    is_too_dark = (excess < -rounding - TOLERANCE) & (highs < high - TOLERANCE)
    is_too_bright = (excess > rounding + TOLERANCE) & (lows > low + TOLERANCE)
    return not (is_too_dark | is_too_bright).any()
