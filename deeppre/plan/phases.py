"""Cut a program at its sums over the batch, so that many workers can each take a part of every batch."""

from collections.abc import Iterable
from dataclasses import dataclass

from deeppre.plan.graph import (
    BATCH_ROWS,
    EXPENSIVE_OPS,
    RANDOM_OPS,
    REDUCTIONS,
    ROWS,
    SCALAR,
    Node,
    Program,
    setting,
    variable,
    walk,
)

SHARED_AXES = (ROWS, "chains", "replicas")  # those that workers divide; an RBM's chains are a batch of their own
WHOLE_ROWS = setting("whole_rows")  # of the batch, of which a worker has a part


@dataclass(frozen=True)
class Phase:
    """Each worker runs the programs on its parts, and then all combine the variables that those have set."""

    programs: dict[str, Program]  # by the axis that each is divided along
    sums: tuple[Node, ...]
    peaks: tuple[Node, ...]  # scalars, none below zero, of which the largest counts


def shared_axis(node: Node) -> str | None:
    return next((axis for axis in node.axes if axis in SHARED_AXES), None)


def _combined_over(node: Node) -> str | None:
    """The shared axis that a node sums over, or takes a matrix's largest value over."""
    if node.op not in ("product", *REDUCTIONS) or shared_axis(node):
        return None
    if node.op == "max":
        of_whole_matrix = node.axes == SCALAR and node.args[0].op == "max"
        return shared_axis(node.args[0].args[0]) if of_whole_matrix else None
    return shared_axis(node.args[0])


def in_phases(program: Program, name: str, keeps: bool, whole_rows: Node = WHOLE_ROWS) -> tuple[list[Phase], Program]:
    """The phases, and the program that closes a step on no rows. New variables have names that begin with `name`.

    A sum that the rows' own maths depends on, such as a mean activation, ends a phase. All large sums are in the last.
    A later phase repeats the rows' maths that it needs, unless that `keeps` in variables with a shared axis.
    The setting `whole_rows` takes the place of the batch's number of rows.
    """
    nodes = walk(program.values())
    totals = {node: variable(f"{name}.total{n}", node.axes) for n, node in enumerate(filter(_combined_over, nodes))}
    divided = {target: value for target, value in program.items() if shared_axis(target)}
    phase_of, ready, last = _timing(nodes, totals, divided.values())
    kept = _stores(nodes, name) if keeps else {}

    phases: list[Phase] = []
    wanted: dict[Node, None] = {}  # by later phases
    for number in range(last, -1, -1):
        own = [node for node in totals if phase_of[node] == number]
        work = {totals[node]: node for node in own} | {kept[node]: node for node in wanted if ready[node] == number}
        if number == last:
            work |= divided
        known = {BATCH_ROWS: whole_rows} | {node: total for node, total in totals.items() if phase_of[node] < number}
        new = substitute(work.values(), known | {node: store for node, store in kept.items() if ready[node] < number})
        wanted |= {node: None for node in new if node in kept}
        wanted = {node: None for node in wanted if ready[node] < number}
        programs: dict[str, dict[Node, Node]] = {}
        for target, value in work.items():
            programs.setdefault(str(shared_axis(target) or _combined_over(value)), {})[target] = new[value]
        sums = tuple(totals[node] for node in own if node.op != "max")
        peaks = tuple(totals[node] for node in own if node.op == "max")
        phases.insert(0, Phase({axis: programs[axis] for axis in SHARED_AXES if axis in programs}, sums, peaks))
    rest = {target: value for target, value in program.items() if target not in divided}
    new = substitute(rest.values(), {BATCH_ROWS: whole_rows, **totals})
    if any(map(shared_axis, new)):
        raise TypeError("only sums, and the largest value of a whole matrix, can be taken over parts of a batch")
    return phases, {target: new[value] for target, value in rest.items()}


def _stores(nodes: list[Node], name: str) -> dict[Node, Node]:
    """A variable for each value of the rows that is cheaper to keep between phases than to compute again."""
    operands = {operand for node in nodes if node.op == "product" for operand in node.args}
    costly: set[Node] = set()
    for node in filter(shared_axis, nodes):
        if node.op in EXPENSIVE_OPS or costly.intersection(node.args):
            costly.add(node)
    computed = (node for node in nodes if node.args and node.op != "transpose" and shared_axis(node))
    worth_keeping = costly | operands
    return {node: variable(f"{name}.kept{n}", node.axes) for n, node in enumerate(computed) if node in worth_keeping}


def substitute(values: Iterable[Node], known: dict[Node, Node]) -> dict[Node, Node]:
    """What each node under these values becomes when those in `known` are replaced."""
    new: dict[Node, Node] = {}
    for node in walk(values, stop=known.__contains__):
        new[node] = known.get(node) or Node(node.op, tuple(new[arg] for arg in node.args), node.axes, node.attr)
    return new


def _timing(
    nodes: list[Node], totals: Iterable[Node], divided: Iterable[Node]
) -> tuple[dict[Node, int], dict[Node, int], int]:
    """The phase of each total, the first in which each value can be had at little cost, and the last phase."""
    totals, divided = dict.fromkeys(totals), list(divided)
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = max((depth[arg] for arg in node.args), default=0)
        if node in totals:
            depth[node] += 1
    last = max([*(depth[node] - 1 for node in totals), *(depth[node] for node in divided)], default=-1)
    awaited = [node for node in walk([*divided, *(arg for node in totals for arg in node.args)]) if node in totals]
    needed: dict[Node, int] = {}
    for total in sorted(awaited, key=depth.__getitem__, reverse=True):
        needed |= dict.fromkeys(walk([total]), depth[total] - 1)
    phase_of: dict[Node, int] = {}
    ready: dict[Node, int] = {}
    for node in nodes:
        ready[node] = max((ready[arg] for arg in node.args), default=0)
        if node.op == "product" or node.op in RANDOM_OPS or (node.op in EXPENSIVE_OPS and shared_axis(node)):
            ready[node] = needed.get(node, last)
        if node in totals:
            phase_of[node], ready[node] = ready[node], ready[node] + 1
    return phase_of, ready, last
