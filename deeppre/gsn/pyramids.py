"""A network of pyramids, as the arrays that describe it."""

from dataclasses import dataclass, fields, replace

import numpy as np

from deeppre.errors import UsageError
from deeppre.gsn.coding import choose_thresholds, class_pairs, default_levels, find_neighbours

PYRAMIDS_PER_CLASS = 360
MAX_INPUTS = 2**12  # of one pyramid
MAX_TERMINALS = 2**27  # of all the first layers together, which then take 0.5 GB and the neurons up to 2 GB


@dataclass(frozen=True, eq=False)
class Pyramids:
    """`phases.py` gives the layout of the wiring and the memory, and `coding.py` the meaning of the rest."""

    thresholds: np.ndarray  # (levels, features) float64
    neighbours: np.ndarray  # (offsets,) int32
    pairs: np.ndarray  # (pyramids, 2) int32
    wiring: np.ndarray  # (pyramids, leaves, connectivity) int32
    memory: np.ndarray  # (pyramids, neurons, 2) uint64

    @classmethod
    def blank(
        cls, rows: np.ndarray, n_classes: int, count: int | None, depth: int, connectivity: int, levels: int | None
    ) -> "Pyramids":
        """Pyramids with every cell undefined, for data like `rows`."""
        count, depth, connectivity = int(count or PYRAMIDS_PER_CLASS * n_classes), int(depth), int(connectivity)
        _require_size(n_classes, count, depth, connectivity)
        thresholds = choose_thresholds(rows, levels or default_levels(rows.shape[1]))
        leaves = connectivity ** (depth - 1)
        wiring = np.zeros((count, leaves, connectivity), np.int32)
        memory = np.zeros((count, _neuron_count(leaves, connectivity), 2), np.uint64)
        return cls(thresholds, find_neighbours(rows, thresholds), class_pairs(n_classes, count), wiring, memory)

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, share: slice) -> "Pyramids":
        """Some of the pyramids, with the same storage."""
        return replace(self, pairs=self.pairs[share], wiring=self.wiring[share], memory=self.memory[share])

    def copy(self) -> "Pyramids":
        return replace(self, wiring=self.wiring.copy(), memory=self.memory.copy())

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def is_blank(self) -> np.ndarray:
        """For each pyramid, whether it has learned nothing."""
        return (self.memory[:, -1, 0] | self.memory[:, -1, 1]) == 0

    @property
    def fill(self) -> float:
        """The share of all cells that hold 0 or 1."""
        return float(np.bitwise_count(self.memory).sum() / (self.memory[..., 0].size << self.wiring.shape[2]))

    def fits(self, n_features: int, n_classes: int) -> bool:
        """Whether compiled code, which checks no index, may run on these arrays. A damaged file's may fail."""
        kinds = [(array.dtype, array.ndim) for array in self.arrays().values()]
        if kinds != [(np.float64, 2), (np.int32, 1), (np.int32, 2), (np.int32, 3), (np.uint64, 3)]:
            return False
        count, leaves, connectivity = self.wiring.shape
        return bool(
            2 <= connectivity <= 6
            and count > 0
            and leaves in [connectivity**layers for layers in range(MAX_INPUTS.bit_length())]
            and self.memory.shape == (count, _neuron_count(leaves, connectivity), 2)
            and not (self.memory[..., 0] & self.memory[..., 1]).any()
            and self.pairs.shape == (count, 2)
            and np.array_equal(np.unique(self.pairs), np.arange(n_classes))
            and self.thresholds.shape[1] == n_features
            and 0 <= self.wiring.min() <= self.wiring.max() < self.thresholds.size
        )


def _neuron_count(leaves: int, connectivity: int) -> int:
    return (leaves * connectivity - 1) // (connectivity - 1)


def _require_size(n_classes: int, count: int, depth: int, connectivity: int) -> None:
    if count < n_classes - 1:
        raise UsageError(
            f"A pyramid tells two classes apart, so {n_classes} classes need at least {n_classes - 1} pyramids, "
            f"not {count}. Ask for more pyramids."
        )
    if (inputs := connectivity ** min(depth, 64)) > MAX_INPUTS:
        raise UsageError(
            f"A pyramid of depth {depth} and connectivity {connectivity} reads {connectivity}^{depth} bits, but "
            f"{MAX_INPUTS} is the limit. Lower the depth or the connectivity."
        )
    if count * inputs > MAX_TERMINALS:
        raise UsageError(
            f"{count:,} pyramids of {inputs} inputs, for {n_classes:,} classes, pass the limit of {MAX_TERMINALS:,} "
            "inputs in all. Ask for fewer or smaller pyramids."
        )
