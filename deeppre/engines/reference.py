"""The reference engine: each stage in NumPy, an operation at a time. It specifies what the others must compute."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from deeppre.engines.base import Job, Session, Steps
from deeppre.plan.draws import FRACTION_BITS, LOWEST, draw_bits
from deeppre.plan.evaluate import OPERATIONS
from deeppre.plan.graph import DRAWS, REDUCTIONS, ROWS, Axes, Node
from deeppre.plan.stages import Stage

PIECE = 1 << 15  # values worked on at a time, which keeps NumPy's own temporaries small and in cache


@dataclass
class Batch:
    """What changes from step to step."""

    plan: str
    arrays: Mapping[str, np.ndarray]
    start: int
    indices: np.ndarray  # of its rows in the inputs
    scalars: dict[Node, np.floating]
    key: np.ndarray  # shape (1, 1)

    def trim(self, array: np.ndarray, axes: Axes) -> np.ndarray:
        """The part of a buffer that a short batch fills."""
        return array[tuple(slice(len(self.indices) if axis == ROWS else None) for axis in axes)]


class ReferenceSession(Session):
    """It also runs bfloat16 and int8 plans, by simulation, as the oracle for engines that really have them."""

    name = "reference"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.threads = 1
        self.state = {name: np.zeros(job.shape(node.axes), self.dtype) for name, node in self.variables.items()}
        self.buffers = {name: self._allocate(name) for name in job.plans}

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        return ("float32", "float64")

    def write(self, name: str, value: np.ndarray | float) -> None:
        self.state[name][...] = value

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(self.shape_of(name), self.dtype) if out is None else out
        out[...] = self.state[name].reshape(out.shape)
        return out

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        order = np.arange(len(next(iter(arrays.values())))) if order is None else order
        stages, size = self.job.plans[plan], self.job.batch_sizes[plan]
        scalars, keys = steps.tables(stages, len(order), size)
        with np.errstate(all="ignore"):  # a run that diverges is reported once, by whoever trains
            for n, start in enumerate(range(0, len(order), size)):
                values = dict(zip(stages.scalars, scalars[n].astype(self.dtype), strict=True))
                batch = Batch(plan, arrays, start, order[start : start + size], values, keys[n : n + 1, None])
                for node in stages.arrays:
                    if node.op == "input":
                        self._gather(node, batch)
                for stage in stages.stages:
                    self._run_stage(stage, batch)

    def _allocate(self, name: str) -> dict[Node, np.ndarray]:
        """Whole buffers for what is stored, multiplied or reduced; room for one piece for the rest of the tails."""
        plan = self.job.plans[name]
        whole = {node for node in plan.arrays if node.op != "output"}
        for stage in plan.stages:
            whole |= {*stage.products, *stage.stores.values(), *stage.reductions}
            whole |= {reduction.args[0] for reduction in stage.reductions}
            whole |= {_next_term(product) for product in stage.products if len(product.terms) > 1}
        buffers = {}
        for node in {*whole, *(node for stage in plan.stages for node in stage.nodes)}:
            rows, columns = self.job.shape(node.axes, name)
            shape = (rows if node in whole else min(rows, _piece_height(columns)), columns)
            buffers[node] = self.state[node.attr] if node.op == "variable" else np.zeros(shape, self.dtype)
        return buffers

    def _value(self, node: Node, batch: Batch) -> np.ndarray:
        if node.on_host:
            return np.asarray(node.attr if node.op == "constant" else batch.scalars[node], self.dtype)
        if node.op == "transpose":
            return self._value(node.args[0], batch).T
        if node.op == "output":
            return batch.arrays[node.attr][batch.start : batch.start + len(batch.indices)]
        return batch.trim(self.buffers[batch.plan][node], node.axes)

    def _gather(self, node: Node, batch: Batch) -> None:
        out, source = self._value(node, batch), batch.arrays[node.attr]
        for rows in pieces(*out.shape):
            out[rows] = source[batch.indices[rows]]

    def _run_stage(self, stage: Stage, batch: Batch) -> None:
        for product in stage.products:
            self._multiply(product, batch)
        self._tail(stage, batch)
        for node in stage.reductions:
            getattr(np, node.op)(self._value(node.args[0], batch), axis=node.attr, out=self._value(node, batch)[0])
        for target, value in stage.stores.items():
            if target is not value:
                self._value(target, batch)[...] = self._value(value, batch)

    def _multiply(self, node: Node, batch: Batch) -> None:
        out = self._value(node, batch)
        for n, term in enumerate(node.terms):
            left, right = (_rounded(self._value(operand, batch), node.attr) for operand in term)
            left = left if node.summed_position(term[0]) else left.T
            right = right.T if node.summed_position(term[1]) else right
            if n == 0:
                np.matmul(left, right, out=out)
            else:
                out += np.matmul(left, right, out=self._value(_next_term(node), batch))

    def _tail(self, stage: Stage, batch: Batch) -> None:
        height, width = self.job.shape(stage.axes, batch.plan)
        height = len(batch.indices) if stage.axes[0] == ROWS else height
        arrays = {node: self._value(node, batch) for node in (*stage.loads, *stage.nodes)}
        for rows in pieces(height, width):
            size = len(range(height)[rows])
            part = {n: a if a.ndim == 0 else a[rows] if len(a) == height else a[:size] for n, a in arrays.items()}
            for node in stage.nodes:
                if node.op in DRAWS:
                    draw(node, batch.key, rows.start, part[node])
                elif node.op not in ("product", *REDUCTIONS):
                    OPERATIONS[node.op](*(part[arg] for arg in node.args), out=part[node])


def draw(node: Node, key: np.ndarray, first_row: int, out: np.ndarray) -> None:
    row = np.arange(first_row, first_row + len(out), dtype=np.uint32)[:, None]
    out[...] = draw_bits(node.op, node.attr, key, row, np.arange(out.shape[1], dtype=np.uint32))
    out *= 2.0**-FRACTION_BITS
    out += LOWEST[node.op]


def pieces(height: int, width: int) -> list[slice]:
    return [slice(start, start + _piece_height(width)) for start in range(0, height, _piece_height(width))]


def _piece_height(width: int) -> int:
    return max(1, PIECE // width)


def _next_term(product: Node) -> Node:
    """The key of the buffer in which a later term of a sum of products waits to be added."""
    return Node("term", (), product.axes)


def _rounded(operand: np.ndarray, precision: str) -> np.ndarray:
    """Only bfloat16 is rounded here: an int8 plan has made its operands whole numbers by itself."""
    if precision != "bfloat16":
        return operand
    bits = operand.view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)
