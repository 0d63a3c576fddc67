"""The reference engine: each stage in NumPy, an operation at a time. It specifies what the others must compute."""

import numpy as np

from deeppre.engines.base import Job
from deeppre.engines.host import HostBatch, HostSession, oriented, row_slices
from deeppre.plan.evaluate import OPERATIONS
from deeppre.plan.graph import EXPENSIVE_OPS, RANDOM_OPS, ROWS, Node
from deeppre.plan.random_numbers import FRACTION_BITS, LOWEST, random_bits
from deeppre.plan.stages import Stage


class ReferenceSession(HostSession):
    """It also runs bfloat16 and int8 plans, by simulation, as the oracle for engines that really have them."""

    name = "reference"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.threads = 1
        for plan, stages in self.stages.items():
            for stage in stages:
                self._allocate(plan, stage.stores.values())
                self._allocate(plan, (_next_term(product) for product in stage.products if len(product.terms) > 1))
            self._allocate(plan, (node for stage in stages for node in stage.nodes), in_pieces=True)

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        return ("float32", "float64")

    def _run_stage(self, stage: Stage, batch: HostBatch) -> None:
        for product in stage.products:
            self._multiply(product, batch)
        self._epilogue(stage, batch)
        for reduction in stage.reductions:
            self._reduce(reduction, batch)
        self._store(stage.stores, batch)

    def _multiply(self, node: Node, batch: HostBatch) -> None:
        out = self._value(node, batch)
        for n, term in enumerate(node.terms):
            left, right = oriented(node, term, *(_rounded(self._value(operand, batch), node.attr) for operand in term))
            if n == 0:
                np.matmul(left, right, out=out)
            else:
                out += np.matmul(left, right, out=self._value(_next_term(node), batch))

    def _epilogue(self, stage: Stage, batch: HostBatch) -> None:
        height, width = self.job.shape(stage.axes, batch.plan)
        height = len(batch.indices) if stage.axes[0] == ROWS else height
        arrays = {node: self._value(node, batch) for node in (*stage.loads, *stage.nodes)}
        for rows in row_slices(height, width):
            size = len(range(height)[rows])
            part = {}
            for node, array in arrays.items():
                if array.ndim == 0:
                    part[node] = array
                elif len(array) == height:
                    part[node] = array[rows]
                else:  # a vector, or a buffer with room for one piece
                    part[node] = array[:size]
            for node in stage.nodes:
                if node.op in RANDOM_OPS:
                    draw(node, batch.key, rows.start, part[node])
                elif node.op not in EXPENSIVE_OPS:
                    OPERATIONS[node.op](*(part[arg] for arg in node.args), out=part[node])


def draw(node: Node, key: np.ndarray, first_row: int, out: np.ndarray) -> None:
    row = np.arange(first_row, first_row + len(out), dtype=np.uint32)[:, None]
    out[...] = random_bits(node.op, node.attr, key, row, np.arange(out.shape[1], dtype=np.uint32))
    out *= 2.0**-FRACTION_BITS
    out += LOWEST[node.op]


def _next_term(product: Node) -> Node:
    """The key of the buffer in which a later term of a sum of products waits to be added."""
    return Node("term", (), product.axes)


def _rounded(operand: np.ndarray, precision: str) -> np.ndarray:
    """Only bfloat16 is rounded here: an int8 plan has made its operands whole numbers by itself."""
    if precision != "bfloat16":
        return operand
    bits = operand.view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)
