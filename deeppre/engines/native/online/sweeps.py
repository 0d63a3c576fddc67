"""The kernel that passes over weights: it updates a tile, and multiplies each row by it while it is in registers.

Weights lie as `[strip][vector][unit][lane]`: a strip is `tile_rows` owned units, and the lanes run along the shared
axis. So a sweep reads memory in order, and one float32 copy serves products in both directions and both precisions.
"""

from collections.abc import Callable, Hashable
from contextlib import ExitStack

from deeppre.engines.native.codegen.builder import F32, I16, I32, Cell, Value
from deeppre.engines.native.codegen.packing import reduce_each
from deeppre.engines.native.codegen.transfers import CACHE_LINE
from deeppre.engines.native.online.kernel import Kernel
from deeppre.engines.native.online.lowering import MOST_ROWS, Sweep, Term
from deeppre.plan.graph import Node
from deeppre.plan.stages import Stage

ROWS_A_TILE = 8  # that ask for the whole of the next one between them
Tile = list[list[Value]]  # [vector][unit]
Factors = Callable[[Value], list[Value]]  # from a row to its values for a strip's units, each in all lanes


def write_sweep(kernel: Kernel, sweep: Sweep) -> None:
    """The task is (first unit, end, where the term's result goes in the thread's buffers of even steps)."""
    _SweepWriter(kernel, sweep).write()


class _SweepWriter:
    def __init__(self, kernel: Kernel, sweep: Sweep) -> None:
        self.kernel, self.code, self.sweep, self.units = kernel, kernel.code, sweep, kernel.isa.tile_rows
        lowering, update, term, ago = kernel.lowering, sweep.update, sweep.term, int(sweep.late)
        self.multiplier = kernel.isa.multipliers[lowering.precision]
        self.group = self.multiplier.group
        self.strides = {axis: kernel.word("stride", axis) for axis in (sweep.owned, sweep.shared)}
        least = self.group * self.code.lanes
        self.width = (kernel.word("size", sweep.shared) + (least - 1)) & -least
        self.starts: dict[Hashable, Value] = {}
        if update:
            self.scalars = kernel.broadcasts(update, ago)
            for node in (node for node in (*update.loads, *update.stores) if node not in self.scalars):
                self.starts[node] = kernel.weights(node) if node.is_matrix else kernel.buffer(node.untransposed, ago)
            self.starts |= {node: kernel.buffer(lowering.operand(node, 0), ago) for node in update.operands}
        if term:
            self.starts[term.weights] = kernel.weights(term.weights)
            self.operand = kernel.buffer(lowering.operand(term.rows, 1))
            self.result = kernel.own + kernel.task.word(3) + (kernel.shift() if sweep.partial else 0)
            self.dots = self.code.local(self.code.floats, MOST_ROWS * self.units)

    def write(self) -> None:
        code, kernel, sweep, term = self.code, self.kernel, self.sweep, self.sweep.term
        zero = code.value(0.0, code.floats)
        if term and sweep.partial:
            with kernel.rows(term.axes[0]) as row, code.loop(0, self.width, code.lanes) as column:
                self._at(self.result, row, column).store(zero)
        with code.loop(kernel.task.word(1), kernel.task.word(2), self.units) as unit:
            if term and not sweep.partial:
                with kernel.rows(term.axes[0]) as row:
                    code.group(self._dots(row)).store(zero)
            self._strip(unit)
            if term and not sweep.partial:
                with kernel.rows(term.axes[0]) as row:
                    totals = reduce_each([place.load(code.floats) for place in self._dots(row)], Value.__add__)
                    (self.result + row * self.strides[sweep.owned] + unit * 4).store(totals.shuffle(range(self.units)))

    def _strip(self, unit: Value) -> None:
        """One row's factors stay in registers for the whole strip. Several rows get a wider tile instead.

        A call's first step has no update waiting. That is a branch, and not a second kernel, so that cutting a run
        into calls cannot change a rounding.
        """
        code, update, term, lanes = self.code, self.sweep.update, self.sweep.term, self.code.lanes
        operands = update.operands if update else []
        factors = {a: self._factors(self.starts[a] + unit * 4, self.units) for a in operands if self._is_owned(a)}
        multiply = self._multiplication(term, unit) if term else None
        done = code.value(0)
        for vectors in (1,) if self.kernel.single else dict.fromkeys((self.kernel.isa.tile_vectors, 2, 1)):
            span = vectors * self.group * lanes
            end = self.width - (self.width - done) % span
            with code.loop(done, end, span) as first:
                if update:
                    part = vectors if len(update.products) == 1 else 1  # their sums must fit in the registers
                    with ExitStack() as nesting:
                        if term:
                            nesting.enter_context(code.when(self.kernel.step.compare(">", 0)))
                        at = first
                        if part * lanes < span:
                            at = nesting.enter_context(code.loop(first, first + span, part * lanes))
                        self._update(update, unit, [at + n * lanes for n in range(part)], factors)
                if multiply:
                    multiply([first + n for n in range(0, span, lanes)])
            done = end

    def _update(self, stage: Stage, unit: Value, columns: list[Value], factors: dict[Node, Factors]) -> None:
        code = self.code
        nothing = code.value(-0.0, code.floats)  # unlike 0.0, adding it changes no bit, so LLVM leaves it out
        sums = {node: [[Cell(nothing) for _ in range(self.units)] for _ in columns] for node in stage.products}
        for node, cells in sums.items():
            with self.kernel.rows(node.args[0].axes[0], self.group) as row:
                for term in node.terms:
                    shared, owned = sorted(term, key=self._is_owned)
                    vectors = [self._at(self.starts[shared], row, column).load(code.floats) for column in columns]
                    for n, factor in enumerate(factors[owned](row)):
                        for line, vector in zip(cells, vectors, strict=True):
                            line[n].set(self.multiplier.step(line[n].get(), factor, vector))

        def load(node: Node, column: Value, n: int, offset: Value) -> Value:
            if node.is_matrix:
                return (self.starts[node] + offset).load(code.floats)
            if self._is_owned(node.untransposed):
                return (self.starts[node] + (unit + n) * 4).load(F32).splat()
            return (self.starts[node] + column * 4).load(code.floats)

        for v, column in enumerate(columns):
            for n, offset in enumerate(self._offsets(unit, column)):
                values = self.scalars | {node: cells[v][n].get() for node, cells in sums.items()}
                values |= {node: load(node, column, n, offset) for node in stage.loads if node not in values}
                self.kernel.compute(stage, values)
                for target, value in stage.stores.items():
                    (self.starts[target] + offset).store(values[value])

    def _multiplication(self, term: Term, unit: Value) -> Callable[[list[Value]], None]:
        """A function that takes the strip's weights in some columns into every row's sums."""
        code, group, step = self.code, self.group, self.multiplier.step

        def weights(columns: list[Value]) -> Tile:
            return [
                [(self.starts[term.weights] + at).load(code.floats) for at in self._offsets(unit, c)] for c in columns
            ]

        def look_ahead(columns: list[Value], row: Value) -> None:
            """Each row asks for a part of the next tile, which then arrives while this one is multiplied."""
            size = len(columns) * self.units * self.kernel.vector_bytes
            part = self.starts[term.weights] + self._offsets(unit, columns[0])[0] + size + row * (size // ROWS_A_TILE)
            if not self.kernel.single:
                for line in range(0, size // ROWS_A_TILE, CACHE_LINE):
                    (part + line).prefetch()

        def over_shared(columns: list[Value]) -> None:
            tile = weights(columns)
            if group > 1:
                tile = [
                    [_bfloat16(a, b, False) for a, b in zip(*tile[v : v + 2], strict=True)]
                    for v in range(0, len(tile), 2)
                ]
            with self.kernel.rows(term.axes[0]) as row:
                look_ahead(columns, row)
                vectors = [self._at(self.operand, row, column, group).load(code.floats) for column in columns[::group]]
                for n, place in enumerate(self._dots(row)):
                    total = place.load(code.floats)
                    for line, vector in zip(tile, vectors, strict=True):
                        total = step(total, line[n], vector)
                    place.store(total)

        def over_owned(columns: list[Value]) -> None:
            tile = weights(columns)
            if group > 1:
                tile = [[_bfloat16(a, b, True) for a, b in zip(line[::2], line[1::2], strict=True)] for line in tile]
            with self.kernel.rows(term.axes[0]) as row:
                look_ahead(columns, row)
                places = [self._at(self.result, row, column) for column in columns]
                totals = [place.load(code.floats) for place in places]
                for n, factor in enumerate(factors(row)):
                    totals = [step(total, line[n], factor) for line, total in zip(tile, totals, strict=True)]
                code.group(places).store(code.group(totals))

        if not self.sweep.partial:
            return over_shared
        factors = self._factors(self.operand + unit * (4 // group), self.units // group)
        return over_owned

    def _factors(self, start: Value, count: int) -> Factors:
        def of_row(row: Value) -> list[Value]:
            first = start + row * self.strides[self.sweep.owned]
            return [(first + 4 * n).load(F32).splat() for n in range(count)]

        if not self.kernel.single:
            return of_row
        only = of_row(self.code.value(0))
        return lambda _: only

    def _offsets(self, unit: Value, column: Value) -> list[Value]:
        """Of the weights of a strip's units, for the vector that starts at this column."""
        corner = unit * self.strides[self.sweep.shared] + column * (4 * self.units)
        return [corner + n * self.kernel.vector_bytes for n in range(self.units)]

    def _at(self, start: Value, row: Value, column: Value, per_lane: int = 1) -> Value:
        return start + row * self.strides[self.sweep.shared] + column * (4 // per_lane)

    def _dots(self, row: Value) -> list[Value]:
        """Where a row's sums along the shared axis gather, lane by lane, for each unit of the strip."""
        return [self.dots + (row * self.units + n) * self.kernel.vector_bytes for n in range(self.units)]

    def _is_owned(self, node: Node) -> bool:
        return node.axes[1] == self.sweep.owned


def _bfloat16(first: Value, second: Value, side_by_side: bool) -> Value:
    """Two vectors rounded into one: lane by lane, or one after the other."""
    lanes = first.code.lanes
    high_halves = range(1, 4 * lanes, 2)
    order = [high_halves[n // 2 + n % 2 * lanes] for n in range(2 * lanes)] if side_by_side else high_halves
    first, second = ((vector.view(I32) + 0x8000).view(I16, 2) for vector in (first, second))
    return first.shuffle(order, second).view(F32)
