"""What the paper leaves open: how values become bits, which bits are neighbours, and how classes become outputs."""

import numpy as np

ENOUGH_BITS, MAX_LEVELS = 512, 32
SAMPLE_VALUES = 2**18  # enough to place thresholds, and to tell how values correlate along a row
MIN_THRESHOLD_ROWS = 512
# An offset joins neighbours if the values that lie so far apart correlate by this much. Tables have few such offsets.
NEIGHBOUR_CORRELATION = 0.1
MIN_NEIGHBOURS, MAX_NEIGHBOURS = 16, 64


def default_levels(n_features: int) -> int:
    return min(MAX_LEVELS, max(1, ENOUGH_BITS // n_features))


def choose_thresholds(rows: np.ndarray, levels: int) -> np.ndarray:
    """(levels, features): one for each equal share of a sorted column. A value above one sets a bit.

    It lies midway between the two values around the share's mean, so that a new value is read as the nearer of them.
    """
    sample = rows[: max(MIN_THRESHOLD_ROWS, SAMPLE_VALUES // rows.shape[1])]
    columns = np.sort(np.vstack([sample, rows.min(0), rows.max(0)]).T.astype(np.float64, order="C"))
    means = _means_of_shares(columns[:, 1:-1], min(levels, len(sample)))
    means = np.minimum(means, np.nextafter(columns[:, -1:], -np.inf))  # nothing lies above the largest
    places = np.array([column.searchsorted(own, "right") for column, own in zip(columns, means, strict=True)])
    below, above = (np.take_along_axis(columns, at, 1).T.copy() for at in (np.maximum(places - 1, 0), places))
    halves = above / 2 - below / 2
    halves[halves == 0] = halves[halves > 0].min() if halves.any() else 0  # a constant column borrows the finest
    return np.where(below + halves == above, below, below + halves)  # neighbouring floats have nothing between them


def _means_of_shares(columns: np.ndarray, count: int) -> np.ndarray:
    ends = np.arange(count + 1) * columns.shape[1] // count
    means = np.add.reduceat(columns, ends[:-1], axis=1) / np.diff(ends)
    return means.clip(columns[:, ends[:-1]], columns[:, ends[1:] - 1])  # a mean of equal values may round off them


def as_bits(rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(rows, bytes), level after level, the first bit lowest."""
    return np.packbits((rows[:, None] > thresholds).reshape(len(rows), -1), axis=1, bitorder="little")


def narrowed(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Thresholds that give values of `dtype` the same bits, in a type that compares faster."""
    if dtype == np.uint8:
        return np.floor(thresholds).clip(-1, 255).astype(np.uint8 if thresholds.min() >= 0 else np.int16)
    nearest = thresholds.astype(dtype)
    return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


def find_neighbours(rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The offsets from a pixel to those around it, found from the rows alone, so that flat pictures have them too."""
    width = rows.shape[1]
    if width <= ENOUGH_BITS // 2:  # too small for a neighbourhood to differ from the whole
        return np.empty(0, np.int32)
    bits = rows[: max(32, SAMPLE_VALUES // width)] > thresholds[len(thresholds) // 2]
    power = (np.abs(np.fft.rfft(bits - bits.mean(0))) ** 2).sum(0)
    covariance = np.fft.irfft(power, width).round(3)  # Rounded, so that ties are broken alike on every machine.
    covariance -= np.median(covariance)  # what all values share, such as a row's brightness
    offsets = 1 + np.argsort(-covariance[1:], kind="stable")[:MAX_NEIGHBOURS]
    offsets = offsets[covariance[offsets] > NEIGHBOUR_CORRELATION * covariance[0]]
    return offsets[: len(offsets) if len(offsets) >= MIN_NEIGHBOURS else 0].astype(np.int32)


def class_pairs(n_classes: int, n_pyramids: int) -> np.ndarray:
    """(pyramids, 2): the class that each learns as 0, and the one that it learns as 1. Equal pairs lie together.

    Classes stand in a ring, and meet their nearest neighbours first. So they have nearly equal numbers of pyramids
    even where there are more pairs than pyramids.
    """
    distance, first = np.divmod(np.sort(np.arange(n_pyramids) % (n_classes * (n_classes - 1) // 2)), n_classes)
    pairs = np.stack([first, (first + distance + 1) % n_classes], axis=1).astype(np.int32)
    pairs[1::2] = pairs[1::2, ::-1]  # The class that is 0 is taught first, and so wins the cells that both address.
    return pairs
