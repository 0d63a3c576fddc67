"""Run each stage as MKL products into preallocated buffers, followed by fused passes over them."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from llvmlite import binding

from deeppre.engines.base import Job, Steps
from deeppre.engines.host import HostBatch, HostSession, oriented
from deeppre.engines.mkl import evaluator, library
from deeppre.engines.mkl.epilogues import fuse
from deeppre.plan.graph import RANDOM_OPS, Node
from deeppre.plan.stages import Stage

# Rounding costs a pass over every operand. Below this many rows or units even AMX would not win that time back.
AMX_SIZE = 128
GATHER_SHARE = 1 << 18  # the fewest values that are worth waking a thread to gather


class MklSession(HostSession):
    name = "mkl"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.mkl = library.load()
        self.threads = self.mkl.usable_threads(job.threads)
        self.epilogues = {stage: fuse(stage) for stages in self.stages.values() for stage in stages}
        self.ones = np.ones((1, max(*job.batch_sizes.values(), *job.sizes.values())), self.dtype)
        self.rounded: dict[tuple[str, Node], np.ndarray] = {}
        self.rounded_this_step: set[Node] = set()
        for plan, stages in self.stages.items():
            for stage in stages:
                self._allocate(plan, (node for node in stage.nodes if node.op in RANDOM_OPS))
                self._allocate(plan, (each.out for each in self.epilogues[stage].passes))
            narrow = {operand for s in stages for p in s.products if p.attr == "bfloat16" for operand in p.args}
            self.rounded |= {(plan, node): np.zeros(job.shape(node.axes, plan), library.BFLOAT16) for node in narrow}

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        library.locate()
        return ("bfloat16", "float32", "float64")

    @classmethod
    def ladder(cls, sizes: Mapping[str, int], batch_size: int) -> tuple[str, ...]:
        """Without AMX, MKL's bfloat16 products are no faster than its float32 ones."""
        pays = min(batch_size, *sizes.values()) >= AMX_SIZE and binding.get_host_cpu_features().get("amx-bf16")
        return ("bfloat16", "float32") if pays else ("float32",)

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        self.gatherers = ThreadPoolExecutor(self.threads, "deeppre-gather")  # it starts threads only when given work
        with self.gatherers, self.mkl.threads(self.threads), evaluator.threads(self.threads):
            super().run(plan, arrays, order, steps)

    def _step(self, batch: HostBatch) -> None:
        self.rounded_this_step.clear()  # within a step, no product reads a variable after it has changed
        super()._step(batch)

    def _gather(self, source: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
        gather, shares = super()._gather, min(self.threads, out.size // GATHER_SHARE)
        if shares < 2:
            gather(source, indices, out)
        else:
            list(self.gatherers.map(gather, [source] * shares, *(np.array_split(a, shares) for a in (indices, out))))

    def _run_stage(self, stage: Stage, batch: HostBatch) -> None:
        for node in stage.nodes:
            if node.op == "product":
                self._multiply(node, batch)
            elif node.op in RANDOM_OPS:
                evaluator.draw(node, batch.key, self._value(node, batch))
        for each in self.epilogues[stage].passes:
            operands = [self._value(operand, batch) for operand in each.operands]
            evaluator.evaluate(each.text, operands, self._value(each.out, batch))
        for reduction in stage.reductions:
            self._reduce(reduction, batch)
        self._store(self.epilogues[stage].stores, batch)

    def _multiply(self, node: Node, batch: HostBatch) -> None:
        for n, term in enumerate(node.terms):
            left, right = oriented(node, term, *(self._operand(operand, node.attr, batch) for operand in term))
            self.mkl.multiply(left, right, self._value(node, batch), add=n > 0)

    def _operand(self, node: Node, precision: str, batch: HostBatch) -> np.ndarray:
        if precision != "bfloat16":
            return self._value(node, batch)
        rounded = batch.trim(self.rounded[batch.plan, node], node.axes)
        if node not in self.rounded_this_step:
            evaluator.round_to_bfloat16(self._value(node, batch), rounded)
            self.rounded_this_step.add(node)
        return rounded

    def _reduce(self, node: Node, batch: HostBatch) -> None:
        """Column sums are a product with ones, so that they too run on every thread."""
        if (node.op, node.attr) == ("sum", 0):
            values = self._value(node.args[0], batch)
            self.mkl.multiply(self.ones[:, : len(values)], values, self._value(node, batch))
        else:
            super()._reduce(node, batch)
