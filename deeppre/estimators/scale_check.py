"""Tell data that is on another scale than the training data, such as pixels that were divided by 255 twice."""

import numpy as np

from deeppre.data import Scaling

FAR_OUTSIDE = 10  # outliers get this far beyond the training range, but most rows do only on another scale
NOT_FRACTIONS = 10  # data in which most columns reach this is never mistaken for fractions of 1


def doubt_about_scale(rows: np.ndarray, scaling: Scaling, low: np.ndarray, high: np.ndarray) -> str | None:
    """Why `rows` seem to be, if they do. `low` and `high` are each column's range in training, after `scaling`."""
    # Every call of a fitted model comes here, so the columns' ends settle the usual case.
    ends = np.array([rows.min(0), rows.max(0)])
    if not np.isfinite(ends).all():
        return None  # they are refused, which says more
    largest = max(1, -low.min(), high.max())
    if np.abs(scaling.apply(ends)).max() > FAR_OUTSIDE * largest:
        typical = np.quantile(np.abs(scaling.apply(rows)).max(1), 0.5, method="lower")
        if typical > FAR_OUTSIDE * largest:
            return f"has rows that scale to about {typical:.3g}, but the model learned from values up to {largest:.3g}"
    if ends.min() < 0 or ends.max() > 1:
        return None
    sizes = np.abs(scaling.invert(np.array([low, high]))).max(0)  # of each column, on the user's scale
    if sizes.max() >= NOT_FRACTIONS and np.median(sizes[sizes > 0]) >= NOT_FRACTIONS and (rows % 1).any():
        return f"has fractions of 1, but the model learned from values up to {sizes.max():.5g}, and scales them itself"
    return None
