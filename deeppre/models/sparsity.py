"""The KL penalty that pulls each sigmoid unit's mean activation to a target. The autoencoder and the RBM share it."""

from dataclasses import dataclass

from deeppre.models.layer import HIDDEN, Values
from deeppre.options.rules import SIZE, declare, number
from deeppre.plan.graph import BATCH_ROWS, Node, log, maximum, variable

SMALL_BATCH = 16  # fewer rows cannot estimate a unit's mean activation
FEWEST_ON = 0.6  # nor can a batch in which a unit should be on less often: only constant codes would meet the target
RUNNING_ROWS = 256  # about how many rows the running average that stands in for it spans
MEAN_MARGIN = 1e-6  # means are kept this far from 0 and 1, where the penalty is infinite

MEAN_ACTIVATION = variable("mean_activation", (None, HIDDEN))


@dataclass(frozen=True, kw_only=True)
class SparsityOptions:
    sparsity_target: float | None = declare(
        None,
        number("between 0 and 1", lambda v: 0 < v < 1),
        "sparsity-target",
        "The mean activation, rho, that each unit is pulled to. By default it follows an autoencoder's size, and an "
        "RBM has none.",
    )
    sparsity_weight: float | None = declare(
        None, SIZE, "sparsity-weight", "The weight, beta, of the sparsity penalty. The default follows the variance."
    )

    @property
    def asks_for_sparsity(self) -> bool:
        if self.sparsity_weight is None:
            return self.sparsity_target is not None
        return self.sparsity_weight > 0


def mean_activation(p: Values, codes: Node) -> Node:
    """The next `MEAN_ACTIVATION`: the batch's own, or a running average where the batch is a small part of the data."""
    if p.full_batch:
        return codes.mean()
    is_small = maximum(BATCH_ROWS < SMALL_BATCH, BATCH_ROWS * p.sparsity_target < FEWEST_ON)
    memory = is_small * maximum(1 - BATCH_ROWS / RUNNING_ROWS, 0)
    return MEAN_ACTIVATION * memory + codes.mean() * (1 - memory)


def kl_penalty(p: Values, mean: Node) -> Node:
    """`beta * KL(rho || mean)`, for each unit.

    The linear terms add up to 0, but each cancels the rounding of its logarithm's argument, which in float32 would
    otherwise outweigh all that a line search gains.
    """
    rho, mean = p.sparsity_target, mean.clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    on, off = mean / rho, (1 - mean) / (1 - rho)
    return p.sparsity_weight * (rho * (on - 1 - log(on)) + (1 - rho) * (off - 1 - log(off)))


def kl_gradient(p: Values, mean: Node) -> Node:
    """The derivative of `kl_penalty` by the mean."""
    rho, mean = p.sparsity_target, mean.clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    return p.sparsity_weight * ((1 - rho) / (1 - mean) - rho / mean)
