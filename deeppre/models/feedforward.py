"""Inference: rows pass through a chain of sigmoid layers, up to their codes or back down."""

from functools import cache
from itertools import pairwise

from deeppre.models.layer import scaled_data
from deeppre.plan.graph import batch, output, sigmoid, variable
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import Plan, cut


@cache
def chain_plan(depth: int, precision: str) -> Plan:
    """Fill "result" from "data" through `depth` layers, over the axes "units0" to "units<depth>".

    Layer `n`, from 0, is `sigmoid((x - centre<n>) @ weights<n> + bias<n>)`. The data is first multiplied by "factor"
    and "offset" is added; "result_factor" and "result_offset" do the same at the other end. A row with a value that
    is not finite gives NaN throughout.
    """
    axes = [f"units{n}" for n in range(depth + 1)]
    data = batch("data", axes[0])
    x = scaled_data(axes[0]) + (data - data)  # an infinity becomes NaN, which no sigmoid can hide
    for n, (below, above) in enumerate(pairwise(axes)):
        centred = x - variable(f"centre{n}", (None, below))
        x = sigmoid(centred @ variable(f"weights{n}", (below, above)) + variable(f"bias{n}", (None, above)))
    x = x * variable("result_factor", (None, axes[-1])) + variable("result_offset", (None, axes[-1]))
    return cut(with_precision({output("result", axes[-1]): x}, precision))
