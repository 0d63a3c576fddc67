"""Rewrite products to take 8-bit operands. Scales, centres and rounded weights become ordinary maths and state.

After this an engine needs only to multiply whole numbers: on the left 0 to 255 (or -128 to 127), on the right -127
to 127. Rounding errors are kept from adding up coherently by centring: with `m` the running mean of the columns of `a`,

    a @ W    =  (a - m) @ W   + m @ W              the first term in 8 bits, the second in float32
    a.T @ d  =  (a - m).T @ d + m.T * d.sum(0)
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from deeppre.plan.graph import (
    BATCH_ROWS,
    SCALAR,
    Node,
    Program,
    as_node,
    dither,
    exp,
    maximum,
    rint,
    variable,
)

Rewrite = Callable[[Node], Node]

MEMORY_ROWS = 2000  # running means and maxima forget over about this many rows
ERROR_HEADROOM = 2.0  # over the running maximum
WEIGHT_HEADROOM = 1.125  # over the last step's maximum
TINY = 1e-20  # keeps scales finite when everything is zero
FIRST_STREAM = 1000  # clear of the streams that models draw from
BINARY_OPS = ("less", "categorical")
KEEP = exp(-BATCH_ROWS / MEMORY_ROWS)
ONE, ZERO = as_node(1), as_node(0)


def _bounds(node: Node) -> tuple[Node, Node] | None:
    if node.op == "within":
        return node.args[1], node.args[2]
    return (ZERO, ONE) if node.op in ("sigmoid", "softmax", *BINARY_OPS) else None


@dataclass(frozen=True, eq=False)
class QuantizationGrid:
    """The levels of a left operand, `value = low + spacing * (level - first)`, and the state of its running mean."""

    low: Node
    spacing: Node
    scale: Node  # 1 / spacing
    first: int
    mean: Node | None  # errors have none: they are centred already
    operand: Node | None  # whose mean it is


@dataclass(frozen=True, eq=False)
class QuantizedWeights:
    """Weights as one product reads them: `a @ weights = (levels of a) @ levels * spacing + correction`."""

    weights: Node
    grid: QuantizationGrid
    levels: Node
    spacing: Node
    correction: Node
    scale: Node  # for the next rounding


class Quantizer:
    """Rewrites the products of one training step, and remembers the state that they need."""

    def __init__(self, step: Program, exact: Rewrite, unsigned_left: bool) -> None:
        self.step, self.exact = step, exact
        self.first = 0 if unsigned_left else -128
        self.error_grid = QuantizationGrid(as_node(-128), ONE, ONE, self.first, None, None)
        self.grids: dict[tuple[str | None, Node, Node], QuantizationGrid] = {}
        self.errors: dict[Node, tuple[Node, Node, Node]] = {}  # the variables peak, scale and spacing of each
        self.weights: dict[tuple[Node, QuantizationGrid, str | None], QuantizedWeights] = {}
        self.fixed: dict[Node, Node] = {}

    def product(self, node: Node, rewrite: Rewrite) -> Node:
        total = ZERO
        over_batch: dict[tuple[QuantizationGrid, Node, Node], list[tuple[Node, Node, Node]]] = defaultdict(list)
        for left, right in node.terms:
            levels, grid, gain = self._left(left, rewrite)
            if right.op == "variable":
                rounded = self._quantized_weights(right, grid, node.axes[1])
                whole = Node("product", (levels, rounded.levels), node.axes, "int8")
                total += (whole * rounded.spacing + rounded.correction) * gain
            elif left.axes[0] == right.axes[0]:  # over the batch, or over an RBM's chains
                right_levels, spacing = self._right(right, rewrite)
                over_batch[grid, gain, spacing].append((levels, right_levels, rewrite(right)))
            else:
                raise TypeError("an 8-bit product must have weights on its right or sum over the batch")
        for (grid, gain, spacing), terms in over_batch.items():  # terms on equal scales share one accumulation
            whole = Node("product", tuple(levels for term in terms for levels in term[:2]), node.axes, "int8")
            mean = self._running_mean(grid, rewrite)
            level_sums = sum((term[1].sum(0) for term in terms), ZERO)
            exact_sums = sum((term[2].sum(0) for term in terms), ZERO)
            centred = whole - self._level_of(mean, grid).T * level_sums
            total += centred * (grid.spacing * gain * spacing).T + mean.T * exact_sums
        return total

    def state_updates(self, rewrite: Rewrite) -> Program:
        """What each step must also do: follow the means and maxima, and round the new weights."""
        program = {g.mean: self._running_mean(g, rewrite) for g in self.grids.values() if g.mean}
        for error, (peak, _, _) in self.errors.items():
            program |= self._error_state(error, maximum(peak * KEEP, abs(rewrite(error)).max(0).max(1)))
        for rounded in self.weights.values():
            weights = rewrite(self.step.get(rounded.weights, rounded.weights))
            program |= self._weight_state(rounded, weights, self._running_mean(rounded.grid, rewrite), rounded.scale)
        return program

    def priming(self) -> Program:
        """The same state, from nothing but the weights and a float32 pass over one batch."""
        means = {g: self.exact(g.operand).mean() for g in self.grids.values() if g.operand}
        program = {**self.fixed, **{grid.mean: mean for grid, mean in means.items() if grid.mean}}
        for error in self.errors:
            program |= self._error_state(error, abs(self.exact(error)).max(0).max(1))
        for rounded in self.weights.values():
            program |= self._weight_state(rounded, rounded.weights, means.get(rounded.grid, ZERO), None)
        return program

    def rounding_of(self, operand: Node, rewrite: Rewrite) -> Node:
        """What a left operand gains by being rounded."""
        levels, grid, gain = self._left(operand, rewrite)
        return ((levels - grid.first) * grid.spacing + grid.low) * gain - rewrite(operand)

    def _left(self, operand: Node, rewrite: Rewrite) -> tuple[Node, QuantizationGrid, Node]:
        """Levels, their grid, and a factor on the whole product."""
        bounds = _bounds(operand)
        if bounds is None:
            levels, spacing = self._error(operand, rewrite)
            return levels + (self.first + 128), self.error_grid, spacing
        key = (operand.axes[1], *bounds)  # data and its reconstruction share a grid, and so the rounded weights
        if key not in self.grids:
            name, spacing = f"grid{len(self.grids)}", maximum(bounds[1] - bounds[0], TINY) / 255
            mean = variable(f"{name}.mean", (None, operand.axes[1]))
            low, spacing, scale = (
                self._fix(f"{name}.{part}", value)
                for part, value in {"low": bounds[0], "spacing": spacing, "scale": 1 / spacing}.items()
            )
            self.grids[key] = QuantizationGrid(low, spacing, scale, self.first, mean, operand)
        grid = self.grids[key]
        level = (rewrite(operand) - grid.low) * grid.scale
        if operand.op not in BINARY_OPS:  # zeros and ones land on levels as they are
            level = rint(level.clip(0, 255) if operand.op == "within" else level)
        return level + self.first, grid, ONE

    def _right(self, operand: Node, rewrite: Rewrite) -> tuple[Node, Node]:
        """Signed levels and their spacing."""
        magnitude = operand.args[0] if operand.op == "negative" else operand
        if _bounds(magnitude) == (ZERO, ONE):
            return rint(rewrite(operand) * 127), as_node(1 / 127)
        return self._error(operand, rewrite)

    def _error(self, operand: Node, rewrite: Rewrite) -> tuple[Node, Node]:
        """Most errors are far below one level, so they are rounded at random, which keeps their sums unbiased."""
        if operand not in self.errors:
            name = f"error{len(self.errors)}"
            peak, scale, spacing = (variable(f"{name}.{part}", SCALAR) for part in ("peak", "scale", "spacing"))
            self.errors[operand] = peak, scale, spacing
        _, scale, spacing = self.errors[operand]
        noise = dither(operand, FIRST_STREAM + list(self.errors).index(operand))
        return rint((rewrite(operand) * scale + noise).clip(-127, 127)), spacing

    def _error_state(self, error: Node, peak: Node) -> dict[Node, Node]:
        spacing = maximum(peak, TINY) * (ERROR_HEADROOM / 127)
        return dict(zip(self.errors[error], (peak, 1 / spacing, spacing), strict=True))

    def _quantized_weights(self, weights: Node, grid: QuantizationGrid, outputs: str | None) -> QuantizedWeights:
        if (key := (weights, grid, outputs)) not in self.weights:
            name = f"{weights.attr}.rounded{len(self.weights)}"
            vectors = (variable(f"{name}.{part}", (None, outputs)) for part in ("spacing", "correction", "scale"))
            self.weights[key] = QuantizedWeights(weights, grid, variable(name, weights.axes), *vectors)
        return self.weights[key]

    def _weight_state(
        self, rounded: QuantizedWeights, weights: Node, mean: Node, scale: Node | None
    ) -> dict[Node, Node]:
        """Round `weights` with `scale`, or, when priming, with the scale that their own maxima give."""
        summed = int(weights.axes[0] == rounded.scale.axes[1])
        grid = rounded.grid if scale else self._unfixed(rounded.grid)

        def along(vector: Node, position: int) -> Node:
            return vector.T if position == 0 else vector

        # A spacing that differs from input to input is folded into the weights, and a common one into the result.
        own_spacing, common_spacing = (ONE, grid.spacing) if grid.spacing.axes == SCALAR else (grid.spacing, ONE)
        folded = weights * along(own_spacing, summed)
        next_scale = (127 / WEIGHT_HEADROOM) / maximum(abs(folded).max(summed), TINY)
        scale = scale or next_scale
        levels = rint((folded * along(scale, 1 - summed)).clip(-127, 127))
        spacing = common_spacing / scale
        exact_part = (weights * along(mean, summed)).sum(summed)
        rounded_part = (levels * along(self._level_of(mean, grid), summed)).sum(summed)
        return {
            rounded.levels: levels,
            rounded.spacing: spacing,
            rounded.correction: exact_part - rounded_part * spacing,
            rounded.scale: next_scale,
        }

    def _running_mean(self, grid: QuantizationGrid, rewrite: Rewrite) -> Node:
        if grid.mean is None or grid.operand is None:
            return ZERO
        return grid.mean * KEEP + rewrite(grid.operand).mean() * (1 - KEEP)

    def _level_of(self, value: Node, grid: QuantizationGrid) -> Node:
        if grid is self.error_grid:
            return as_node(self.first + 128)
        return (value - grid.low) * grid.scale + grid.first

    def _fix(self, name: str, value: Node) -> Node:
        """Keep a vector that no step changes as state, so that no step has to wait for it."""
        if value.on_host:
            return value
        self.fixed[variable(name, value.axes)] = value
        return variable(name, value.axes)

    def _unfixed(self, grid: QuantizationGrid) -> QuantizationGrid:
        """The grid in terms of what it is made from, for the program that sets the fixed vectors."""
        if grid is self.error_grid:
            return grid
        low, spacing, scale = (self.fixed.get(part, part) for part in (grid.low, grid.spacing, grid.scale))
        return QuantizationGrid(low, spacing, scale, grid.first, grid.mean, grid.operand)
