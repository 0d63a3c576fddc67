"""One kernel for each stage: its products a block at a time, and its epilogue on each tile while that is in L1."""

from collections.abc import Callable, Hashable, Mapping

from deeppre.engines.native.codegen.builder import F32, I8, I32, I64, POINTER, WORD, Cell, Code, Module, Type, Value
from deeppre.engines.native.codegen.maths import COMBINE, NEUTRAL, ROUNDER, draw, operations
from deeppre.engines.native.codegen.packing import bfloat16_bits, pack_rows, reduce_each, transpose
from deeppre.engines.native.codegen.selection import kth_largest
from deeppre.engines.native.codegen.softmax import group_softmax
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import BY_COLUMN, PLAIN, ROW_MAJOR, Layouts, MatrixLayout
from deeppre.engines.native.table import BLOCKING, CALL, PARTIALS, PRODUCT, TASK, record_starts
from deeppre.plan.graph import RANDOM_OPS, REDUCTIONS, SCALAR, Node
from deeppre.plan.random_numbers import row_bits
from deeppre.plan.stages import Plan, Stage

KERNEL_PARAMETERS = [POINTER, POINTER, POINTER, POINTER, I32, I64]  # table, task, scratch, scalars, key, first row
ROWS_AT_ONCE = 4  # fills an 8-bit lane, and hides the latency of an epilogue's long chains


def write_stages(module: Module, isa: InstructionSet, plan: Plan, layouts: Layouts) -> None:
    """Stages that do the same to different arrays, as those of a deep network do, share one body.

    Each calls it with its own links: the places of its records and scalars, and the streams of its random numbers.
    """
    starts, _ = record_starts(plan, layouts)
    alike: dict[str, list[_Kernel]] = {}
    for n, stage in enumerate(plan.stages):
        code = Code(module, f"stage{n}", [*KERNEL_PARAMETERS, POINTER], isa.lanes)
        kernel = (_MatrixKernel if stage.is_matrix else _VectorKernel)(code, isa, plan, stage, layouts, starts)
        kernel.write()
        alike.setdefault(code.text, []).append(kernel)
    for n, kernels in enumerate(alike.values()):
        body = kernels[0].code
        if len(kernels) == 1:  # LLVM puts the links into the instructions, which is a little faster
            body.fix_last_argument(body.table(kernels[0].links))
        else:
            for each in kernels:
                caller = Code(module, each.code.name, KERNEL_PARAMETERS, isa.lanes)
                caller.call(f"body{n}", *caller.arguments, caller.table(each.links))
                caller.finish()
            body.name = f"body{n}"
        body.finish()


class _Kernel:
    """What passes over matrices and over vectors share: the table, the broadcast values and the epilogue's maths."""

    def __init__(
        self,
        code: Code,
        isa: InstructionSet,
        plan: Plan,
        stage: Stage,
        layouts: Layouts,
        starts: Mapping[Hashable, int],
    ) -> None:
        self.code, self.isa, self.stage, self.layouts, self.starts = code, isa, stage, layouts, starts
        self.vector_bytes = 4 * isa.lanes
        self.table, task, self.scratch, scalars, self.key, self.first_row, self._links = code.arguments
        self.links: list[Value] = []
        self._records: dict[Hashable, Value] = {}
        self.top, self.bottom, self.left, self.right = (task.word(n) for n in range(1, len(TASK)))
        self.random_streams = {
            node: self.link(node.attr).convert("trunc", I32) for node in stage.nodes if node.op in RANDOM_OPS
        }
        self.scalars = {}
        for node in stage.loads:
            if node.op == "constant":
                self.scalars[node] = code.value(node.attr, code.floats)
            elif node.on_host:
                self.scalars[node] = (scalars + self.link(4 * plan.scalars.index(node))).load(F32).splat()
            elif node.axes == SCALAR:
                self.scalars[node] = self.address((node, PLAIN)).load(F32).splat()

    def write(self) -> None:
        raise NotImplementedError

    def link(self, number: int) -> Value:
        """A number that is kept out of the body, because stages that are otherwise alike differ in it."""
        self.links.append(self.code.value(number))
        with self.code.at_entry():
            return self._links.word(len(self.links) - 1)

    def record(self, owner: Hashable) -> Value:
        if owner not in self._records:
            with self.code.at_entry():
                self._records[owner] = self.table + self.link(WORD * self.starts[owner])
        return self._records[owner]

    def field(self, owner: Hashable, index: int, kind: Type = I64) -> Value:
        return self.record(owner).word(index, kind)

    def address(self, owner: Hashable) -> Value:
        return self.field(owner, 0, POINTER)

    def panel(self, owner: Hashable, position: Value) -> Value:
        """The start of the panel that holds this row or column, in a packed matrix or among partial sums."""
        return self.address(owner) + position // self.isa.lanes * self.field(owner, 1)

    def vectors_at(self, column: Value) -> dict[Node, Value]:
        """The scalars, and these columns of the vectors."""
        vectors = (node for node in self.stage.loads if node.axes[0] is None and node.axes != SCALAR)
        return self.scalars | {v: (self.address((v, PLAIN)) + column * 4).load(self.code.floats) for v in vectors}

    def compute(self, values: dict[Node, Value]) -> None:
        maths = operations(self.isa)
        for node in self.stage.nodes:
            if node not in values:
                values[node] = maths[node.op](*(values[arg] for arg in node.args))

    def inside(self, column: Value) -> Value:
        """Which lanes hold real columns. The rest hold anything at all, and must reach no sum."""
        return self.code.lane_numbers().compare("<", (self.right - column).convert("trunc", I32))


class _VectorKernel(_Kernel):
    def write(self) -> None:
        with self.code.loop(self.left, self.right, self.isa.lanes) as column:
            values = self.vectors_at(column)
            values |= {node: self._finish(node, column) for node in self.stage.nodes if node.op in REDUCTIONS}
            for node in self.stage.selections:
                columns, width = self.panel((node.args[0], BY_COLUMN), column), self.field((node, "selection"), 0)
                values[node] = kth_largest(columns, width, values[node.args[1]], self.inside(column))
            for node, stream in self.random_streams.items():
                values[node] = draw(node.op, stream, self.key, row_bits(stream, self.key, 0), column)
            self.compute(values)
            for target, value in self.stage.stores.items():
                (self.address((target, PLAIN)) + column * 4).store(values[value])
            for node in self.stage.reductions:
                real = self.inside(column).choose(values[node.args[0]], NEUTRAL[node.op])
                (self.address((node, "partial")) + column * 4).store(real)

    def _finish(self, node: Node, column: Value) -> Value:
        """Combine a reduction's partial results in index order, so that no thread count changes a bit."""
        code, combine = self.code, COMBINE[node.op]
        parts = self.panel((node, "partial"), column)
        total = Cell(code.value(NEUTRAL[node.op], code.floats))
        with code.loop(0, self.field((node, "partial"), PARTIALS.index("count"))) as n:
            total.set(combine(total.get(), (parts + n * self.vector_bytes).load(code.floats)))
        return reduce_each([total.get()], combine) if node.axes == SCALAR else total.get()


class _MatrixKernel(_Kernel):
    """A task is cut into blocks, a block into tiles of `lanes` rows, and a tile into squares of `lanes` columns."""

    def write(self) -> None:
        code, isa, stage = self.code, self.isa, self.stage
        self.inputs = [node for node in stage.loads if node.op == "input"]
        self.outputs = [node for node in stage.stores if node.op == "output"]
        self.packed = [(target, layout) for target in stage.stores for layout in self.layouts.get(target, ())]
        self.row_major = [target for target, layout in self.packed if not layout.packed]
        self.packed = [copy for copy in self.packed if copy[1].packed]
        self.down, self.across = ([node for node in stage.reductions if node.attr == axis] for axis in (0, 1))
        self.staging: dict[Hashable, Value] = {
            **{node: code.local(code.floats, isa.panel) for node in self.inputs + self.outputs},
            **{node: code.local(code.floats, isa.lanes) for node in self.across},
            **{node: code.local(code.integers) for node in self.random_streams},
            **{copy: code.local(code.floats, isa.lanes) for copy in self.packed if copy[1].summed == 1},
        }
        height, width, self.partial_shift = (self.field(stage, n) for n in range(len(BLOCKING)))
        stride = height * self.vector_bytes
        blockwise = (*stage.products, *stage.softmaxes)
        sums = {node: self.scratch + height * width * (4 * n) for n, node in enumerate(blockwise)}
        with code.loop(self.left, self.right, width) as left, code.loop(self.top, self.bottom, height) as top:
            bottom, right = (top + height).at_most(self.bottom), (left + width).at_most(self.right)
            for node in stage.products:
                record = self.record((node, "product"))
                routine = record.word(PRODUCT.index("routine"))
                code.call(routine, record, top, bottom, left, right, sums[node], stride, self.bottom, self.right)
            for node in stage.softmaxes:
                stream = self.link(node.attr.stream).convert("trunc", I32)
                with code.loop(top, bottom, isa.lanes) as row:
                    columns, edges = self.panel((node.args[0], BY_COLUMN), row), self.address((node, "groups"))
                    out = sums[node] + (row - top) * self.vector_bytes
                    random = (stream, self.key, row) if node.op == "categorical" else None
                    group_softmax(columns, edges, left, right, out, stride, random)
            with code.loop(left, right, isa.panel) as column, code.loop(top, bottom, isa.lanes) as row:
                corner = (row - top) * self.vector_bytes

                def sums_at(at: Value) -> dict[Node, Value]:
                    return {node: out + (at - left) // isa.lanes * stride + corner for node, out in sums.items()}

                self._tile(row, column, (bottom - row).at_most(isa.lanes), (right - column).at_most(isa.panel), sums_at)

    def _tile(
        self, row: Value, left: Value, height: Value, width: Value, sums_at: Callable[[Value], dict[Node, Value]]
    ) -> None:
        code, lanes = self.code, self.isa.lanes

        def transfer(routine: str, node: Node) -> None:
            place = (self.first_row + row, height, left, width)
            code.call(self.table.word(CALL.index(routine)), self.record(node), *place, self.staging[node])

        for node in self.inputs:
            transfer("gather", node)
        for node, stream in self.random_streams.items():
            self.staging[node].store(row_bits(stream, self.key, row.convert("trunc", I32) + code.lane_numbers()))
        for node in self.across:
            self._vectors(self.staging[node], lanes).store(code.value(NEUTRAL[node.op], code.floats))
        with code.loop(left, left + width, lanes) as column:
            squares = {node: self.staging[node] + (column - left) * (4 * lanes) for node in self.inputs + self.outputs}
            self._square(row, column, height, squares | sums_at(column))
        for node in self.across:
            totals = reduce_each(list(self._vectors(self.staging[node], lanes).load(code.floats)), COMBINE[node.op])
            (self.panel((node, "partial"), row) + left // self.isa.panel * self.vector_bytes).store(totals)
        for node in self.outputs:
            transfer("scatter", node)

    def _square(self, top: Value, column: Value, height: Value, squares: dict[Node, Value]) -> None:
        """`squares` holds the addresses of this square of the products, inputs and outputs."""
        code, stage, lanes = self.code, self.stage, self.isa.lanes
        stored = [node for node in stage.loads if node.is_matrix and node.op != "input"]
        squares |= {node: self.panel((node, PLAIN), column) + top * self.vector_bytes for node in stored}
        columns = {
            node: self.address((node.args[0], PLAIN)) + top * 4 for node in stage.loads if node.op == "transpose"
        }
        targets = {
            copy: self.staging.get(copy) or self.panel(copy, column) + top // self._group(copy[1]) * self.vector_bytes
            for copy in self.packed
        }
        vectors, inside = self.vectors_at(column), self.inside(column)
        totals = {node: Cell(code.value(NEUTRAL[node.op], code.floats)) for node in self.down}

        with code.loop(0, height, ROWS_AT_ONCE) as counter:
            first = counter.opaque()  # or LLVM spends a third of its time on giving each array a counter of its own
            places = {node: self._vectors(at + first * self.vector_bytes, ROWS_AT_ONCE) for node, at in squares.items()}
            values = vectors | {node: at.load(code.floats) for node, at in places.items() if node.op != "output"}
            values |= {
                node: self._vectors(at + first * 4, ROWS_AT_ONCE, 4).load(F32).splat() for node, at in columns.items()
            }
            for node in (node for node in stored if node not in stage.stores):
                (places[node] + lanes * self.vector_bytes).prefetch()  # the next tile down
            for node, stream in self.random_streams.items():
                of_rows = self._vectors(self.staging[node] + first * 4, ROWS_AT_ONCE, 4).load(I32)
                values[node] = draw(node.op, stream, self.key, of_rows, column)
            self.compute(values)

            with code.either((height - first).compare(">=", ROWS_AT_ONCE)) as (whole, ragged):
                with whole:
                    self._add_up(totals, values, None)
                with ragged:
                    self._add_up(totals, values, height - first)
            for node in self.across:
                at = self._vectors(self.staging[node] + first * self.vector_bytes, ROWS_AT_ONCE)
                so_far = at.load(code.floats)
                at.store(inside.choose(COMBINE[node.op](so_far, values[node.args[0]]), so_far))
            for node in self.outputs:
                places[node].store(values[stage.stores[node]])
            for node in self.row_major:
                rows = code.group(top + first + n for n in range(ROWS_AT_ONCE))
                at = self.address((node, ROW_MAJOR)) + rows * self.field((node, ROW_MAJOR), 1) + column
                at.store(self._whole_numbers(stage.stores[node], values).convert("trunc", I8))
            for (target, layout), at in targets.items():
                lanes_of_rows = self._packed(stage.stores[target], values, layout, inside, height - first)
                start = at + first // self._group(layout) * self.vector_bytes
                next_tile = None if layout.summed else lanes // self._group(layout) * self.vector_bytes
                self._store(start, lanes_of_rows, next_tile)

        for node, total in totals.items():
            block = top >> self.partial_shift
            at = self.panel((node, "partial"), column) + block * self.vector_bytes
            with code.when((block << self.partial_shift).compare("!=", top)):
                total.set(COMBINE[node.op](at.load(code.floats), total.get()))
            self._store(at, total.get(), self.vector_bytes)
        for copy, at in targets.items():
            if copy[1].summed == 1:
                group = self._group(copy[1])
                transposed = transpose(list(self._vectors(at, lanes // group).load(code.integers)), group)
                start = self.panel(copy, top) + column // group * self.vector_bytes
                self._store(start, code.group(transposed), self.field(copy, 1))

    def _add_up(self, totals: dict[Node, Cell], values: dict[Node, Value], real_rows: Value | None) -> None:
        """Take these rows, or only the first `real_rows` of them, into the columns' totals."""
        for node, total in totals.items():
            rows, combine = self._all_rows(values[node.args[0]]), COMBINE[node.op]
            if real_rows:
                real = self.code.group(real_rows.compare(">", n) for n in range(ROWS_AT_ONCE))
                rows = real.choose(rows, NEUTRAL[node.op])
            a, b, c, d = rows
            total.set(combine(total.get(), combine(combine(a, b), combine(c, d))))

    def _store(self, start: Value, vectors: Value, next_tile: Value | int | None) -> None:
        """Store vectors in a row, and claim the lines, so many bytes on, that the next tile down will write."""
        places = self._vectors(start, len(vectors.parts))
        places.store(vectors)
        if next_tile is not None:
            (places + next_tile).prefetch(write=True)

    def _packed(
        self, node: Node, values: dict[Node, Value], layout: MatrixLayout, inside: Value, remaining: Value
    ) -> Value:
        """These rows as a product reads them, with zeros past the end of the axis that it sums over."""
        group = self._group(layout)
        if group == 1:
            return self._all_rows(values[node])
        bits = bfloat16_bits(values[node]) if layout.precision == "bfloat16" else self._whole_numbers(node, values)
        packed = pack_rows(self._all_rows(bits), group)
        if layout.summed == 1:
            return inside.choose(packed, 0)
        real_rows = self.code.group((remaining - n).at_least(0).at_most(group) for n in range(0, ROWS_AT_ONCE, group))
        return packed & ((self.code.value(1) << real_rows * (32 // group)) - 1).convert("trunc", I32)

    def _whole_numbers(self, node: Node, values: dict[Node, Value]) -> Value:
        """Integers whose low bits are the node's values."""
        if node.op == "add" and node.args[1].op == "constant":
            return self._whole_numbers(node.args[0], values) + int(node.args[1].attr)
        return (values[node.args[0] if node.op == "rint" else node] + ROUNDER).view(I32)

    def _group(self, layout: MatrixLayout) -> int:
        return self.isa.multipliers[layout.precision].group

    def _all_rows(self, value: Value) -> Value:
        return self.code.group([value] * (ROWS_AT_ONCE // len(value.parts)))

    def _vectors(self, start: Value, count: int, spacing: int = 0) -> Value:
        """The addresses of `count` vectors in a row."""
        return self.code.group(start + n * (spacing or self.vector_bytes) for n in range(count))
