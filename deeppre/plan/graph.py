"""Symbolic arrays: maths written in array notation records a graph of `Node`s.

Axes have names and no sizes, so one graph, and one compilation of it, serves every shape. A matrix has axes
`(a, b)`, a vector `(None, a)`, a scalar `(None, None)`; they broadcast as in NumPy, and `vector.T` is a column.
Equal expressions are the same object, which removes common subexpressions and makes nodes cheap dictionary keys.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

ROWS = "rows"  # the axis along which a batch's examples lie
Axes = tuple[str | None, str | None]
SCALAR: Axes = (None, None)
REDUCTIONS = ("sum", "max")
SELECTION = "kth_largest"
TOP_K = "top_k"
RANDOM_OPS = ("uniform", "dither")
GROUP_OPS = ("softmax", "categorical")
EXPENSIVE_OPS = ("product", SELECTION, *REDUCTIONS, *RANDOM_OPS, *GROUP_OPS)  # all that is not elementwise arithmetic


@dataclass(frozen=True)
class Groups:
    """Runs of columns that fill a matrix's width. A plan's listing omits their sizes, so they compile nothing."""

    sizes: tuple[int, ...] = field(repr=False)
    stream: int = 0  # of a sample's random numbers


class Node:
    """One value. `attr` is a leaf's name, number or stream, a product's precision, or a reduction's axis."""

    op: str
    args: tuple[Node, ...]
    axes: Axes
    attr: Any
    on_host: bool  # made of settings and constants alone, so known before the step runs

    _known: ClassVar[weakref.WeakValueDictionary[tuple[Any, ...], Node]] = weakref.WeakValueDictionary()
    _lock = threading.Lock()

    def __new__(cls, op: str, args: tuple[Node, ...], axes: Axes, attr: Any = None) -> Node:
        fresh = super().__new__(cls)
        fresh.op, fresh.args, fresh.axes, fresh.attr = op, args, axes, attr
        if args:
            fresh.on_host = axes == SCALAR and all(arg.on_host for arg in args)
        else:
            fresh.on_host = op in ("setting", "constant")
        with cls._lock:
            return cls._known.setdefault((op, args, axes, attr), fresh)

    def __repr__(self) -> str:
        return f"{self.op}[{self.attr}]" if self.attr is not None else self.op

    def __add__(self, other: Node | float) -> Node:
        other = as_node(other)
        if self.op == other.op == "product" and _form(self) == _form(other):
            return Node("product", self.args + other.args, self.axes, self.attr)  # one accumulation
        if self.equals(0):
            return other
        return self if other.equals(0) else elementwise("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        other = as_node(other)
        if self.op == other.op == "product":
            negated = tuple(operand for left, right in other.terms for operand in (left, -right))
            return self + Node("product", negated, other.axes, other.attr)
        return self if other.equals(0) else elementwise("subtract", self, other)

    def __mul__(self, other: Node | float) -> Node:
        other = as_node(other)
        if self.equals(1) or other.equals(0):
            return other
        return self if other.equals(1) or self.equals(0) else elementwise("multiply", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        other = as_node(other)
        if other.on_host and not self.on_host:
            return self * (1 / other)  # the host divides once, and the kernel multiplies
        return self if other.equals(1) else elementwise("divide", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Node:
        return as_node(other) - self

    def __rtruediv__(self, other: float) -> Node:
        return as_node(other) / self

    def __neg__(self) -> Node:
        return elementwise("negative", self)

    def __abs__(self) -> Node:
        return elementwise("absolute", self)

    def __lt__(self, other: Node | float) -> Node:
        """1 where true, else 0."""
        return elementwise("less", self, other)

    def __matmul__(self, other: Node) -> Node:
        if self.axes[1] != other.axes[0] or None in (*self.axes, *other.axes):
            raise TypeError(f"cannot multiply axes {self.axes} by {other.axes}")
        return Node("product", (self.untransposed, other.untransposed), (self.axes[0], other.axes[1]), "float32")

    @property
    def T(self) -> Node:
        if self.axes == SCALAR or self.op == "transpose":
            return self.untransposed
        return Node("transpose", (self,), (self.axes[1], self.axes[0]))

    @property
    def untransposed(self) -> Node:
        return self.args[0] if self.op == "transpose" else self

    @property
    def is_matrix(self) -> bool:
        return None not in self.axes

    @property
    def terms(self) -> list[tuple[Node, Node]]:
        """A product's (left, right) pairs. It is the sum of their products; axis names say which are transposed."""
        return list(zip(self.args[::2], self.args[1::2], strict=True))

    def summed_position(self, operand: Node) -> int:
        """Which of the operand's two axes this product sums over."""
        return int(operand.axes[0] in self.axes)

    def equals(self, number: float) -> bool:
        return self.op == "constant" and self.attr == number

    def sum(self, axis: int) -> Node:
        """A matrix gives a vector; a vector, along axis 1, a scalar."""
        return self._reduce("sum", axis)

    def max(self, axis: int) -> Node:
        return self._reduce("max", axis)

    def kth_largest(self, k: Node) -> Node:
        """Of each row of a matrix, as a vector. `k` is a setting, a whole number from 1 to the width.

        Equal values count one by one. A row that holds a NaN gives some value or other.
        """
        if not self.is_matrix or self.op == "transpose" or not k.on_host:
            raise TypeError("kth_largest takes a matrix, not transposed, and a setting")
        return Node(SELECTION, (self, k), (None, self.axes[0]))

    def top_k(self, k: Node) -> Node:
        """Each row's `k` largest values, and zeros elsewhere. `plan/sparse.py` can keep just those `k`."""
        return Node(TOP_K, (self, k), self.axes)

    def softmax(self, sizes: tuple[int, ...]) -> Node:
        """Of a matrix, within each run of so many columns."""
        return Node("softmax", (self,), self.axes, Groups(sizes))

    def categorical(self, sizes: tuple[int, ...], stream: int) -> Node:
        """A sample of `softmax`: exactly one 1 in each run."""
        return Node("categorical", (self,), self.axes, Groups(sizes, stream))

    def mean(self) -> Node:
        """Each column's mean over the rows that this batch really has, or over another axis that a setting counts."""
        return self.sum(0) / setting(self.axes[0] or ROWS)

    def clip(self, low: Node | float, high: Node | float) -> Node:
        return minimum(maximum(self, low), high)

    def within(self, low: Node | float, high: Node | float) -> Node:
        """The same values, with a promise about their range that lets them be rounded to 8 bits more finely."""
        return Node("within", (self, as_node(low), as_node(high)), self.axes)

    def _reduce(self, op: str, axis: int) -> Node:
        return self if self.equals(0) else Node(op, (self,), (None, self.axes[1 - axis]), axis)


Program = Mapping[Node, Node]
"""The new value of each variable or output. All values are computed from the variables as they were before."""


def _form(product: Node) -> tuple[object, ...]:
    """Products of one form read their operands in the same way, so that an engine can add them up in one loop."""
    return product.axes, product.attr, product.args[0].axes, product.args[1].axes


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else Node("constant", (), SCALAR, float(value))


def elementwise(op: str, *values: Node | float) -> Node:
    args = tuple(map(as_node, values))
    rows, columns = ({arg.axes[position] for arg in args} - {None} for position in (0, 1))
    if len(rows) > 1 or len(columns) > 1 or any(arg.is_matrix and arg.op == "transpose" for arg in args):
        raise TypeError(f"cannot {op} axes {[arg.axes for arg in args]}; only products take a transposed matrix")
    if rows and not columns:  # maths on columns is done on the vectors, so that it has one form
        return elementwise(op, *(arg.T for arg in args)).T
    return Node(op, args, (next(iter(rows), None), next(iter(columns), None)))


def batch(name: str, axis: str) -> Node:
    """Rows of the caller's array, which are gathered and converted to floating point as they are read."""
    return Node("input", (), (ROWS, axis), name)


def output(name: str, axis: str) -> Node:
    """Rows of the caller's array that a program fills."""
    return Node("output", (), (ROWS, axis), name)


def variable(name: str, axes: Axes) -> Node:
    """State that lasts from step to step. It starts at zero."""
    return Node("variable", (), axes, name)


def setting(name: str) -> Node:
    """A number that the caller gives for each step; changing it compiles nothing."""
    return Node("setting", (), SCALAR, name)


def uniform(like: Node, stream: int) -> Node:
    """Independent random numbers from [0, 1)."""
    return Node("uniform", (), like.axes, stream)


def dither(like: Node, stream: int) -> Node:
    """Random numbers from [-0.5, 0.5) that are only independent in pairs: enough for rounding, and much cheaper."""
    return Node("dither", (), like.axes, stream)


def _function(op: str) -> Callable[..., Node]:
    return lambda *values: elementwise(op, *values)


sigmoid, exp, sqrt, inverse_sqrt, rint, minimum, maximum, copy = map(
    _function, ("sigmoid", "exp", "sqrt", "inverse_sqrt", "rint", "minimum", "maximum", "copy")
)
log = _function("log")  # of positive numbers only
STEP = setting("step")  # counts from 1
BATCH_ROWS = setting(ROWS)  # fewer than the batch size in a short batch


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """Every node under the roots once, arguments first. Nodes at which `stop` holds are listed but not entered."""
    seen: dict[Node, None] = {}
    waiting = [(root, False) for root in roots][::-1]  # no recursion: a long Gibbs chain is thousands of nodes deep
    while waiting:
        node, entered = waiting.pop()
        if entered:
            seen[node] = None
        elif node not in seen:
            waiting.append((node, True))
            if not stop(node):
                waiting += [(arg, False) for arg in reversed(node.args)]
    return list(seen)
