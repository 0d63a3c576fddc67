"""Scores of rows: their reconstruction error, or what an RBM thinks of them. Each plan fills "result"."""

from dataclasses import replace
from functools import cache

from deeppre.models.feedforward import Architecture, checked_data, layer_axes, row_output, symbolic_layers
from deeppre.models.units import Unit, softplus
from deeppre.plan.graph import Node, output, rint, setting, variable
from deeppre.plan.precision import with_precision
from deeppre.plan.sparse import Nomination, cut_sparse
from deeppre.plan.stages import Plan, cut

SCORE = "score"  # an axis of size 1
INPUT, CODES = layer_axes(1)
VISIBLE_BIAS = variable("visible_bias", (None, INPUT))


@cache
def error_plan(architecture: Architecture, precision: str, per_feature: bool) -> Plan:
    """The squared error after layers that end where they began: of each feature, or summed over a row."""
    x = reconstruction = checked_data(INPUT)
    for layer in symbolic_layers(architecture, layer_axes(len(architecture), reconstructs=True)):
        reconstruction = layer(reconstruction).output
    squares = (reconstruction - x) * (reconstruction - x)
    if per_feature:
        return cut(with_precision({output("result", INPUT): squares}, precision))
    return _score_plan(squares.sum(1), precision)


@cache
def sparse_error_plan(architecture: Architecture, nominating: str, per_feature: bool) -> Plan:
    """The same for one top-k layer, whose decoder has no centre."""
    encoder, decoder = symbolic_layers(architecture, layer_axes(2, reconstructs=True))
    x = checked_data(INPUT)
    difference = replace(decoder, centre=0)(encoder(x).output).output - x
    squares = difference * difference
    program = {output("result", INPUT): squares} if per_feature else {row_output("result"): squares.sum(1)}
    return cut_sparse(program, Nomination(nominating))


@cache
def free_energy_plan(visible_units: Unit, hidden_units: Unit, precision: str) -> Plan:
    (encoder,), x = symbolic_layers(((hidden_units, False),), (INPUT, CODES)), checked_data(INPUT)
    of_visible = visible_units.energy(x, VISIBLE_BIAS).sum(1)
    return _score_plan(of_visible - hidden_units.log_partition(encoder(x).preactivation).sum(1), precision)


@cache
def pseudo_likelihood_plan(hidden_units: Unit, precision: str) -> Plan:
    """From one flipped unit. A random projection of the row chooses it, so no row's score depends on another's.

    Only the change in the free energy is summed, since the energies themselves would leave float32 too few digits.
    """
    (encoder,), x = symbolic_layers(((hidden_units, False),), (INPUT, CODES)), checked_data(INPUT)
    width = setting("width")
    projected = (x * variable("projection", (None, INPUT))).sum(1) + setting("shift")
    chosen = rint((projected - rint(projected) + 0.5) * width - 0.5).clip(0, width - 1)
    change = (abs(chosen.T - variable("columns", (None, INPUT))) < 0.5) * (1 - 2 * x)  # (rows, visible)
    before = encoder(x).preactivation
    after = change @ encoder.weights + before
    of_hidden = hidden_units.log_partition(after) - hidden_units.log_partition(before)
    return _score_plan(-width * softplus((change * VISIBLE_BIAS).sum(1) + of_hidden.sum(1)), precision)


def _score_plan(scores: Node, precision: str) -> Plan:
    return cut(with_precision({output("result", SCORE): scores.T}, precision))
