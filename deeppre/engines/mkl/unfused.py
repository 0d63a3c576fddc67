"""The MKL engine without its last improvement: every operation is a numexpr pass of its own, into a fresh array."""

import numpy as np

from deeppre.engines.host import HostBatch
from deeppre.engines.mkl import evaluator
from deeppre.engines.mkl.epilogues import EXTRA_ARGUMENTS, FORMS
from deeppre.engines.mkl.session import MklSession
from deeppre.plan.graph import RANDOM_OPS, Node
from deeppre.plan.stages import Stage


class UnfusedMklSession(MklSession):
    """The ablation's `mkl` rung."""

    name = "mkl-unfused"

    def _run_stage(self, stage: Stage, batch: HostBatch) -> None:
        for node in stage.nodes:
            if node.op == "product":
                self._renew(node, batch)
                self._multiply(node, batch)
            elif node.op in RANDOM_OPS:
                evaluator.draw(node, batch.key, self._renew(node, batch))
            elif node.op in FORMS:
                operands = [self._value(arg, batch) for arg in node.args + EXTRA_ARGUMENTS.get(node.op, ())]
                text = FORMS[node.op].format(*(f"a{n}" for n in range(len(operands))))
                evaluator.evaluate(text, operands, self._renew(node, batch))
        for reduction in stage.reductions:
            self._reduce(reduction, batch)
        self._store(stage.stores, batch)

    def _renew(self, node: Node, batch: HostBatch) -> np.ndarray:
        self.buffers[batch.plan][node] = np.empty(self.job.shape(node.axes, batch.plan), self.dtype)
        return self._value(node, batch)
