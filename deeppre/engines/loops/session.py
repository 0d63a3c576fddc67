"""Run a stage as one loop for each of its operations, every one of them from memory to memory."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from deeppre.engines.base import Job
from deeppre.engines.host import HostBatch, HostSession, oriented, row_slices
from deeppre.engines.loops import kernels
from deeppre.engines.reference import draw
from deeppre.plan.evaluate import OPERATIONS
from deeppre.plan.graph import RANDOM_OPS, Node
from deeppre.plan.stages import Stage

LEAST_SHARE = 1 << 17  # the fewest turns of a loop that are worth waking a thread for


class LoopsSession(HostSession):
    """With several threads each loop is cut by its outer index, and they all meet at its end."""

    name = "loops"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        for plan, stages in self.stages.items():
            self._allocate(plan, (node for stage in stages for node in stage.nodes))
        self.workers = ThreadPoolExecutor(self.threads, "deeppre-loops")  # it starts threads only when given work

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        return ("float32",)

    def close(self) -> None:
        self.workers.shutdown()

    def _share(self, loop: Callable[[slice], object], length: int, turns: int) -> None:
        """Run `loop` on equal parts of `range(length)`. The caller takes the first."""
        count = max(1, min(self.threads, length, turns // LEAST_SHARE))
        first, *rest = (slice(*ends) for ends in pairwise(length * n // count for n in range(count + 1)))
        others = [self.workers.submit(np.errstate(all="ignore")(loop), part) for part in rest]
        loop(first)
        for other in others:
            other.result()

    def _run_stage(self, stage: Stage, batch: HostBatch) -> None:
        for node in stage.nodes:
            if node.op == "product":
                self._multiply(node, batch)
            elif node.op in RANDOM_OPS:
                self._draw(node, batch)
            elif node.op in OPERATIONS:
                self._apply(node.op, [self._value(arg, batch) for arg in node.args], self._value(node, batch))
        for reduction in stage.reductions:
            self._reduce(reduction, batch)
        self._store(stage.stores, batch)

    def _apply(self, op: str, operands: list[np.ndarray], out: np.ndarray) -> None:
        loop, whole = kernels.elementwise(op), [np.broadcast_to(operand, out.shape) for operand in operands]
        self._share(lambda rows: loop(*(operand[rows] for operand in whole), out=out[rows]), len(out), out.size)

    def _multiply(self, node: Node, batch: HostBatch) -> None:
        for n, term in enumerate(node.terms):
            left, right = oriented(node, term, *(self._value(operand, batch) for operand in term))
            self._product(left, right, self._value(node, batch), add=n > 0)

    def _product(self, left: np.ndarray, right: np.ndarray, out: np.ndarray, add: bool) -> None:
        if not right.flags.c_contiguous:  # read down its columns, it would make this baseline needlessly slow
            transposed, right = right, np.empty(right.shape, self.dtype)
            self._apply("copy", [transposed], right)
        multiply = kernels.product()
        self._share(lambda rows: multiply(left[rows], right, out[rows], add), len(out), out.size * len(right))

    def _draw(self, node: Node, batch: HostBatch) -> None:
        """The generator is the reference's, whose integer operations are NumPy's loops."""
        out = self._value(node, batch)

        def loop(rows: slice) -> None:
            for piece in row_slices(*out[rows].shape):
                draw(node, batch.key, rows.start + piece.start, out[rows][piece])

        self._share(loop, len(out), out.size)

    def _gather(self, source: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
        gather = super()._gather
        self._share(lambda rows: gather(source, indices[rows], out[rows]), len(out), out.size)

    def _reduce(self, node: Node, batch: HostBatch) -> None:
        values, out, reduce = self._value(node.args[0], batch), self._value(node, batch)[0], getattr(np, node.op)
        columns = values.T if node.attr else values
        self._share(lambda part: reduce(columns[:, part], axis=0, out=out[part]), len(out), values.size)

    def _store(self, stores: Mapping[Node, Node], batch: HostBatch) -> None:
        for target, value in stores.items():
            if target is not value:
                self._apply("copy", [self._value(value, batch)], self._value(target, batch))
