"""Where a job's values lie in device memory.

Every axis is padded with zeros to whole tiles, and kernels write zeros wherever a batch is short, so that products need
no masks. A value that is multiplied in bfloat16 has a copy of that type, which whoever writes the value keeps current.
"""

from dataclasses import dataclass

from deeppre.engines.base import Job
from deeppre.errors import UsageError
from deeppre.plan.graph import Axes, Node

WIDEST_TILE = 256
NARROWEST_TILE = 16  # of a tensor core


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def padded(size: int) -> int:
    if size > WIDEST_TILE:
        return ceil_div(size, WIDEST_TILE) * WIDEST_TILE
    return max(NARROWEST_TILE, next_power_of_two(size))


@dataclass(frozen=True)
class Buffer:
    """A block of device memory, zero at first.

    Roles: "value" (a variable or a temporary), "input" and "output" (the caller's rows, not padded), "partial" (of a
    reduction, a row for each tile), "shares" (of a product whose sum is split) and "arrivals" (how many are in).
    """

    role: str
    node: Node
    dtype: str
    shape: tuple[int, int]

    @property
    def is_variable(self) -> bool:
        return self.role == "value" and self.node.op == "variable"


class DeviceLayout:
    """The buffers of one of a job's plans. Those of variables are the same in all of its plans."""

    def __init__(self, job: Job, name: str) -> None:
        self.job, self.name, self.plan = job, name, job.plans[name]
        self._types: set[tuple[Node, str]] = set()
        for plan in job.plans.values():
            for stage in plan.stages:
                if stage.softmaxes:
                    raise UsageError("The cuda engine has no softmax visible units. Use the native engine.")
                read = {(operand, product.attr) for product in stage.products for operand in product.args}
                read |= {(node.untransposed, "float32") for node in stage.loads if node.op != "input"}
                read |= {(selection.args[0], "float32") for selection in stage.selections}
                self._types |= {pair for pair in read if plan is self.plan or pair[0].op == "variable"}

    def size(self, axes: Axes) -> tuple[int, int]:
        return self.job.shape(axes, self.name)

    def extent(self, axes: Axes) -> tuple[int, int]:
        """The size with its padding."""
        rows, columns = (padded(size) if axis else 1 for axis, size in zip(axes, self.size(axes), strict=True))
        return rows, columns

    def value(self, node: Node, dtype: str = "float32") -> Buffer:
        return Buffer("value", node, dtype, self.extent(node.axes))

    def copies(self, node: Node) -> list[Buffer]:
        """The value in each type that something reads. A variable is always there in float32, which comes first."""
        kept = self._types | {(node, "float32")} if node.op == "variable" else self._types
        return [self.value(node, dtype) for dtype in ("float32", "bfloat16") if (node, dtype) in kept]
