"""Refuse a network that cannot fit in memory, before any of it is allocated."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from deeppre.data.memory import available_memory, fits_in_memory
from deeppre.errors import UsageError
from deeppre.models.optimizers import optimizer_of
from deeppre.options import TrainingOptions


@dataclass(frozen=True)
class MemoryNeed:
    """Of one task, in bytes. These are lower bounds, so that nothing which would fit is refused."""

    kept: int  # by its result
    working: int  # while it trains

    @classmethod
    def of(cls, shapes: Iterable[tuple[int, ...]], batch_size: int, options: TrainingOptions) -> "MemoryNeed":
        """`shapes` are those of the parameters."""
        matrices = [shape for shape in shapes if len(shape) == 2]
        optimizer, n_weights = optimizer_of(options), sum(map(math.prod, matrices))
        itemsize = 8 if options.precision == "float64" else 4
        if optimizer.is_full_batch:
            return cls(n_weights * itemsize, n_weights * 4 * optimizer.values_per_weight)
        state = n_weights * itemsize * optimizer.values_per_weight
        activations = itemsize * batch_size * max(units for _, units in matrices)
        return cls(state, 0 if options.engine == "cuda" else state + activations)


def peak_bytes(tasks: Iterable[MemoryNeed]) -> int:
    """Of tasks that are trained in turn."""
    kept = peak = 0
    for task in tasks:
        kept += task.kept
        peak = max(peak, kept + task.working)
    return peak


def require_room_for(tasks: Iterable[MemoryNeed]) -> None:
    if not fits_in_memory(needed := peak_bytes(tasks)):
        raise UsageError(
            f"This network needs at least {_amount(needed)} of memory to train, and {_amount(available_memory())} is "
            "available. Use narrower layers, smaller batches or the optimizer sgd, "
            "or a machine or job with more memory."
        )


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
