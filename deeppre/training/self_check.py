"""When `precision="auto"` compares itself with float32, and what it accepts."""

import numpy as np

from deeppre.data import Dataset
from deeppre.data.split import spread_rows
from deeppre.engines.base import Session
from deeppre.options import PRECISIONS, LayerOptions
from deeppre.training.layer import Layer

CHECK_ROWS = 128
TOLERANCE = 0.002  # of the squared rounding error, as a share of the squared reconstruction error
NEGLIGIBLE_ERROR = 1e-14  # squared, per value: about what float32 itself resolves
# A check costs about as much as training on 400 rows. These gaps keep that under 3%, with 31 checks in 10**8 rows.
SHORTEST_GAP_ROWS = 2**14
GROWTH = 1.3


def precisions_to_try(engine: type[Session], options: LayerOptions, layer: Layer, batch_size: int) -> tuple[str, ...]:
    """The precision asked for, or those of "auto" that this layer has not yet found too coarse."""
    if options.precision != "auto":
        return (options.precision,)
    visible, hidden = layer.weights.shape
    ladder = engine.ladder({"visible": visible, "hidden": hidden}, batch_size)
    if not any(record["note"] for record in layer.history):
        return ladder
    return tuple(
        name for name in ladder if name == ladder[-1] or name in PRECISIONS[PRECISIONS.index(layer.precision) :]
    )


def next_check(step: int, batch_size: int) -> int:
    """The first step after `step` that ends with a check."""
    gap = -(-SHORTEST_GAP_ROWS // batch_size)
    due = 2 * gap
    while due <= step:
        due = max(due + gap, int(due * GROWTH))
    return due


def sample_rows(dataset: Dataset, seed: int) -> np.ndarray:
    """The rows that priming and checks use: one from each of as many equal parts of the data, however it is stored."""
    return dataset.take(spread_rows(len(dataset), min(CHECK_ROWS, len(dataset)), seed))
