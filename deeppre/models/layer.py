"""What the autoencoder and the RBM share: their input, their encoder, and the form of their answer."""

from dataclasses import dataclass, field

from deeppre.plan.graph import Node, batch, sigmoid, variable
from deeppre.plan.precision import Probe

VISIBLE, HIDDEN = "visible", "hidden"


def scaled_data(axis: str = VISIBLE) -> Node:
    """The caller's rows, brought into the units' range."""
    return batch("data", axis) * variable("factor", (None, axis)) + variable("offset", (None, axis))


weights = variable("weights", (VISIBLE, HIDDEN))
hidden_bias = variable("hidden_bias", (None, HIDDEN))
visible_bias = variable("visible_bias", (None, VISIBLE))
# Subtracted before the encoder. It changes no cost, only which bias goes with the weights, and helps Adam greatly.
centre = variable("centre", (None, VISIBLE))


def encoder_input(visible: Node, low: Node | float, high: Node | float, centred: bool) -> Node:
    """The left operand of the encoder, for visible values between `low` and `high`."""
    return (visible - centre).within(low - centre, high - centre) if centred else visible.within(low, high)


def encode(operand: Node) -> Node:
    return sigmoid(operand @ weights + hidden_bias)


@dataclass(frozen=True)
class Lesson:
    """What a model makes of one batch."""

    gradients: dict[Node, Node]  # of the cost per row, for each parameter
    residual: Node  # of the step's own reconstruction; its squares are the error that training reports
    probe: Probe
    state: dict[Node, Node] = field(default_factory=dict)
    costs: tuple[Node, ...] = ()  # vectors whose entries add up to the cost per row, where the model has one
