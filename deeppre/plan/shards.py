"""Divide a step's update among workers, so that each keeps the optimizer's state for some columns only."""

from dataclasses import dataclass

from deeppre.plan.graph import EXPENSIVE_OPS, Node, Program, variable, walk
from deeppre.plan.phases import Phase, substitute


@dataclass(frozen=True)
class ShardedUpdate:
    """Reduce-scatter the `reduced` totals, run the `updates` on own columns, all-gather, and run `closing` in full."""

    reduced: dict[Node, Node]  # for each total that is a matrix, the variable that gets its sum
    updates: dict[str, Program]  # by the axis of their columns
    gathered: tuple[Node, ...]  # new weights, which `closing` stores and rounds
    private: tuple[Node, ...]  # such as Adam's moments, of which only the own columns are up to date
    closing: Program


def sharded_update(phases: list[Phase], closing: Program, name: str) -> ShardedUpdate | None:
    """None if a gradient is needed whole, as it is for rows of unit length."""
    updated = {target: value for target, value in closing.items() if _is_elementwise_update(target, value)}
    if not updated:
        return None
    new = {target: variable(f"{name}.new.{target.attr}", target.axes) for target in updated}
    others = {target: value for target, value in closing.items() if target not in updated}
    others = _rewritten(others, {value: new[target] for target, value in updated.items()})
    of_rows = (value for phase in phases for program in phase.programs.values() for value in program.values())
    needed_whole = set(walk([*others.values(), *of_rows]))
    totals = [total for total in phases[-1].sums if total.is_matrix] if phases else []
    if not totals or needed_whole.intersection(totals):
        return None

    reduced = {total: variable(f"{total.attr}.reduced", total.axes) for total in totals}
    shared = [target for target in updated if target in needed_whole or new[target] in needed_whole]
    updates: dict[str, dict[Node, Node]] = {}
    for target, value in _rewritten(updated, reduced).items():
        updates.setdefault(str(target.axes[1]), {})[new[target] if target in shared else target] = value
    return ShardedUpdate(
        reduced,
        dict(updates),
        gathered=tuple(new[target] for target in shared),
        private=tuple(target for target in updated if target not in shared),
        closing={**others, **{target: new[target] for target in shared}},
    )


def _is_elementwise_update(target: Node, value: Node) -> bool:
    nodes = walk([value])
    return target.is_matrix and target in nodes and not any(node.op in EXPENSIVE_OPS for node in nodes)


def _rewritten(program: Program, replacements: dict[Node, Node]) -> dict[Node, Node]:
    new = substitute(program.values(), replacements)
    return {target: new[value] for target, value in program.items()}
