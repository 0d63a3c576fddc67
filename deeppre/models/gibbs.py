"""Gibbs chains in a tempered RBM. At an inverse temperature of 1 it is itself, and at 0 its units are independent.

The visible ones then have the base bias, and the hidden ones none. In between, the energy is a mixture of the two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from deeppre.models.layer import HIDDEN, TIED, VISIBLE
from deeppre.models.units import Unit
from deeppre.plan.graph import ROWS, Node, Program, setting, variable
from deeppre.plan.precision import EXACT, with_precision
from deeppre.plan.stages import Plan, cut

WEIGHTS, HIDDEN_BIAS, VISIBLE_BIAS = (variable(name, axes) for name, axes in TIED.items())
BASE_BIAS = variable("base_bias", (None, VISIBLE))
STATES = variable("states", (ROWS, HIDDEN))  # a chain in each row
LOG_WEIGHTS = variable("log_weights", (None, ROWS))


@dataclass(frozen=True)
class Sweeps:
    """Gibbs steps that an RBM's chains take between two updates."""

    count: int
    n_temperatures: int = 1
    starts_at_data: bool = False


@dataclass(frozen=True)
class TemperedRBM:
    visible_units: Unit
    hidden_units: Unit
    down: Callable[[Node], Node]  # from hidden states to the visible units' pre-activation
    up: Callable[[Node], Node]  # and back

    def visible_states(self, hidden: Node, beta: Node) -> Node:
        return self.visible_units.sample((self.down(hidden) - BASE_BIAS) * beta + BASE_BIAS, stream=0)

    def annealing_step(self, hidden: Node, before: Node, now: Node) -> tuple[Node, Node]:
        """New hidden states, and the log of the visible states' unnormalised probability `now` over that `before`."""
        v = self.visible_states(hidden, before)
        z = self.up(v)
        of_visible = (v * (VISIBLE_BIAS - BASE_BIAS)).sum(1) * (now - before)
        of_hidden = self.hidden_units.log_partition_gain(z * now, z * (now - before)).sum(1)
        return self.hidden_units.sample(z * now, stream=1), of_visible + of_hidden

    def replica_step(self, hidden: Node, axis: str) -> tuple[Node, Program]:
        """New hidden states, with each row at its own entry of "betas"; and the program that sets "energies".

        Those are the RBM's energies of the new joint states, less the base model's.
        """
        betas = variable("betas", (None, axis)).T
        v = self.visible_states(hidden, betas)
        z = self.up(v)
        hidden = self.hidden_units.sample(z * betas, stream=1)
        energies = (v * (BASE_BIAS - VISIBLE_BIAS)).sum(1) - (hidden * z).sum(1)
        return hidden, {variable("energies", (None, axis)): energies}


@cache
def gibbs_plan(visible_units: Unit, hidden_units: Unit, kind: str, precision: str) -> Plan:
    """One step of `STATES`.

    - "plain" goes down at the inverse temperature "previous_beta", and up at "beta".
    - "weighted" also adds to `LOG_WEIGHTS`, for annealed importance sampling.
    - "replicas" is a `replica_step`, for parallel tempering.

    In a narrow precision the weights are whole numbers, a binary state is multiplied by its "<axis>_levels" before a
    product, and the product by "<axis>_spacing".
    """

    def scaled(values: Node, by: str) -> Node:
        return values if precision in EXACT else values * variable(f"{values.axes[1]}_{by}", (None, values.axes[1]))

    rbm = TemperedRBM(
        visible_units,
        hidden_units,
        down=lambda states: scaled(states @ WEIGHTS.T, "spacing") + VISIBLE_BIAS,
        up=lambda v: scaled(scaled(v, "levels") @ WEIGHTS, "spacing") + HIDDEN_BIAS,
    )
    if kind == "replicas":
        states, program = rbm.replica_step(STATES, ROWS)
    else:
        states, gain = rbm.annealing_step(STATES, setting("previous_beta"), setting("beta"))
        program = {LOG_WEIGHTS: LOG_WEIGHTS + gain} if kind == "weighted" else {}
    return cut(with_precision({STATES: scaled(states, "levels"), **program}, precision))
