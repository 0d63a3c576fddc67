"""What a stage costs, and how it is cut to fit the caches. All of it follows from shapes, never from the threads."""

from collections.abc import Mapping
from dataclasses import dataclass

from deeppre.engines.base import shape_of
from deeppre.engines.native.codegen.library_products import LIBRARY_BLOCK
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import ceil_div
from deeppre.plan.graph import ROWS, Node
from deeppre.plan.stages import Stage

CHUNK = 512  # lanes of the summed axis at a time
LEFT_BYTES = 256 << 10  # of the left operand that a task keeps in L2
BLOCK = 192  # rows and columns whose sums wait in L2 while a long product goes through its chunks
LONGEST_TASK = 200_000_000  # instructions, some 30 ms: threads look for the order to stop between tasks
SIGMOID_COST, SOFTMAX_COST = 15, 30
SHARE_COST = 4  # of adding one vector of a share, which another core may have written
SELECTION_COST = 40  # for each column: a comparison and an addition in each of about twenty passes


def summed_length(product: Node, sizes: Mapping[str, int]) -> int:
    return shape_of(product.args[0].axes, sizes)[product.summed_position(product.args[0])]


def depth_of(isa: InstructionSet, product: Node, sizes: Mapping[str, int]) -> int:
    """The length of the summed axis, in lanes."""
    return ceil_div(summed_length(product, sizes), isa.multipliers[product.attr].group)


def chunk_of(product: Node, depth: int) -> int:
    return ceil_div(depth, ceil_div(depth * len(product.terms), CHUNK))


def over_batch(stage: Stage) -> list[Node]:
    """Its products that sum over the rows of the batch."""
    return [
        product for product in stage.products if product.args[0].axes[product.summed_position(product.args[0])] == ROWS
    ]


class Shares(Stage):
    """Split-K: a pass over the batch that leaves one partial result of a product for each run of rows.

    The gradient of a small matrix has too few tiles to go round. Split like this, it is computed by whoever has the
    rows in cache, and the product's own stage only adds the shares up, in index order.
    """

    def __init__(self, product: Node) -> None:
        super().__init__(0, (ROWS, product.axes[1]), nodes=[product], reductions=[product])
        self.product = product


@dataclass(frozen=True)
class Blocking:
    height: int
    width: int
    depth: int  # lanes summed for each element, over all products and terms
    cost: int  # instructions for each vector of elements
    task_rows: int  # the most rows in a task
    block_rows: int  # products are computed for block_rows x block_columns at once, and then their epilogue
    block_columns: int


def blocking_of(isa: InstructionSet, stage: Stage, sizes: Mapping[str, int], share_rows: int = 0) -> Blocking:
    """If `share_rows` is given, products over the batch come in shares of so many rows."""
    height, width = shape_of(stage.axes, sizes)
    if isinstance(stage, Shares):
        terms, group = len(stage.product.terms), isa.multipliers[stage.product.attr].group
        cost = ceil_div(terms * shape_of(stage.product.axes, sizes)[0], group)
        return Blocking(height, width, 0, cost, height, isa.lanes, width)
    shared = over_batch(stage) if share_rows else []
    depths = {product: depth_of(isa, product, sizes) for product in stage.products if product not in shared}
    depth = sum(len(product.terms) * lanes for product, lanes in depths.items())
    cost = depth + 2 * len(stage.stores) + sum(SIGMOID_COST if node.op == "sigmoid" else 1 for node in stage.nodes)
    cost += SOFTMAX_COST * len(stage.softmaxes)
    cost += SELECTION_COST * sum(shape_of(node.args[0].axes, sizes)[1] for node in stage.selections)
    cost = max(1, cost + sum(SHARE_COST * ceil_div(sizes[ROWS], share_rows) for _ in shared))
    if not depths:  # nothing to keep in cache, so whole rows are read from end to end
        rows = max(isa.lanes, LONGEST_TASK // (cost * ceil_div(width, isa.lanes)))
        return Blocking(height, width, depth, cost, rows, isa.lanes, ceil_div(width, isa.panel) * isa.panel)
    if any(isa.multipliers[product.attr].by_library for product in depths):
        return Blocking(height, width, depth, cost, LIBRARY_BLOCK * 2 // 3, LIBRARY_BLOCK, LIBRARY_BLOCK)
    if any(chunk_of(product, lanes) < lanes for product, lanes in depths.items()):
        return Blocking(height, width, depth, cost, BLOCK, BLOCK, BLOCK // isa.panel * isa.panel)
    return Blocking(height, width, depth, cost, LEFT_BYTES // (4 * depth), isa.lanes, isa.panel)
