"""When `precision="auto"` compares itself with float32, and what it accepts."""

import math

from deeppre.engines.base import Session
from deeppre.options import PRECISIONS, LayerOptions
from deeppre.training.layer import Layer

CHECK_ROWS = 128
TOLERANCE = 0.002  # of the squared rounding error, as a share of the squared reconstruction error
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


def rounding_share(session: Session) -> float:
    """What the "check" plan found. Infinite if it is not a number."""
    rounding, exact = (float(session.read(name).sum(dtype=float)) for name in ("rounding_error", "exact_error"))
    if not math.isfinite(rounding + exact):
        return math.inf
    return rounding / exact if exact else math.inf if rounding else 0.0
