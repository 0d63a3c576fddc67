"""Inference: rows pass through a chain of layers, up to their codes or back down."""

from collections.abc import Sequence
from functools import cache

from deeppre.models.layer import scaled_data
from deeppre.models.units import UNITS, keep_largest
from deeppre.plan.graph import Node, batch, output, setting, variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import Plan, cut


def chain(axes: Sequence[str], units: Sequence[str], top_k: Sequence[int] = ()) -> tuple[Node, Node]:
    """The scaled "data", and what a layer for each of `units` makes of it.

    Layer `n`, from 0, is `units[n]((x - centre<n>) @ weights<n> + bias<n>)`; one that `top_k` lists keeps "top_k<n>"
    units a row. A row with a value that is not finite gives NaN throughout.
    """
    data = batch("data", axes[0])
    first = x = scaled_data(axes[0]) + (data - data)  # an infinity becomes NaN, which no sigmoid can hide
    for n, kind in enumerate(units):
        centred = x - variable(f"centre{n}", (None, axes[n]))
        weights, bias = variable(f"weights{n}", (axes[n], axes[n + 1])), variable(f"bias{n}", (None, axes[n + 1]))
        x = UNITS[kind].activate(centred @ weights + bias)
        x = keep_largest(x, setting(f"top_k{n}")) if n in top_k else x
    return first, x


@cache
def chain_plan(depth: int, precision: str, units: tuple[str, ...] = (), top_k: tuple[int, ...] = ()) -> Plan:
    """Fill "result" through `depth` layers, sigmoid by default, over the axes "units0" to "units<depth>".

    The last layer's values are multiplied by "result_factor", and "result_offset" is added.
    """
    axes = [f"units{n}" for n in range(depth + 1)]
    _, x = chain(axes, units or ["sigmoid"] * depth, top_k)
    x = x * variable("result_factor", (None, axes[-1])) + variable("result_offset", (None, axes[-1]))
    return cut(with_precision({output("result", axes[-1]): x}, precision))
