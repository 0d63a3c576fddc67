"""Give a program's products their precision, and add the programs that a narrow precision needs beside it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from deeppre.plan.graph import TOP_K, Node, Program, as_node, copy, variable, walk
from deeppre.plan.quantization import Quantizer

EXACT = ("float32", "float64")
BFLOAT16_ERROR = 0.0017  # the root mean square of its relative rounding error


@dataclass(frozen=True)
class Probe:
    """Where rounding is measured."""

    target: Node
    reconstruction: Node  # without any sampling
    # Left operands, in the target's units, that are subtracted from each other only after rounding. Their own rounding
    # goes straight into the gradient, even while the weights are too small to pass it on to the reconstruction.
    subtracted: tuple[Node, ...] = ()


def _rewriter(product: Callable[[Node, Callable[[Node], Node]], Node]) -> Callable[[Node], Node]:
    """A function that rebuilds a graph with each product replaced, top-k made dense, and no promises about ranges."""

    done: dict[Node, Node] = {}

    def rewrite(root: Node) -> Node:
        for node in walk([root], stop=done.__contains__):
            if node in done:
                continue
            if node.op == "product":
                done[node] = product(node, rewrite)
            elif node.op == TOP_K:  # values that tie with the k-th largest stay
                values, k = done[node.args[0]], node.args[1]
                done[node] = values * (1 - (values < values.kth_largest(k).T))
            else:
                args = tuple(done[arg] for arg in node.args)
                done[node] = args[0] if node.op == "within" else Node(node.op, args, node.axes, node.attr)
        return done[root]

    return rewrite


def _retyped(precision: str) -> Callable[[Node], Node]:
    return _rewriter(lambda node, rewrite: Node("product", tuple(map(rewrite, node.args)), node.axes, precision))


def _occasional_product(node: Node, rewrite: Callable[[Node], Node]) -> Node:
    # Transposed weights are copied first, or engines would keep a float32 transpose up to date at every step.
    operands = (copy(a) if a.op == "variable" and node.summed_position(a) else rewrite(a) for a in node.args)
    return Node("product", tuple(operands), node.axes, "float32")


def with_precision(program: Program, precision: str) -> Program:
    """The program with the operands of its products in float32, float64 or bfloat16."""
    rewrite = _retyped(precision)
    return {target: rewrite(value) for target, value in program.items()}


def inference_programs(
    step: Program, precision: str, unsigned_left: bool, exact_weights: Collection[Node] = ()
) -> dict[str, Program]:
    """The "step" of a program whose weights do not change, and in int8 "prime", which rounds them once.

    Products with `exact_weights` stay in float32.
    """
    if precision in EXACT:
        return {"step": with_precision(step, precision)}
    quantizer = Quantizer(step, _retyped("float32"), unsigned_left)

    def product(node: Node, rewrite: Callable[[Node], Node]) -> Node:
        is_exact = node.args[1] in exact_weights
        if precision == "int8" and not is_exact:
            return quantizer.product(node, rewrite)
        return Node("product", tuple(map(rewrite, node.args)), node.axes, "float32" if is_exact else precision)

    rounded = _rewriter(product)
    programs: dict[str, Program] = {"step": {target: rounded(value) for target, value in step.items()}}
    return programs | {"prime": quantizer.priming()} if precision == "int8" else programs


def training_programs(
    step: Program, probe: Probe, precision: str, unsigned_left: bool = True, beside: Mapping[str, Program] | None = None
) -> dict[str, Program]:
    """The programs that train in this precision. They share their variables.

    - "step": one update.
    - "check", below float32: reconstructs a batch both ways, and sets "rounding_error" to the column sums of
      `(rounded - exact)^2` and "exact_error" to those of `(exact - target)^2`.
    - "prime", in int8: sets the scales from a float32 pass over a batch. It runs after weights are written.

    `unsigned_left` says whether the engine's 8-bit instruction takes its left operand unsigned. The programs `beside`
    the step keep their names, and multiply by its rounded weights.
    """
    given = {"step": step, **(beside or {})}
    if precision in EXACT:
        return {name: with_precision(program, precision) for name, program in given.items()}
    exact = _rewriter(_occasional_product)
    quantizer = Quantizer(step, exact, unsigned_left) if precision == "int8" else None
    rounded = _rewriter(quantizer.product) if quantizer else _retyped(precision)
    programs: dict[str, Program] = {
        name: {target: rounded(value) for target, value in program.items()} for name, program in given.items()
    }
    if quantizer:
        rounded(probe.reconstruction)  # it may have operands of its own
        programs |= {"step": {**programs["step"], **quantizer.state_updates(rounded)}, "prime": quantizer.priming()}
    truth = exact(probe.reconstruction)
    gaps = [quantizer.rounding_of(a, rounded) if quantizer else exact(a) * BFLOAT16_ERROR for a in probe.subtracted]
    sums = {
        "rounding_error": [rounded(probe.reconstruction) - truth, *gaps],
        "exact_error": [truth - exact(probe.target)],
    }
    programs["check"] = {
        variable(name, (None, truth.axes[1])): sum(((gap * gap).sum(0) for gap in parts), as_node(0))
        for name, parts in sums.items()
    }
    return programs
