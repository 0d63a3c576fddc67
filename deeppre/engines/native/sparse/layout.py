"""How a sparse plan's arrays lie in memory, and the table through which its kernels find them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

from deeppre.engines.native.instruction_sets import InstructionSet, for_nominating
from deeppre.engines.native.layouts import MatrixLayout, ceil_div, panel_bytes
from deeppre.engines.native.table import CALL, PRODUCT, ROWS
from deeppre.plan.graph import Node, variable
from deeppre.plan.sparse import BALANCE, SparsePlan

VECTORS_AT_ONCE = 4  # of a line; they fill the four bytes of an 8-bit lane
LINES_AT_ONCE = 4  # that are gathered together, while the next so many are prefetched
RUN = 16  # rows or units with a partial sum of their own. Tasks are whole runs, so threads change no bit
PACKED = "packed"  # the copy of the encoder's weights that the dense product reads

SIZES = (
    *("features", "width", "units", "rows"),  # `width` is the features, padded
    *("k", "candidates", "guard", "room"),  # a row's pool of candidates is thinned once it holds more than `room`
    *("block_rows", "pick_shift"),  # of a task; a row has 2**pick_shift places for its picks
    *("slot_bytes", "list_bytes", "pool_bytes"),
)
SHARED = (
    *("spacing", "correction"),  # of each unit: score = (sum * spacing + correction) * row's spacing + bias
    *("order", "starts"),  # the places of each block's picks, sorted by unit, and where each unit's begin
)
SCRATCH = ("slots", "left", "record", "sums", "pools", "bounds", "lists")  # offsets into a thread's own
POOL = ("count", "bar", "spacing")  # the words at the head of a row's pool; its scores and then its units follow
POOL_HEAD_BYTES = 64


@dataclass(frozen=True)
class Storage:
    """What a session keeps of each matrix beside its float32 lines. Whoever stores the matrix makes these too."""

    isa: InstructionSet
    copies: tuple[tuple[Node, tuple[str, ...]], ...]
    nominating: str  # the precision of the packed weights

    @classmethod
    def of(cls, isa: InstructionSet, plans: Iterable[SparsePlan]) -> Self:
        found: dict[Node, set[str]] = {}
        precisions = set()
        for plan in plans:
            for product in plan.stages[0].products:
                found.setdefault(product.args[1], set()).add(product.attr)
            if plan.top_k:
                found.setdefault(plan.top_k.args[1], set()).update((PACKED, plan.top_k.attr.gathered))
                precisions.add(plan.top_k.attr.precision)
        (nominating,) = precisions
        copies = ((matrix, tuple(sorted(kinds - {"float32"}))) for matrix, kinds in found.items())
        return cls(for_nominating(isa, nominating), tuple(each for each in copies if each[1]), nominating)

    def copies_of(self, matrix: Node) -> tuple[str, ...]:
        return dict(self.copies).get(matrix, ())

    def width(self, features: int) -> int:
        step = VECTORS_AT_ONCE * self.isa.lanes
        return ceil_div(features, step) * step

    def panel_bytes(self, features: int) -> int:
        return panel_bytes(self.isa, MatrixLayout(1, self.nominating), (1, self.width(features)))


def line_bytes(width: int, precision: str) -> int:
    return width * (2 if precision == "bfloat16" else 4)


def kept_precision(plan: SparsePlan) -> str:
    """Of the lines that the pass over rows leaves for the pass over units."""
    return next((product.attr for product in plan.stages[1].products), "float32")


def kept_picks(plan: SparsePlan) -> list[Node]:
    return [node for node in plan.stages[0].stores if node.op != "output" and plan.axes.units in node.axes]


def table_keys(plan: SparsePlan, storage: Storage) -> dict[Hashable, int]:
    """The place of each word."""
    keys: list[Hashable] = [*CALL, *SIZES, *SHARED, *(("offset", name) for name in SCRATCH)]
    keys += [("product", name) for name in PRODUCT]
    for node in dict.fromkeys([*plan.arrays, variable(BALANCE, (None, plan.axes.features))]):
        if node.op == "variable":
            keys += [(node, kind) for kind in ("float32", *storage.copies_of(node))]
        else:
            keys += [(node, name) for name in (*ROWS, "units")]
    keys += [(node, "kept") for node in plan.stages[0].stores if node.op != "output"]
    keys += [(node, "partial") for stage in plan.stages for node in stage.reductions]
    return {key: n for n, key in enumerate(keys)}
