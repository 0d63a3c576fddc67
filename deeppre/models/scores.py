"""One number for each row: its reconstruction error, or what an RBM thinks of it."""

import math
from functools import cache

from deeppre.models.feedforward import chain
from deeppre.models.network import network_axes
from deeppre.models.units import softplus
from deeppre.plan.graph import Node, maximum, output, rint, setting, variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import Plan, cut

VISIBLE, HIDDEN = "units0", "units1"
visible_bias = variable("visible_bias", (None, VISIBLE))


def log_mass(units: str, inputs: Node) -> Node:
    """The log of a unit's unnormalised probability, summed over its states. Its derivative is the unit's mean.

    A rectified unit has no exact one; this is the form whose derivative is the mean that training uses.
    """
    if units == "sigmoid":
        return softplus(inputs)
    mean = inputs if units == "linear" else maximum(inputs, 0)
    return mean * mean / 2 + (math.log(2 * math.pi) / 2 if units == "linear" else 0)


def _free_energy(visible: str, hidden: str) -> Node:
    x, inputs = chain((VISIBLE, HIDDEN), ["linear"])
    own = -(x * visible_bias) if visible == "sigmoid" else (x - visible_bias) * (x - visible_bias) / 2
    return own.sum(1) - log_mass(hidden, inputs).sum(1)


def _pseudo_likelihood(hidden: str) -> Node:
    """From one flipped unit. A random projection of the row chooses it, so no row's score depends on another's.

    Only the change in the free energy is summed, since the energies themselves would leave float32 too few digits.
    """
    x, inputs = chain((VISIBLE, HIDDEN), ["linear"])
    width, projected = setting("width"), (x * variable("projection", (None, VISIBLE))).sum(1) + setting("shift")
    chosen = rint((projected - rint(projected) + 0.5) * width - 0.5).clip(0, width - 1)
    flip = (abs(chosen.T - variable("numbers", (None, VISIBLE))) < 0.5) * (1 - 2 * x)
    moved = flip @ variable("weights0", (VISIBLE, HIDDEN)) + inputs
    gain = (flip * visible_bias).sum(1) + (log_mass(hidden, moved) - log_mass(hidden, inputs)).sum(1)
    return -width * softplus(gain)


def _filling(scores: Node, axis: str, precision: str) -> Plan:
    return cut(with_precision({output("result", axis): scores.T}, precision))


@cache
def error_plan(units: tuple[str, ...], top_k: tuple[int, ...], precision: str) -> Plan:
    """Of a chain that ends where it began. As in the plan below, "result" has the axis after the last layer's."""
    x, rebuilt = chain(network_axes(len(units), classifies=False), units, top_k)
    return _filling(((rebuilt - x) * (rebuilt - x)).sum(1), f"units{len(units) + 1}", precision)


@cache
def energy_plan(kind: str, visible: str, hidden: str, precision: str) -> Plan:
    """`kind` is "free_energy" or "pseudo_likelihood"."""
    scores = _free_energy(visible, hidden) if kind == "free_energy" else _pseudo_likelihood(hidden)
    return _filling(scores, "units2", precision)
