"""How matrices lie in memory.

Whatever a product reads is packed as `[panel][depth][lane]`: a panel is `lanes` neighbours along the axis that the
product keeps, and each 32-bit lane holds `group` neighbours along the axis that it sums over. Left and right operands
are packed alike, so a matrix needs one copy for each axis that is summed over, in each precision.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.plan.graph import Node
from deeppre.plan.stages import Plan


class MatrixLayout(NamedTuple):
    summed: int  # 0 for the rows, 1 for the columns
    precision: str
    packed: bool = True


PLAIN = MatrixLayout(0, "float32")  # what epilogues load; for a vector, simply its values in order
BY_COLUMN = MatrixLayout(1, "float32")  # for selections and softmaxes: a vector holds one column of `lanes` rows
ROW_MAJOR = MatrixLayout(0, "int8", packed=False)  # what MKL reads, whichever axis it sums over
Layouts = Mapping[Node, tuple[MatrixLayout, ...]]


def operand_layout(isa: InstructionSet, product: Node, operand: Node) -> MatrixLayout:
    if isa.multipliers[product.attr].by_library:
        return ROW_MAJOR
    return MatrixLayout(product.summed_position(operand), product.attr)


@lru_cache(256)
def needed_layouts(isa: InstructionSet, *plans: Plan) -> Layouts:
    """The copies to keep of each variable and temporary."""
    found: dict[Node, set[MatrixLayout]] = {}
    for stage in (stage for plan in plans for stage in plan.stages):
        for node in stage.stores:
            found.setdefault(node, set())
        for node in stage.loads:
            if not node.on_host and node.op != "input":
                found.setdefault(node.untransposed, set()).add(PLAIN)
        operands = [(a, operand_layout(isa, product, a)) for product in stage.products for a in product.args]
        for operand, layout in operands + [(matrix, BY_COLUMN) for matrix in stage.scanned]:
            found.setdefault(operand, set()).add(layout)
            if operand.op == "variable" and layout.precision != "int8":
                found[operand].add(PLAIN)  # so that it can be read back whole
    return {node: tuple(sorted(kept or {PLAIN})) for node, kept in found.items() if node.op != "output"}


def ceil_div(size: int, piece: int) -> int:
    return -(-size // piece)


def panel_bytes(isa: InstructionSet, layout: MatrixLayout, shape: tuple[int, int]) -> int:
    """The distance between panels: an odd number of vectors, so that panels do not compete for cache sets."""
    if not layout.packed:
        return (ceil_div(shape[1], 64) | 1) * 64  # here, between rows
    depth = ceil_div(shape[layout.summed], isa.lanes) * isa.lanes // isa.multipliers[layout.precision].group
    return (depth | 1) * isa.lanes * 4


def buffer_bytes(isa: InstructionSet, layout: MatrixLayout, shape: tuple[int, int], is_matrix: bool) -> int:
    if layout.packed:
        panels = ceil_div(shape[1 - layout.summed], isa.lanes)
    else:
        panels = ceil_div(shape[0], isa.lanes) * isa.lanes
    return panels * (panel_bytes(isa, layout, shape) if is_matrix else isa.lanes * 4)


def unpacked(isa: InstructionSet, layout: MatrixLayout, shape: tuple[int, int], buffer: np.ndarray) -> np.ndarray:
    """The values of a matrix that is kept in float32, or as signed 8-bit operands."""
    if not layout.packed:
        return buffer.view(np.int8).reshape(-1, panel_bytes(isa, layout, shape))[: shape[0], : shape[1]]
    group = isa.multipliers[layout.precision].group
    values = buffer.view(np.float32 if layout.precision == "float32" else f"i{4 // group}")
    packed = values.reshape(ceil_div(shape[1 - layout.summed], isa.lanes), -1, isa.lanes, group)
    by_depth = packed.transpose(1, 3, 0, 2).reshape(packed.shape[1] * group, -1)
    return (by_depth.T if layout.summed else by_depth)[: shape[0], : shape[1]]
