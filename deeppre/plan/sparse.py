"""Plans for a top-k layer in which only one product is dense.

The codes are `k` **picks** a row: units with their values. Whatever is multiplied by them is needed only at the picks.
Every matrix is taken a **line** at a time: one row of the batch, or one unit's weights. So a step is three passes:

1. Over the rows. A narrow product nominates candidates, which are scored again. The rest gathers lines of weights.
2. Over the units. A gradient's line is summed from the rows that picked the unit, and goes straight into the update.
3. Over the features, for the vectors that sum over rows or units.

A program that needs more than that, such as a dense function of the codes, is not sparse, and is cut as any other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deeppre.plan.graph import ROWS, TOP_K, Node, Program, setting, variable, walk
from deeppre.plan.stages import Plan, Stage

# These give zero wherever any argument is zero, and these wherever all are.
_ZERO_IF_ANY, _ZERO_IF_ALL = ("multiply",), ("add", "subtract", "negative", "absolute", "copy")

# Before rounding, the input's columns are divided by this variable and the weights' are multiplied by it.
BALANCE = "balance"
FAINT = 1e-4  # of the average column's variance; a fainter column's balance is no smaller
CANDIDATES = setting("candidates")  # how many units each row nominates
GUARD = setting("guard")  # 1 if a row whose winners may lie outside its candidates is to score every unit again


class NotSparseError(Exception):
    """The program cannot be cut into the three passes."""


class Nomination(NamedTuple):
    """The precisions of a sparse plan."""

    precision: str  # of the dense product
    gathered: str = "float32"  # of the lines that everything else reads


class SparseAxes(NamedTuple):
    features: str
    units: str


@dataclass(frozen=True, eq=False)
class SparsePlan(Plan):
    """Its stages are the three passes, with the axes (rows, features), (units, features) and (None, features).

    A pass's `reductions` are the sums over its own first axis, which the last pass finishes. Its temporary `stores`
    are the lines and picks that the pass over the units reads. A top-k has the arguments (x, weights, bias, balance,
    k, candidates, guard), and stands for the `k` largest of `maximum(x @ weights + bias, 0)`. Unlike a dense plan, it
    keeps no more than `k` where values tie.
    """

    axes: SparseAxes

    @property
    def top_k(self) -> Node | None:
        return next((node for node in self.stages[0].nodes if node.op == TOP_K), None)

    @cached_property
    def arrays(self) -> list[Node]:
        roots = (node for stage in self.stages for store in stage.stores.items() for node in store)
        return [node for node in walk(roots) if node.op in ("variable", "input", "output")]

    def cut_alike(self, program: Program) -> "SparsePlan":
        return _cut(program, self.axes)


def guarded_settings(k: int) -> dict[str, float]:
    """Those that find float32's winners. The candidates are so many that few rows need the guard."""
    return {CANDIDATES.attr: k + k // 2 + 16, GUARD.attr: 1}


def balance_for(variance: np.ndarray) -> np.ndarray:
    """The root of each column's deviation, which shares the burden of outsize columns between the two operands."""
    return np.asarray(np.maximum(variance / (variance.mean() or 1), FAINT) ** 0.25)


def has_sparse_plan(program: Program) -> bool:
    try:
        cut_sparse(program, Nomination("float32"))
    except NotSparseError:
        return False
    return True


def cut_sparse(program: Program, nomination: Nomination) -> SparsePlan:
    selections = [node for node in walk(program.values()) if node.op == TOP_K]
    if len(selections) != 1:
        raise NotSparseError
    encoder = _encoder_of(selections[0])
    axes = SparseAxes(*map(str, encoder[1].axes))
    new: dict[Node, Node] = {}
    for node in walk(program.values()):
        args = tuple(new[arg] for arg in node.args)
        if node.op == TOP_K:
            balance = variable(BALANCE, (None, axes.features))
            operands = (*(new[each] for each in encoder), balance, args[1], CANDIDATES, GUARD)
            new[node] = Node(TOP_K, operands, node.axes, nomination)
        elif node.op == "within":
            new[node] = args[0]
        else:
            new[node] = Node(node.op, args, node.axes, nomination.gathered if node.op == "product" else node.attr)
    return _cut({target: new[value] for target, value in program.items()}, axes)


def _encoder_of(top_k: Node) -> tuple[Node, Node, Node]:
    """The input, the weights and the bias of a rectified layer."""
    match top_k.args[0]:
        case Node(op="maximum", args=(Node(op="add", args=(Node(op="product", args=(x, weights)), bias)), floor)):
            if floor.equals(0) and weights.op == bias.op == "variable" and bias.axes == (None, weights.axes[1]):
                return x, weights, bias
    raise NotSparseError


def _is_sparse(node: Node) -> bool:
    """Whether it is zero everywhere but at the picks."""
    if node.op == TOP_K:
        return True
    if node.op == "less":
        return node.args[0].equals(0) and _is_sparse(node.args[1])
    if node.op in _ZERO_IF_ANY:
        return any(arg.axes == node.axes and _is_sparse(arg) for arg in node.args)
    return node.op in _ZERO_IF_ALL and all(arg.axes == node.axes and _is_sparse(arg) for arg in node.args)


def _cut(program: Program, axes: SparseAxes) -> SparsePlan:
    by_rows, by_units, by_features = (
        Stage(n, (axis, axes.features)) for n, axis in enumerate((ROWS, axes.units, None))
    )

    def own_pass(node: Node) -> Stage:
        if ROWS in node.axes:
            return by_rows
        return by_units if axes.units in node.axes else by_features

    def are_picks(node: Node) -> bool:
        return node.axes == (ROWS, axes.units)

    def require(condition: bool) -> None:
        if not condition:
            raise NotSparseError

    def keep(operand: Node) -> None:
        """For the pass over the units."""
        require(_is_sparse(operand) or not are_picks(operand))
        fill(by_rows, operand)
        by_rows.stores[operand] = operand

    def fill(stage: Stage, node: Node) -> None:
        node = node.untransposed
        if node in stage.loads or node in stage.nodes:
            return
        require({*node.axes} <= {ROWS, None, *axes} and own_pass(node) in (stage, by_features))
        if node.on_host or node.op in ("variable", "input"):
            require(node.on_host or (not are_picks(node) and (ROWS in node.axes) == (node.op == "input")))
            require(node.on_host or node.axes != (None, None))
            stage.loads.append(node)
            return
        if node.op == TOP_K:
            for arg in (node.args[0], *node.args[4:]):
                fill(stage, arg)
        elif node.op == "product":
            fill_product(stage, node)
        elif node.op == "sum":
            fill_sum(stage, node)
        else:
            require(node.op not in ("max", "dither", "kth_largest"))
            require(node.op != "uniform" or node.axes == by_rows.axes)
            for arg in node.args:
                require(not are_picks(node) or axes.features not in arg.axes)
                fill(stage, arg)
        stage.nodes.append(node)

    def fill_product(stage: Stage, node: Node) -> None:
        for left, right in node.terms:
            if stage is by_rows:
                require(right.op == "variable" and {*right.axes} == {*axes} and len(node.terms) == 1)
                require(_is_sparse(left) or not are_picks(left))
                fill(stage, left)
            else:
                require(stage is by_units and ROWS in left.axes and are_picks(left) != are_picks(right))
                keep(left)
                keep(right)

    def fill_sum(stage: Stage, node: Node) -> None:
        (summed,) = node.args
        source = own_pass(summed)
        require(summed.is_matrix and own_pass(node) is stage)
        if source is stage:  # along a line, or over a row's picks
            require(_is_sparse(summed) or not are_picks(summed))
            fill(stage, summed)
        elif stage is by_units:
            keep(summed)
        else:
            fill(source, summed)
            source.reductions.append(node)

    for target, value in program.items():
        stage = own_pass(target)
        if target.op == "output":
            require(_is_sparse(value) or not are_picks(target))
        else:
            require(stage is not by_rows and {*target.axes} <= {None, *axes} and target.axes != (None, None))
        require(value is target or value.op != "variable")
        fill(stage, value)
        stage.stores[target] = value.untransposed
    return SparsePlan((by_rows, by_units, by_features), axes)
