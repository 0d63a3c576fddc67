"""Inference: rows pass through dense layers, up to their codes or back down."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from deeppre.models.dense import Dense
from deeppre.models.graph import scaled_data
from deeppre.models.units import RELU, Unit
from deeppre.plan.graph import ROWS, Node, batch, output, setting, variable
from deeppre.plan.precision import with_precision
from deeppre.plan.sparse import Nomination, cut_sparse
from deeppre.plan.stages import Plan, cut

# What the graph of some dense layers depends on: each one's units, and whether it keeps only its top k.
Architecture = tuple[tuple[Unit, bool], ...]


def architecture_of(layers: Sequence[Dense]) -> Architecture:
    return tuple((layer.units, bool(layer.top_k)) for layer in layers)


def layer_axes(depth: int, reconstructs: bool = False) -> list[str]:
    """Of the input and of each layer. A network that reconstructs its input ends on the axis where it began."""
    axes = [f"units{n}" for n in range(depth + 1)]
    return [*axes[:-1], axes[0]] if reconstructs else axes


def symbolic_layers(architecture: Architecture, axes: Sequence[str]) -> list[Dense]:
    """Layer `n`, from 0, has the variables "weights<n>", "bias<n>" and "centre<n>", and the setting "top_k<n>"."""
    layers = []
    for n, ((units, has_top_k), (inputs, outputs)) in enumerate(zip(architecture, pairwise(axes), strict=True)):
        weights, bias = variable(f"weights{n}", (inputs, outputs)), variable(f"bias{n}", (None, outputs))
        top_k = setting(f"top_k{n}") if has_top_k else 0
        layers.append(Dense(weights, bias, units, variable(f"centre{n}", (None, inputs)), top_k))
    return layers


def checked_data(axis: str) -> Node:
    """The scaled data, in which an infinity has become NaN. No sigmoid can hide that, so it reaches the result."""
    data = batch("data", axis)
    return scaled_data(axis) + (data - data)


@cache
def forward_plan(architecture: Architecture, precision: str, n_sampled: int = 0) -> Plan:
    """Fills "result" with the last layer's output, times "result_factor" and plus "result_offset".

    The first `n_sampled` layers give random states in place of their means.
    """
    axes = layer_axes(len(architecture))
    x = checked_data(axes[0])
    for n, layer in enumerate(symbolic_layers(architecture, axes)):
        result = layer(x)
        x = layer.units.sample(result.preactivation, stream=n) if n < n_sampled else result.output
    x = x * variable("result_factor", (None, axes[-1])) + variable("result_offset", (None, axes[-1]))
    return cut(with_precision({output("result", axes[-1]): x}, precision))


def row_output(name: str) -> Node:
    """A sparse plan's output of one value a row, (rows, 1)."""
    return Node("output", (), (None, ROWS), name)


@cache
def picks_plan(nominating: str) -> Plan:
    """Of one rectified top-k layer. It fills "codes" with the picks, and "result" with 0, or NaN for a bad row."""
    axes = layer_axes(1)
    x = checked_data(axes[0])
    codes = symbolic_layers(((RELU, True),), axes)[0](x).output
    program = {output("codes", axes[1]): codes, row_output("result"): (x - x).sum(1) + (codes - codes).sum(1)}
    return cut_sparse(program, Nomination(nominating))
