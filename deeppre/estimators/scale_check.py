"""Tell data that is on another scale than the training data, such as pixels that were divided by 255 twice."""

import numpy as np

from deeppre.data import Scaling

FAR_OUTSIDE = 10  # outliers get this far beyond the training range, but most rows do only on another scale
NOT_FRACTIONS = 10  # data in which most columns reach this is never mistaken for fractions of 1


def doubt_about_scale(rows: np.ndarray, scaling: Scaling, low: np.ndarray, high: np.ndarray) -> str | None:
    """Why `rows` seem to be, if they do. `low` and `high` are each column's range in training, after `scaling`."""
    if not np.isfinite(rows).all():
        return None  # they are refused, which says more
    largest = max(1, -low.min(), high.max())
    typical_row = np.quantile(np.abs(scaling.apply(rows)).max(1), 0.5, method="lower")
    if typical_row > FAR_OUTSIDE * largest:
        return f"has rows that scale to about {typical_row:.3g}, but the model learned from values up to {largest:.3g}"
    sizes = np.abs(scaling.invert(np.stack([low, high]))).max(0)  # of each column, on the user's scale
    are_fractions = rows.min() >= 0 and rows.max() <= 1 and (rows % 1).any()
    if are_fractions and sizes.any() and np.median(sizes[sizes > 0]) >= NOT_FRACTIONS:
        return f"has fractions of 1, but the model learned from values up to {sizes.max():.5g}, and scales them itself"
    return None
