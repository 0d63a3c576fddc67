"""Cut a stage's epilogue into numexpr expressions: one for each value that has to reach memory."""

import math
from dataclasses import dataclass

from deeppre.plan.evaluate import SIGMOID_LIMIT
from deeppre.plan.graph import EXPENSIVE_OPS, Node, as_node, walk
from deeppre.plan.stages import Stage

# numexpr widens float32 to float64 at a decimal literal and in its own `minimum` and `maximum`; these forms have none.
FORMS = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "negative": "(-{0})",
    "absolute": "abs({0})",
    "minimum": "where({0} > {1}, {1}, {0})",
    "maximum": "where({0} < {1}, {1}, {0})",
    "less": "where({0} < {1}, {2}, {3})",
    "exp": "exp({0})",
    "log": "log({0})",
    "sqrt": "sqrt({0})",
    "inverse_sqrt": "(1 / sqrt({0}))",
    "sigmoid": "(1 / (1 + exp(-{0})) + {1})",  # a floor keeps clear of subnormal numbers more cheaply than clipping
    "rint": "floor({0} + {1})",
    "copy": "{0}",
}
EXTRA_ARGUMENTS = {
    "rint": (as_node(0.5),),
    "less": (as_node(1), as_node(0)),
    "sigmoid": (as_node(math.exp(-SIGMOID_LIMIT)),),
}


@dataclass(frozen=True)
class Pass:
    """`out = text`, whose names a0, a1, ... stand for the operands."""

    out: Node
    text: str
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Epilogue:
    passes: list[Pass]
    stores: dict[Node, Node]  # those that no pass makes in place


def fuse(stage: Stage) -> Epilogue:
    ready = {*stage.loads, *(node for node in stage.nodes if node.op in EXPENSIVE_OPS)}
    reduced = {reduction.args[0] for reduction in stage.reductions}
    needed = {*stage.stores.values(), *reduced}

    def under(root: Node, known: set[Node]) -> list[Node]:
        return walk(root.args, stop=known.__contains__)

    for node in reversed(stage.nodes):  # numexpr's arithmetic costs more than a store, so nothing is computed twice
        if node not in ready and sum(node in under(root, ready | needed) for root in needed - ready) > 1:
            needed.add(node)
    kept = [node for node in stage.nodes if node in needed - ready]
    known, stores = {*ready, *kept}, dict(stage.stores)
    places: dict[Node, Node] = {}
    passes = []
    for position, value in enumerate(kept):
        targets = [target for target, stored in stores.items() if stored is value]
        read_later = reduced.union(*(under(later, known) for later in kept[position + 1 :]))
        if len(targets) == 1 and value not in reduced and targets[0] not in read_later:
            places[value] = targets[0]
            del stores[targets[0]]
        text, operands = _expression(value, known)
        passes.append(Pass(places.get(value, value), text, tuple(places.get(node, node) for node in operands)))
    return Epilogue(passes, stores)


def _expression(root: Node, known: set[Node]) -> tuple[str, list[Node]]:
    """numexpr finds the repeated parts of a text and computes them once."""
    names: dict[Node, str] = {}

    def text(node: Node) -> str:
        if node is not root and (node in known or node.on_host):
            return names.setdefault(node, f"a{len(names)}")
        return FORMS[node.op].format(*map(text, node.args + EXTRA_ARGUMENTS.get(node.op, ())))

    return text(root), list(names)
