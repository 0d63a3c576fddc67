"""A plan as sweeps over its weights and epilogues on its rows. One compilation serves every shape.

An axis is *long* if a matrix has it for its columns, and otherwise *short*, as the rows are. A matrix with two long
axes counts as weights. One of the two is *owned*: each thread has a slice of its units, with all their weights. The
other is *shared*: each thread works out all its values. Threads then meet only to add up a product over an owned axis.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby

from deeppre.engines.native.codegen.maths import operations
from deeppre.engines.native.instruction_sets import PORTABLE
from deeppre.plan.graph import RANDOM_OPS, REDUCTIONS, ROWS, SELECTION, Axes, Node
from deeppre.plan.stages import Plan, Stage

MOST_ROWS = 15  # of any short axis


@dataclass(frozen=True)
class Term:
    """One term of a product of rows and weights. It is also the key of the buffer that holds its result."""

    product: Node
    rows: Node
    weights: Node

    @property
    def axes(self) -> Axes:
        return self.product.axes


def terms_of(product: Node) -> list[Term]:
    return [Term(product, *operands) for operands in product.terms]


@dataclass(frozen=True)
class Rounding:
    """A matrix of rows in bfloat16: each 32 bits hold two neighbours along the axis that a product sums over."""

    node: Node
    summed: int  # 0 for the rows, 1 for the columns


@dataclass(frozen=True, eq=False)
class Sweep:
    """One pass over weights. With both parts, it makes the update of the step before, and multiplies by the result."""

    owned: str
    shared: str
    update: Stage | None
    term: Term | None

    @property
    def late(self) -> bool:
        return bool(self.update and self.term)

    @property
    def partial(self) -> bool:
        """Whether it sums over the owned axis, so that each thread has only a part of every sum."""
        return bool(self.term and self.term.axes[1] == self.shared)


@dataclass(frozen=True)
class Level:
    roundings: tuple[Rounding, ...]
    sweeps: tuple[Sweep, ...]
    epilogues: tuple[Stage, ...]


@dataclass(frozen=True, eq=False)
class Lowering:
    plan: Plan
    long: frozenset[str]
    owned: frozenset[str]
    precision: str  # of all its products

    def operand(self, node: Node, summed: int) -> Node | Rounding:
        """The buffer from which a product reads a matrix of rows."""
        return node if self.precision == "float32" else Rounding(node, summed)

    def is_weights(self, axes: Axes) -> bool:
        return axes[0] in self.long

    def sides(self, axes: Axes) -> tuple[str, str]:
        """The owned and the shared axis of weights."""
        first, second = map(str, axes)
        return (first, second) if first in self.owned else (second, first)

    @cached_property
    def axes(self) -> list[str | None]:
        return list(dict.fromkeys(axis for axes in _all_axes(self.plan) for axis in axes))

    @cached_property
    def short(self) -> list[str]:
        return [axis for axis in self.axes if axis and axis not in self.long]

    @cached_property
    def levels(self) -> list[Level]:
        late = {term: stage for stage in self._updates if (term := self._first_use(stage))}
        levels = []
        for _, group in groupby(self.plan.stages, lambda stage: stage.level):
            stages = list(group)
            epilogues = tuple(stage for stage in stages if stage not in self._updates)
            terms = dict.fromkeys(term for stage in epilogues for node in stage.products for term in terms_of(node))
            sweeps = [Sweep(*self.sides(term.weights.axes), late.pop(term, None), term) for term in terms]
            prompt = (stage for stage in stages if stage in self._updates and not self._first_use(stage))
            sweeps += [Sweep(*self.sides(stage.axes), stage, None) for stage in prompt]
            operands = [self.operand(term.rows, 1) for term in terms]
            operands += [self.operand(node, 0) for stage in stages if stage not in epilogues for node in stage.operands]
            roundings = (operand for operand in dict.fromkeys(operands) if isinstance(operand, Rounding))
            levels.append(Level(tuple(roundings), tuple(sweeps), epilogues))
        return levels

    @cached_property
    def roundings(self) -> list[Rounding]:
        return list(dict.fromkeys(rounding for level in self.levels for rounding in level.roundings))

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return [sweep for level in self.levels for sweep in level.sweeps]

    @cached_property
    def epilogues(self) -> list[Stage]:
        return [stage for level in self.levels for stage in level.epilogues]

    @cached_property
    def inputs(self) -> list[Node]:
        return [node for node in self.plan.arrays if node.op == "input"]

    @cached_property
    def weights(self) -> list[Node]:
        return [node for node in self.plan.arrays if self.is_weights(node.axes)]

    @cached_property
    def private(self) -> dict[Hashable, Axes]:
        """The buffers of which each thread has a copy."""
        found: dict[Hashable, Axes] = {node: node.axes for node in self.plan.arrays if node not in self.weights}
        found |= {(node, "reduced"): node.axes for stage in self.epilogues for node in stage.reductions}
        selections = (node for stage in self.epilogues for node in stage.selections)
        found |= {(node, "columns"): node.args[0].axes[::-1] for node in selections}
        found |= {rounding: rounding.node.axes for rounding in self.roundings}
        return found | {sweep.term: sweep.term.axes for sweep in self.sweeps if sweep.term}

    @cached_property
    def alternating(self) -> set[Hashable]:
        """The buffers that odd and even steps keep apart, because they are read while the next step writes them."""
        late = [sweep.update for sweep in self.sweeps if sweep.update and sweep.late]
        kept = [self.operand(node, 0) for stage in late for node in stage.operands]
        kept += [node.untransposed for stage in late for node in stage.loads if not node.on_host]
        temporaries = (key for key in kept if isinstance(key, Rounding) or key.op != "variable")
        return {*temporaries, *(sweep.term for sweep in self.sweeps if sweep.partial)}

    @cached_property
    def divisible(self) -> bool:
        """Whether threads can share it: nothing but products looks along an owned axis."""
        across = (node for stage in self.epilogues for node in (*stage.reductions, *stage.selections) if node.attr != 0)
        return not any(node.args[0].axes[1] in self.owned for node in across)

    @cached_property
    def _updates(self) -> list[Stage]:
        return [stage for stage in self.plan.stages if self.is_weights(stage.axes)]

    def _first_use(self, update: Stage) -> Term | None:
        """The term of the next step for which this update can wait, if nothing would notice the delay."""
        others = [stage for stage in self.plan.stages if stage is not update]
        changing = {node for stage in others for node in stage.stores if node.op == "variable" or node in self.weights}
        if update.reads & changing or any(node.op != "variable" for node in update.stores):
            return None
        readers = [stage for stage in others if stage.reads & update.writes]
        if any(stage in self._updates for stage in readers):
            return None
        terms = (term for stage in readers for node in stage.products for term in terms_of(node))
        return next((term for term in terms if term.weights in update.stores), None)


@cache
def lowerings(plan: Plan) -> tuple[Lowering, ...]:
    """One for each choice of owned axes; none if the plan has a form that only the general path knows."""
    matrices = [axes for axes in _all_axes(plan) if None not in axes]
    long = frozenset(str(columns) for _, columns in matrices)
    pairs = {(str(rows), str(columns)) for rows, columns in matrices if rows in long}
    trains = any(stage.axes[0] in long for stage in plan.stages)
    precisions = {node.attr for stage in plan.stages for node in stage.products}
    if ROWS in long or not trains or precisions not in ({"float32"}, {"bfloat16"}):
        return ()
    if not all(_is_known(stage, long) for stage in plan.stages):
        return ()
    return tuple(Lowering(plan, long, owned, *precisions) for owned in _owned_axes(pairs))


def _all_axes(plan: Plan) -> list[Axes]:
    return [node.axes for node in plan.arrays] + [stage.axes for stage in plan.stages]


def _is_known(stage: Stage, long: frozenset[str]) -> bool:
    known = {*operations(PORTABLE), "product"}
    operands = [operand for product in stage.products for operand in product.args]
    io_nodes = [node for node in (*stage.loads, *stage.stores) if node.op in ("input", "output")]
    if any(node.op == "output" or node.axes[0] != ROWS for node in io_nodes):
        return False
    if any(len(set(node.terms)) < len(node.terms) for node in stage.products):
        return False
    if stage.axes[0] in long:
        of_rows = all(operand.axes[0] not in long for operand in operands)
        return of_rows and not stage.reductions and all(node.op in known for node in stage.nodes)
    by_weights = all(operand.axes[0] in long for operand in operands[1::2])
    if any(node.args[0].axes[0] in long for node in stage.selections):
        return False
    known |= {*RANDOM_OPS, *REDUCTIONS, SELECTION}
    return by_weights and all(node.op in known for node in (*stage.nodes, *stage.reductions))


def _owned_axes(pairs: set[tuple[str, str]]) -> Iterator[frozenset[str]]:
    """The two ways to own exactly one axis of each pair, unless the pairs form a ring of odd length."""
    sides: dict[str, bool] = {}
    while open_pairs := sorted(pair for pair in pairs if not {*pair} <= sides.keys()):
        first, second = max(open_pairs, key=lambda pair: bool({*pair} & sides.keys()))
        sides.setdefault(first, not sides.get(second, False))
        sides.setdefault(second, not sides[first])
    if all(sides[first] != sides[second] for first, second in pairs):
        yield from (frozenset(axis for axis in sides if sides[axis] == side) for side in (False, True))
