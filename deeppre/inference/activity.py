"""How often each unit of a top-k layer fires on some data, and on which rows most strongly."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

STRONGEST = 10
BINS_PER_DECADE = 3  # a narrower bin could fall between the rates of one row and of two


@dataclass(eq=False, repr=False)
class UnitActivity:
    """A unit fires on a row if its code is not 0. Rows and units are numbered from 0, as in the codes.

    Attributes
    ----------
    n_rows : how many rows were encoded
    counts, firing_rates : (units,), the number and the share of those rows on which each unit fires
    mean_activations : (units,), over all the rows
    strongest_rows, strongest_codes : (units, strongest), each unit's largest codes in falling order, and their rows.
        Where a unit has fired on fewer rows, the rest are -1 and 0. Of equal codes, the earlier row comes first.
    """

    n_rows: int
    counts: np.ndarray
    totals: np.ndarray
    strongest_rows: np.ndarray
    strongest_codes: np.ndarray

    @classmethod
    def of(cls, pieces: Iterable[tuple[int, csr_array]], n_units: int, strongest: int = STRONGEST) -> Self:
        """From what `stream_sparse` yields. Memory does not grow with the rows."""
        shape = n_units, strongest
        activity = cls(0, np.zeros(n_units, np.int64), np.zeros(n_units), np.full(shape, -1), np.zeros(shape))
        for start, codes in pieces:
            activity.n_rows += codes.shape[0]
            activity.counts += np.bincount(codes.indices, minlength=n_units)
            activity.totals += np.bincount(codes.indices, codes.data, n_units)
            if strongest:
                activity._keep_strongest(start, codes)
        return activity

    @property
    def firing_rates(self) -> np.ndarray:
        return self.counts / self.n_rows

    @property
    def mean_activations(self) -> np.ndarray:
        return self.totals / self.n_rows

    @property
    def active_units(self) -> float:
        """How many fire on a row, on average."""
        return float(self.counts.sum() / self.n_rows)

    @property
    def dead_units(self) -> int:
        """How many fire on none of these rows."""
        return int((self.counts == 0).sum())

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """As `numpy.histogram`: numbers of living units, and their bins' edges, in even ratios up to 1."""
        n_bins = int(BINS_PER_DECADE * np.log10(self.n_rows)) + 1
        edges = 10.0 ** (np.arange(-n_bins, 1) / BINS_PER_DECADE)
        return np.histogram(self.firing_rates.clip(edges[0])[self.counts > 0], edges)  # in case of rounding

    def spread_units(self, count: int) -> np.ndarray:
        """Up to `count` living units at even steps of rank, from the most often firing to the least."""
        living = np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts)]
        return living[np.linspace(0, len(living) - 1, min(count, len(living))).round().astype(int)]

    def __repr__(self) -> str:
        units = f"{len(self.counts)} units, {self.active_units:.4g} active a row, {self.dead_units} dead"
        return f"<UnitActivity on {self.n_rows} rows: {units}>"

    def _keep_strongest(self, start: int, codes: csr_array) -> None:
        """Only a code above its unit's weakest kept one can enter, and after the first pieces few are."""
        entering = np.flatnonzero(codes.data > self.strongest_codes[:, -1].take(codes.indices))
        changed, width = np.unique(codes.indices[entering]), self.strongest_rows.shape[1]
        entering_rows = start + np.searchsorted(codes.indptr, entering, "right") - 1
        units = np.concatenate([changed.repeat(width), codes.indices[entering]])
        values = np.concatenate([self.strongest_codes[changed].ravel(), codes.data[entering]])
        rows = np.concatenate([self.strongest_rows[changed].ravel(), entering_rows])
        order = np.lexsort((-values, units))  # stable, so that earlier rows stay ahead
        kept = order[np.searchsorted(units[order], changed)[:, None] + np.arange(width)]  # (changed, width)
        self.strongest_codes[changed], self.strongest_rows[changed] = values[kept], rows[kept]
