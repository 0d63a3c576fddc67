"""The table of 64-bit words through which generated code learns every size and address. Both sides index it here."""

from collections.abc import Hashable

from deeppre.engines.native.layouts import Layouts
from deeppre.plan.stages import Plan

# The table begins with these; the first four change from call to call.
CALL = (
    *("steps", "first_row", "scalars", "keys"),
    *("batch_size", "scalar_bytes", "threads", "tasks", "scratch", "scratch_bytes", "flags", "yield"),
    *("gather", "scatter"),
    "stop",  # once it is set, every thread leaves at its next task or barrier
    *("deadline", "clock"),  # the call ends with the first step that begins after this many nanoseconds, unless 0
    *("cores", "get_affinity", "set_affinity"),  # the address of each thread's core number, or 0 if they may roam
)
# Each of the rest is a record, found by its owner.
ROWS = ("address", "order", "count", "type", "row_bytes", "ahead")  # the caller's array, for an input or output
BUFFER = ("address", "stride")  # for (node, layout)
PARTIALS = ("address", "stride", "count")  # for (reduction, "partial"), laid out as [vector][count][lane]
BLOCKING = ("rows", "columns", "partial_shift")  # for a stage
SELECTION = ("width",)  # for (selection, "selection")
GROUPS = ("edges",)  # for (softmax, "groups"): the address of the start and the end of each column's group
PRODUCT = (  # for (product, "product"); each term's two addresses follow
    *("routine", "depth", "chunk", "left_stride", "right_stride", "terms"),
    *("gemm", "set_threads", "left_summed", "right_summed"),  # what only MKL's products need
)
SHARES = (  # takes the place of a product's record if it is split; `records` has an ordinary one for each share
    *("routine", "count", "address", "share_bytes", "stride"),
    *("rows", "height", "width", "records", "record_bytes"),
)
TASK = ("kernel", "top", "bottom", "left", "right")  # in a thread's list; a task of shares has its record as "left"
BARRIER, END, TAKE = 0, -1, -2  # in place of a kernel
POOL = ("kernel", "owner", "count", "blocks", "unused")  # TAKE: run the lists at `blocks` that nobody has yet claimed


def record_starts(plan: Plan, layouts: Layouts) -> tuple[dict[Hashable, int], int]:
    """Where each record starts, and the table's length."""
    lengths: dict[Hashable, int] = {}
    for node in plan.arrays:
        if node.op in ("input", "output"):
            lengths[node] = len(ROWS)
        lengths |= {(node, layout): len(BUFFER) for layout in layouts.get(node, ())}
    for stage in plan.stages:
        lengths[stage] = len(BLOCKING)
        lengths |= {(node, "partial"): len(PARTIALS) for node in stage.reductions}
        lengths |= {(node, "selection"): len(SELECTION) for node in stage.selections}
        lengths |= {(node, "groups"): len(GROUPS) for node in stage.softmaxes}
        lengths |= {(node, "product"): len(PRODUCT) + len(node.args) for node in stage.products}
    starts, end = {}, len(CALL)
    for owner, length in lengths.items():
        starts[owner], end = end, end + length
    return starts, end
