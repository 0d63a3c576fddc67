"""Gibbs chains in a tempered RBM: at an inverse temperature of 0 its units are independent, and at 1 it is itself."""

from functools import cache

from deeppre.models.layer import HIDDEN, TIED, VISIBLE
from deeppre.models.units import Unit
from deeppre.plan.graph import ROWS, Node, setting, variable
from deeppre.plan.precision import EXACT, with_precision
from deeppre.plan.stages import Plan, cut

WEIGHTS, HIDDEN_BIAS = (variable(name, TIED[name]) for name in ("weights", "hidden_bias"))
STATES = variable("states", (ROWS, HIDDEN))  # a chain in each row
LOG_WEIGHTS = variable("log_weights", (None, ROWS))
BASE_BIAS = variable("base_bias", (None, VISIBLE))  # of the independent visible units
EXCESS_BIAS = variable("excess_bias", (None, VISIBLE))  # the model's visible bias, less that


@cache
def gibbs_plan(visible_units: Unit, hidden_units: Unit, weighted: bool, precision: str) -> Plan:
    """One step: down at the inverse temperature "previous_beta", and up at "beta".

    If it is `weighted`, the log of the ratio between the visible states' unnormalised probabilities at the two is added
    to "log_weights". That is annealed importance sampling.

    In a narrow precision the weights are whole numbers, a binary state is multiplied by its "<axis>_levels" before a
    product, and the product by "<axis>_spacing".
    """

    def scaled(values: Node, by: str) -> Node:
        return values if precision in EXACT else values * variable(f"{values.axes[1]}_{by}", (None, values.axes[1]))

    before, now = setting("previous_beta"), setting("beta")
    v = visible_units.sample((scaled(STATES @ WEIGHTS.T, "spacing") + EXCESS_BIAS) * before + BASE_BIAS, stream=0)
    preactivation = scaled(scaled(v, "levels") @ WEIGHTS, "spacing") + HIDDEN_BIAS
    program = {STATES: scaled(hidden_units.sample(preactivation * now, stream=1), "levels")}
    if weighted:
        of_hidden = hidden_units.log_partition_ratio(preactivation, before, now).sum(1)
        program[LOG_WEIGHTS] = LOG_WEIGHTS + ((v * EXCESS_BIAS).sum(1) * (now - before) + of_hidden)
    return cut(with_precision(program, precision))
