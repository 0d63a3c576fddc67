"""Cut a program at its sums over the batch, so that one batch can be taken in many parts."""

from dataclasses import dataclass
from functools import cache

from deeppre.plan.graph import BATCH_ROWS, ROWS, Node, Program, as_node, setting, variable, walk

ALL_ROWS = setting("all_rows")  # of the whole batch, of which a step now sees a part


@dataclass(frozen=True)
class Passes:
    """Each of `adding` runs on every part of the batch in turn, and then `closing` runs once, on no rows."""

    adding: tuple[Program, ...]
    closing: Program


def sums_over_batch(node: Node) -> bool:
    return node.op in ("sum", "product") and ROWS not in node.axes and ROWS in node.args[0].axes


def in_passes(program: Program) -> Passes:
    """A sum that the rows' own maths depends on, such as a mean activation, takes a pass before the last."""
    sums = [node for node in walk(program.values()) if sums_over_batch(node)]
    totals = {node: variable(f"total{n}", node.axes) for n, node in enumerate(sums)}
    inner = set(walk(arg for node in sums for arg in node.args))

    @cache
    def depth(node: Node) -> int:
        return max(map(depth, node.args), default=0) + (node in totals)

    def of_part(node: Node) -> Node:
        return Node(node.op, tuple(map(of_whole, node.args)), node.axes, node.attr)

    @cache
    def of_whole(node: Node) -> Node:
        return ALL_ROWS if node is BATCH_ROWS else totals.get(node) or of_part(node)

    adding: list[dict[Node, Node]] = [{} for _ in range(max(map(depth, sums)))]
    for node, total in totals.items():
        adding[depth(node) - 1 if node in inner else -1][total] = total + of_part(node)
    closing = {target: of_whole(value) for target, value in program.items()}
    return Passes(tuple(adding), closing | dict.fromkeys(totals.values(), as_node(0)))
