"""Gibbs chains in an RBM that is warmed: at "coolness" 0 its units are independent, and at 1 it is the model."""

from functools import cache

from deeppre.models.layer import HIDDEN, VISIBLE, hidden_bias, weights
from deeppre.models.scores import log_mass
from deeppre.models.units import sample
from deeppre.plan.graph import ROWS, Node, exp, log, setting, sigmoid, variable
from deeppre.plan.precision import EXACT, with_precision
from deeppre.plan.stages import Plan, cut

states = variable("states", (ROWS, HIDDEN))  # a chain in each row
log_weights = variable("log_weights", (None, ROWS))
base_bias = variable("base_bias", (None, VISIBLE))  # of the independent visible units
excess_bias = variable("excess_bias", (None, VISIBLE))  # the model's visible bias, less that


@cache
def gibbs_plan(visible: str, hidden: str, weighs: bool, precision: str) -> Plan:
    """One step: down at the coolness "before", and up at "coolness".

    If it `weighs`, the log of the ratio between the visible states' unnormalised probabilities at the two is added to
    "log_weights". That is annealed importance sampling.

    In a narrow precision the weights are whole numbers, a binary state is multiplied by its "<axis>_levels" before a
    product, and the product by "<axis>_spacing".
    """

    def scaled(values: Node, by: str) -> Node:
        return values if precision in EXACT else values * variable(f"{values.axes[1]}_{by}", (None, values.axes[1]))

    before, now = setting("before"), setting("coolness")
    v = sample(visible, (scaled(states @ weights.T, "spacing") + excess_bias) * before + base_bias, stream=0)
    inputs = scaled(scaled(v, "levels") @ weights, "spacing") + hidden_bias
    program = {states: scaled(sample(hidden, inputs * now, stream=1), "levels")}
    if weighs:
        gain = log_mass(hidden, inputs * now) - log_mass(hidden, inputs * before)
        if hidden == "sigmoid":  # the same, from the chance that is needed anyway
            chance = sigmoid(inputs * now)
            gain = -log((1 - chance) + chance * exp(inputs * (before - now)))
        program[log_weights] = log_weights + ((v * excess_bias).sum(1) * (now - before) + gain.sum(1))
    return cut(with_precision(program, precision))
