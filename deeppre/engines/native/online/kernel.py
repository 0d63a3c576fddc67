"""What the online kernels share: the table that they read, and the addresses of a thread's buffers."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache

from deeppre.engines.native.codegen.builder import F32, I64, POINTER, Code, Module, Type, Value
from deeppre.engines.native.codegen.maths import operations
from deeppre.engines.native.codegen.stages import KERNEL_PARAMETERS
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.online.lowering import Lowering
from deeppre.engines.native.table import CALL
from deeppre.plan.graph import SCALAR, Node
from deeppre.plan.stages import Stage

SOURCE = ("address", "type", "row_bytes")  # of the caller's array, for each input


@cache
def table_keys(lowering: Lowering) -> dict[Hashable, int]:
    """The number of each word of the table. It begins with what the threads' driver reads."""
    keys = [
        *CALL,
        *(("call", name) for name in ("order", "first", "last", "odd_offset")),
        *((field, node) for node in lowering.inputs for field in SOURCE),
        *((field, axis) for axis in lowering.axes for field in ("size", "stride")),
        *(("address", node) for node in lowering.weights),
        *(("offset", key) for key in lowering.private),
    ]
    return {key: n for n, key in enumerate(keys)}


class Kernel:
    """A function that the driver calls for a task. With `single`, every short axis has one row, and no loop.

    A thread's buffers are row-major, with rows padded to whole vectors. The padding of a matrix is zero, so that it
    adds nothing to a product, and that of a vector is one, so that padded weights stay finite.
    """

    def __init__(self, module: Module, isa: InstructionSet, name: str, lowering: Lowering, single: bool) -> None:
        self.code = Code(module, name, KERNEL_PARAMETERS, isa.lanes)
        self.isa, self.lowering, self.single, self.vector_bytes = isa, lowering, single, 4 * isa.lanes
        # The driver is told of batches of one row, so its "first row" counts the steps of a call.
        self.table, self.task, self.own, self.scalars, self.key, self.step = self.code.arguments

    def word(self, field: str, owner: Hashable, kind: Type = I64) -> Value:
        return self.table.word(table_keys(self.lowering)[field, owner], kind)

    def shift(self, steps_ago: int = 0) -> Value:
        """How far a step's alternating buffers are from those of even steps."""
        return ((self.step + steps_ago) & 1) * self.word("call", "odd_offset")

    def buffer(self, key: Hashable, steps_ago: int = 0) -> Value:
        start = self.own + self.word("offset", key)
        return start + self.shift(steps_ago) if key in self.lowering.alternating else start

    @contextmanager
    def rows(self, axis: str | None, group: int = 1) -> Iterator[Value]:
        """A loop over a short axis, or over its groups of so many rows."""
        if self.single or axis is None:
            yield self.code.value(0)
        else:
            with self.code.loop(0, (self.word("size", axis) + (group - 1)) // group) as row:
                yield row

    def broadcasts(self, stage: Stage, steps_ago: int = 0) -> dict[Node, Value]:
        """The scalars that a stage loads."""
        values, on_host = {}, self.lowering.plan.scalars
        scalars = self.scalars + self.step.at_most(steps_ago) * (-4 * len(on_host))
        for node in stage.loads:
            if node.op == "constant":
                values[node] = self.code.value(node.attr, self.code.floats)
            elif node.axes == SCALAR:
                place = scalars + 4 * on_host.index(node) if node.on_host else self.buffer(node, steps_ago)
                values[node] = place.load(F32).splat()
        return values

    def compute(self, stage: Stage, values: dict[Node, Value]) -> None:
        maths = operations(self.isa)
        for node in stage.nodes:
            if node not in values:
                values[node] = maths[node.op](*(values[arg] for arg in node.args))

    def weights(self, node: Node) -> Value:
        return self.word("address", node, POINTER)
