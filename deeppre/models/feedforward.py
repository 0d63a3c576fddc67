"""Inference: rows pass through a chain of layers, up to their codes or back down."""

from functools import cache

from deeppre.models.layer import scaled_data
from deeppre.models.units import UNITS, keep_largest
from deeppre.plan.graph import batch, output, setting, variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import Plan, cut


@cache
def chain_plan(depth: int, precision: str, units: tuple[str, ...] = (), top_k: tuple[int, ...] = ()) -> Plan:
    """Fill "result" from "data" through `depth` layers, sigmoid by default, over the axes "units0" to "units<depth>".

    Layer `n`, from 0, is `units[n]((x - centre<n>) @ weights<n> + bias<n>)`; one that `top_k` lists keeps "top_k<n>"
    units a row. The data is first multiplied by "factor" and "offset" is added; "result_factor" and "result_offset" do
    the same at the other end. A row with a value that is not finite gives NaN throughout.
    """
    axes = [f"units{n}" for n in range(depth + 1)]
    data = batch("data", axes[0])
    x = scaled_data(axes[0]) + (data - data)  # an infinity becomes NaN, which no sigmoid can hide
    for n, kind in enumerate(units or ["sigmoid"] * depth):
        centred = x - variable(f"centre{n}", (None, axes[n]))
        weights, bias = variable(f"weights{n}", (axes[n], axes[n + 1])), variable(f"bias{n}", (None, axes[n + 1]))
        x = UNITS[kind].activate(centred @ weights + bias)
        x = keep_largest(x, setting(f"top_k{n}")) if n in top_k else x
    x = x * variable("result_factor", (None, axes[-1])) + variable("result_offset", (None, axes[-1]))
    return cut(with_precision({output("result", axes[-1]): x}, precision))
