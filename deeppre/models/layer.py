"""What the autoencoder and the RBM share: their input, their encoder, and the form of their answer."""

from collections.abc import Callable
from dataclasses import dataclass, field

from deeppre.plan.graph import BATCH_ROWS, Node, Program, batch, log, setting, variable
from deeppre.plan.precision import Probe

VISIBLE, HIDDEN = "visible", "hidden"
SMALL_BATCH = 16  # fewer rows cannot estimate a unit's mean activation
RUNNING_ROWS = 256  # about how many rows the running average that stands in for it spans
MEAN_MARGIN = 1e-6  # means are kept this far from 0 and 1, where the penalty is infinite


def scaled_data(axis: str = VISIBLE) -> Node:
    """The caller's rows, brought into the units' range."""
    return batch("data", axis) * variable("factor", (None, axis)) + variable("offset", (None, axis))


weights = variable("weights", (VISIBLE, HIDDEN))
hidden_bias = variable("hidden_bias", (None, HIDDEN))
visible_bias = variable("visible_bias", (None, VISIBLE))
# Subtracted before the encoder. It changes no cost, only which bias goes with the weights, and helps Adam greatly.
centre = variable("centre", (None, VISIBLE))
low, high = variable("low", (None, VISIBLE)), variable("high", (None, VISIBLE))  # each column's range
mean_activation = variable("mean_activation", (None, HIDDEN))


def encoder_input(visible: Node, low: Node | float, high: Node | float, centred: bool) -> Node:
    """The left operand of the encoder, for visible values between `low` and `high`."""
    return (visible - centre).within(low - centre, high - centre) if centred else visible.within(low, high)


def recent_mean(hidden: Node, whole: bool = False) -> Node:
    """The next `mean_activation`. A batch that is the `whole` data needs no running average."""
    keep = (SMALL_BATCH * (not whole) > BATCH_ROWS) * (1 - BATCH_ROWS / RUNNING_ROWS)
    return mean_activation * keep + hidden.mean() * (1 - keep)


def sparsity_penalty(mean: Node) -> Node:
    """`beta * KL(rho || mean)`."""
    rho, mean = setting("sparsity_target"), mean.clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    return setting("sparsity_weight") * (rho * log(rho / mean) + (1 - rho) * log((1 - rho) / (1 - mean)))


def sparsity_pull(mean: Node) -> Node:
    """The derivative of `beta * KL(rho || mean)`."""
    rho, mean = setting("sparsity_target"), mean.clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    return setting("sparsity_weight") * ((1 - rho) / (1 - mean) - rho / mean)


@dataclass(frozen=True)
class Lesson:
    """What a model makes of one batch."""

    gradients: dict[Node, Node]  # of the cost per row, for each parameter
    residual: Node  # of the step's own reconstruction; its squares are the error that training reports
    probe: Probe
    state: dict[Node, Node] = field(default_factory=dict)
    costs: tuple[Node, ...] = ()  # vectors whose entries add up to the cost per row, where the model has one
    amend: Callable[[Program], dict[Node, Node]] = dict  # changes the step that the optimizer has made
