"""What a stage costs, and how it is cut to fit the caches. All of it follows from shapes, never from the threads."""

from collections.abc import Mapping
from dataclasses import dataclass

from deeppre.engines.base import shape_of
from deeppre.engines.native.codegen.library_products import LIBRARY_BLOCK
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import pieces
from deeppre.plan.graph import Node
from deeppre.plan.stages import Stage

CHUNK = 512  # lanes of the summed axis at a time
LIBRARY_CHUNK = 16_000  # 32 bits hold the sum of 4 x 16,577 products of 255 and 127
LEFT_BYTES = 256 << 10  # of the left operand that a task keeps in L2
BLOCK = 192  # rows and columns whose sums wait in L2 while a long product goes through its chunks
SIGMOID_COST = 15
SELECTION_COST = 40  # for each column: a comparison and an addition in each of about twenty passes


def summed_length(product: Node, sizes: Mapping[str, int]) -> int:
    return shape_of(product.args[0].axes, sizes)[product.summed_position(product.args[0])]


def depth_of(isa: InstructionSet, product: Node, sizes: Mapping[str, int]) -> int:
    """The length of the summed axis, in lanes."""
    return pieces(summed_length(product, sizes), isa.multipliers[product.attr].group)


def chunk_of(product: Node, depth: int) -> int:
    return pieces(depth, pieces(depth * len(product.terms), CHUNK))


@dataclass(frozen=True)
class Blocking:
    height: int
    width: int
    depth: int  # lanes summed for each element, over all products and terms
    cost: int  # instructions for each vector of elements
    task_rows: int  # the most rows in a task
    block_rows: int  # products are computed for block_rows x block_columns at once, and then their tail
    block_columns: int


def blocking_of(isa: InstructionSet, stage: Stage, sizes: Mapping[str, int]) -> Blocking:
    height, width = shape_of(stage.axes, sizes)
    depths = {product: depth_of(isa, product, sizes) for product in stage.products}
    depth = sum(len(product.terms) * lanes for product, lanes in depths.items())
    cost = depth + 2 * len(stage.stores) + sum(SIGMOID_COST if node.op == "sigmoid" else 1 for node in stage.nodes)
    cost += SELECTION_COST * sum(shape_of(node.args[0].axes, sizes)[1] for node in stage.selections)
    if not depths:  # nothing to keep in cache, so whole rows are read from end to end
        return Blocking(height, width, depth, cost, height, isa.lanes, pieces(width, isa.panel) * isa.panel)
    if any(isa.multipliers[product.attr].by_library for product in depths):
        return Blocking(height, width, depth, cost, LIBRARY_BLOCK * 2 // 3, LIBRARY_BLOCK, LIBRARY_BLOCK)
    if any(chunk_of(product, lanes) < lanes for product, lanes in depths.items()):
        return Blocking(height, width, depth, cost, BLOCK, BLOCK, BLOCK // isa.panel * isa.panel)
    return Blocking(height, width, depth, cost, LEFT_BYTES // (4 * depth), isa.lanes, isa.panel)
