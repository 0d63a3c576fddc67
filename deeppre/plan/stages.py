"""Cut a program into stages: passes over one pair of axes, each with products, an epilogue and reductions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

from deeppre.plan.graph import EXPENSIVE_OPS, GROUP_OPS, REDUCTIONS, SELECTION, Axes, Node, Program, copy, walk

Memory = Node | tuple[Node, str]  # a value's buffer, or (reduction, "partial") for its unfinished parts


@dataclass(eq=False)
class Stage:
    """One pass over a matrix, a vector or a scalar. Stages of one level are independent of each other.

    Each element's loads come before its stores, so a stage may update in place a variable that it loads.
    """

    level: int
    axes: Axes
    # What the epilogue reads: constants, host scalars, inputs, variables and values that earlier stages stored.
    # Those with fewer axes are broadcast; a "transpose" is its argument's vector, running down the rows.
    loads: list[Node] = field(default_factory=list)
    # What it computes, arguments first: products, selections and softmaxes (of stored operands), random numbers,
    # elementwise maths, and the results of reductions that earlier stages began.
    nodes: list[Node] = field(default_factory=list)
    # Target and value. A temporary is its own target; other targets are variables and outputs.
    stores: dict[Node, Node] = field(default_factory=dict)
    # Reductions that it begins, over values of its own.
    reductions: list[Node] = field(default_factory=list)

    @property
    def is_matrix(self) -> bool:
        return None not in self.axes

    @cached_property
    def products(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "product"]

    @cached_property
    def selections(self) -> list[Node]:
        """The k-th largest values of rows, which a stage over a vector picks from a stored matrix."""
        return [node for node in self.nodes if node.op == SELECTION]

    @cached_property
    def softmaxes(self) -> list[Node]:
        """Over groups of the columns of a stored matrix: their probabilities, or samples of them."""
        return [node for node in self.nodes if node.op in GROUP_OPS]

    @property
    def scanned(self) -> list[Node]:
        """The stored matrices that selections and softmaxes read along their rows."""
        return [node.args[0] for node in (*self.selections, *self.softmaxes)]

    @property
    def operands(self) -> list[Node]:
        """The stored matrices of which an element needs a whole row or column."""
        multiplied = (operand for product in self.products for operand in product.args)
        return [*multiplied, *self.scanned]

    @cached_property
    def reads(self) -> set[Memory]:
        loaded = {node.untransposed for node in self.loads if not node.on_host}
        return {*loaded, *self.operands, *((node, "partial") for node in self.nodes if node.op in REDUCTIONS)}

    @cached_property
    def writes(self) -> set[Memory]:
        return {*self.stores, *((node, "partial") for node in self.reductions)}


@dataclass(frozen=True, eq=False)
class Plan:
    """A program's stages, in an order in which they can run."""

    stages: tuple[Stage, ...]

    @property
    def program(self) -> Program:
        return {t: value for stage in self.stages for t, value in stage.stores.items() if t.op == "variable"}

    def cut_alike(self, program: Program) -> Plan:
        """A plan of the same kind for another program, such as a part of this one's."""
        return cut(program)

    @cached_property
    def scalars(self) -> list[Node]:
        """The values that the host works out for each step."""
        loads = (node for stage in self.stages for node in stage.loads)
        return list(dict.fromkeys(node for node in loads if node.on_host and node.op != "constant"))

    @cached_property
    def arrays(self) -> list[Node]:
        """Every input, output, variable and temporary that a stage reads or writes."""
        found: list[Node] = []
        for stage in self.stages:
            found += [node.untransposed for node in stage.loads if not node.on_host]
            found += [*stage.operands, *stage.stores]
        return list(dict.fromkeys(found))

    @cached_property
    def listing(self) -> str:
        """The whole plan as text, for people and as a cache key."""
        names = {node: f"%{n}" for n, node in enumerate(walk(v for s in self.stages for v in _values(s)))}
        lines = []
        for stage in self.stages:
            lines.append(f"level {stage.level} over {stage.axes}")
            lines += [f"  {names[node]} = load {node} {node.axes} {_named(node, names)}" for node in stage.loads]
            lines += [f"  {names[node]} = {node} {_named(node, names)}" for node in stage.nodes]
            lines += [f"  begin {names[node]} = {node} {_named(node, names)}" for node in stage.reductions]
            lines += [f"  store {names[value]} in {target}" for target, value in stage.stores.items()]
        return "\n".join(lines)


def _values(stage: Stage) -> list[Node]:
    return stage.loads + stage.nodes + stage.reductions


def _named(node: Node, names: dict[Node, str]) -> str:
    return " ".join(names[arg] for arg in node.args)


def cut(program: Program) -> Plan:
    """Place each value as early as it can run, and each write to a variable after the last read of the old value."""
    # Two variables may each be made from the other's old value, as a persistent chain and the weights are. Then one
    # new value is held in a temporary until the other is done: if that is enough, the one that is not the weights.
    on_the_left = {left for node in walk(program.values()) if node.op == "product" for left, _ in node.terms}
    for held in (set(), on_the_left & program.keys(), set(program)):
        if (stages := _settle(program, held)) is not None:
            return Plan(tuple(stages))
    raise ValueError("this program's variables cannot be updated in place")


def _settle(program: Program, held: set[Node]) -> list[Stage] | None:
    delays: dict[Node, int] = defaultdict(int)
    for _ in range(4 * len(program) + 1):
        stages = _place(program, delays, held)
        early = list(_early_writes(stages))
        if not early:
            return stages
        for stage, target, level in early:
            # The products move too: left behind, they would have to be stored and read again.
            for node in (target,) if target in held else (target, *stage.products):
                delays[node] = max(delays[node], level)
    return None


def _early_writes(stages: list[Stage]) -> Iterator[tuple[Stage, Node, int]]:
    for reader in stages:
        reads, operands = reader.reads, set(reader.operands)
        for writer in stages:
            for target in writer.stores:
                clash = target in (operands if reader is writer else reads)
                if clash and target.op == "variable" and reader.level >= writer.level:
                    yield writer, target, reader.level + 1


def _place(program: Program, delays: dict[Node, int], held: set[Node]) -> list[Stage]:
    def is_given(node: Node) -> bool:
        return node.op == "variable" or node.on_host

    def from_memory(node: Node) -> list[Node]:
        """The arguments that must have been stored whole before this node can be computed."""
        if node.op in REDUCTIONS:
            return []
        needs_whole_rows = node.op in ("product", *GROUP_OPS)
        return [arg.untransposed for arg in node.args if needs_whole_rows or arg.axes != node.axes]

    @cache
    def level(node: Node) -> int:
        if node.op in REDUCTIONS:
            return level(node.args[0]) + 1
        after = [level(arg) + 1 for arg in from_memory(node) if not is_given(arg)]
        beside = [level(arg) for arg in node.args if arg.axes == node.axes]
        return max([delays[node] if node.op == "product" else 0, *after, *beside])

    @cache
    def costly(node: Node) -> bool:
        """Maths on inputs and variables alone is repeated where it is needed; that is cheaper than storing it."""
        return node.op in EXPENSIVE_OPS or any(costly(arg) for arg in node.args if arg.axes == node.axes)

    stages: dict[tuple[int, Axes], Stage] = {}

    def stage_of(node: Node, delay: int = 0) -> Stage:
        key = (max(level(node), delay), node.axes)
        return stages.setdefault(key, Stage(*key))

    values = {t: v if v.axes == t.axes else Node("copy", (v,), t.axes) for t, v in program.items()}
    for node in walk(values.values()):  # arguments first, so that a long chain needs no deep recursion
        level(node)
    computed_once: set[Node] = set()  # never computed a second time, however cheap
    for target, value in values.items():
        if target in held and delays[target] > level(value):
            value = copy(value) if is_given(value) else value
            stage_of(value).stores[value] = value
            computed_once.add(value)
        stage_of(value, delays[target]).stores[target] = value
    for node in walk(values.values(), stop=lambda node: node.on_host):
        if node.op == SELECTION:
            computed_once.add(node.args[0])  # it will be compared with its own k-th largest, to the bit
        if node.op in REDUCTIONS:
            stage_of(node.args[0]).reductions.append(node)
        for arg in from_memory(node):
            if not is_given(arg):
                stage_of(arg).stores[arg] = arg

    ordered = sorted(stages.values(), key=lambda stage: stage.level)
    home: dict[Node, Stage] = {}

    def fill(stage: Stage, node: Node) -> None:
        if node in stage.loads or node in stage.nodes:
            return
        if node.axes != stage.axes or is_given(node) or node.op == "input":
            stage.loads.append(node)
        elif node in home and (costly(node) or node in computed_once):
            home[node].stores[node] = node
            stage.loads.append(node)
        else:
            if node.op == SELECTION:
                fill(stage, node.args[1])  # k; the matrix is read from memory
            elif node.op not in ("product", *REDUCTIONS, *GROUP_OPS):
                for arg in node.args:
                    fill(stage, arg)
            stage.nodes.append(node)
            home.setdefault(node, stage)

    for stage in ordered:
        for root in [*stage.stores.values(), *(reduction.args[0] for reduction in stage.reductions)]:
            fill(stage, root)
    return ordered
