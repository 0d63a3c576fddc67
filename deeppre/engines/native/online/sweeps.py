"""The kernel that passes over weights: it updates a tile in registers, and multiplies each row by it while it is there.

Weights lie as `[strip][vector][unit][lane]`: a strip is `tile_rows` owned units, and the lanes run along the shared
axis. So a sweep reads memory in order, and one copy serves products in both directions.
"""

from collections.abc import Callable

from deeppre.engines.native.codegen.builder import F32, Cell, Value
from deeppre.engines.native.codegen.packing import reduce_each
from deeppre.engines.native.online.kernel import Kernel
from deeppre.engines.native.online.lowering import MOST_ROWS, Sweep, Term
from deeppre.plan.graph import Node
from deeppre.plan.stages import Stage

Tile = list[list[Value]]  # [vector][unit]


class SweepWriter:
    """The task is (first unit, end, where the term's result goes in the thread's buffers of even steps)."""

    def __init__(self, kernel: Kernel, sweep: Sweep) -> None:
        self.kernel, self.code, self.sweep, self.units = kernel, kernel.code, sweep, kernel.isa.tile_rows
        update, term, ago = sweep.update, sweep.term, int(sweep.late)
        self.strides = {axis: kernel.word("stride", axis) for axis in (sweep.owned, sweep.shared)}
        self.width = (kernel.word("size", sweep.shared) + (self.code.lanes - 1)) & -self.code.lanes
        self.scalars = kernel.broadcasts(update, ago) if update else {}
        touched = [*update.loads, *update.stores, *(a for p in update.products for a in p.args)] if update else []
        self.starts = {
            node: kernel.weights(node) if node in kernel.lowering.weights else kernel.buffer(node.untransposed, ago)
            for node in touched
            if node not in self.scalars
        }
        if term:
            self.starts[term.weights] = kernel.weights(term.weights)
            self.operand = kernel.buffer(term.rows)
            self.result = kernel.own + kernel.task.word(3) + (kernel.shift() if sweep.partial else 0)
            self.dots = self.code.local(self.code.floats, MOST_ROWS * self.units)

    def write(self) -> None:
        code, kernel, sweep, term = self.code, self.kernel, self.sweep, self.sweep.term
        zero = code.value(0.0, code.floats)
        if term and sweep.partial:
            with kernel.rows(term.axes[0]) as row, code.loop(0, self.width, code.lanes) as column:
                (self.result + row * self.strides[sweep.shared] + column * 4).store(zero)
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
        """One row's factors stay in registers for the whole strip. Several rows get a wider tile instead."""
        code, update, term = self.code, self.sweep.update, self.sweep.term
        products = update.products if update else []
        widest = 1 if self.kernel.single else max(1, self.kernel.isa.tile_vectors // max(1, len(products)))
        factors = {a: self._factors(self.starts[a], unit) for p in products for a in p.args if self._is_owned(a)}
        multiply = self._multiplier(term, unit) if term else None
        strip, done = unit * self.strides[self.sweep.shared], code.value(0)
        for vectors in dict.fromkeys((widest, 1)):
            end = self.width // (vectors * code.lanes) * (vectors * code.lanes)
            with code.loop(done, end, vectors * code.lanes) as first:
                columns = [first + n * code.lanes for n in range(vectors)]
                corners = [strip + column * (4 * self.units) for column in columns]
                offsets = [[corner + n * self.kernel.vector_bytes for n in range(self.units)] for corner in corners]
                tile = self._tile(unit, columns, offsets, factors)
                if multiply:
                    multiply(columns, tile)
            done = end

    def _tile(
        self, unit: Value, columns: list[Value], offsets: Tile, factors: dict[Node, Callable[[Value], list[Value]]]
    ) -> Tile:
        """The term's weights, brought up to date. A call's first step has no update waiting.

        That is a branch, and not a second kernel, so that cutting a run into calls cannot change a rounding.
        """
        code, update, term = self.code, self.sweep.update, self.sweep.term
        if update and not term:
            self._update(update, unit, columns, offsets, factors)
        if not term:
            return []

        def stored() -> Tile:
            return [[(self.starts[term.weights] + at).load(code.floats) for at in line] for line in offsets]

        if not update:
            return stored()
        cells = self._cells(len(columns))
        with code.either(self.kernel.step.compare(">", 0)) as (waiting, first_step):
            with waiting:
                self._fill(cells, self._update(update, unit, columns, offsets, factors)[term.weights])
            with first_step:
                self._fill(cells, stored())
        return [[cell.get() for cell in line] for line in cells]

    def _update(
        self,
        stage: Stage,
        unit: Value,
        columns: list[Value],
        offsets: Tile,
        factors: dict[Node, Callable[[Value], list[Value]]],
    ) -> dict[Node, Tile]:
        """Run the stage on a tile, and give what it stored."""
        code, sums = self.code, {node: self._cells(len(columns)) for node in stage.products}
        for node, cells in sums.items():
            with self.kernel.rows(node.args[0].axes[0]) as row:
                for term in node.terms:
                    shared, owned = sorted(term, key=self._is_owned)
                    vectors = self._vectors(self.starts[shared], row, columns)
                    for n, factor in enumerate(factors[owned](row)):
                        for line, vector in zip(cells, vectors, strict=True):
                            line[n].set(factor * vector + line[n].get())

        def load(node: Node, column: Value, n: int, offset: Value) -> Value:
            if node.is_matrix:
                return (self.starts[node] + offset).load(code.floats)
            if self._is_owned(node.untransposed):
                return (self.starts[node] + (unit + n) * 4).load(F32).splat()
            return (self.starts[node] + column * 4).load(code.floats)

        stored: dict[Node, Tile] = {target: [[] for _ in columns] for target in stage.stores}
        for v, column in enumerate(columns):
            for n, offset in enumerate(offsets[v]):
                values = self.scalars | {node: cells[v][n].get() for node, cells in sums.items()}
                values |= {node: load(node, column, n, offset) for node in stage.loads if node not in values}
                self.kernel.compute(stage, values)
                for target, value in stage.stores.items():
                    (self.starts[target] + offset).store(values[value])
                    stored[target][v].append(values[value])
        return stored

    def _multiplier(self, term: Term, unit: Value) -> Callable[[list[Value], Tile], None]:
        code = self.code

        def over_shared(columns: list[Value], tile: Tile) -> None:
            with self.kernel.rows(term.axes[0]) as row:
                vectors = self._vectors(self.operand, row, columns)
                for n, place in enumerate(self._dots(row)):
                    terms = (line[n] * vector for line, vector in zip(tile, vectors, strict=True))
                    place.store(sum(terms, place.load(code.floats)))

        def over_owned(columns: list[Value], tile: Tile) -> None:
            with self.kernel.rows(term.axes[0]) as row:
                totals = self._vectors(self.result, row, columns)
                for n, factor in enumerate(factors(row)):
                    totals = [line[n] * factor + total for line, total in zip(tile, totals, strict=True)]
                for column, total in zip(columns, totals, strict=True):
                    (self.result + row * self.strides[self.sweep.shared] + column * 4).store(total)

        if not self.sweep.partial:
            return over_shared
        factors = self._factors(self.operand, unit)
        return over_owned

    def _factors(self, start: Value, unit: Value) -> Callable[[Value], list[Value]]:
        """A function that gives a row's values for the strip's units, each in all lanes."""

        def of_row(row: Value) -> list[Value]:
            first = start + row * self.strides[self.sweep.owned] + unit * 4
            return [(first + 4 * n).load(F32).splat() for n in range(self.units)]

        if not self.kernel.single:
            return of_row
        only = of_row(self.code.value(0))
        return lambda _: only

    def _vectors(self, start: Value, row: Value, columns: list[Value]) -> list[Value]:
        return [(start + row * self.strides[self.sweep.shared] + c * 4).load(self.code.floats) for c in columns]

    def _dots(self, row: Value) -> list[Value]:
        """Where a row's sums along the shared axis gather, lane by lane, for each unit of the strip."""
        return [self.dots + (row * self.units + n) * self.kernel.vector_bytes for n in range(self.units)]

    def _cells(self, vectors: int) -> list[list[Cell]]:
        nothing = self.code.value(-0.0, self.code.floats)  # unlike 0.0, adding it changes no bit, so LLVM leaves it out
        return [[Cell(nothing) for _ in range(self.units)] for _ in range(vectors)]

    def _fill(self, cells: list[list[Cell]], tile: Tile) -> None:
        for line, values in zip(cells, tile, strict=True):
            for cell, value in zip(line, values, strict=True):
                cell.set(value)

    def _is_owned(self, node: Node) -> bool:
        return node.axes[1] == self.sweep.owned
