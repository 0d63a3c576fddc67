"""One kernel for each pass of a sparse plan. It takes a row or a unit at a time through all of the pass's maths."""

from collections.abc import Hashable, Iterable, Mapping

from deeppre.engines.native.codegen.builder import F32, I32, Cell, Code, Module, Value
from deeppre.engines.native.codegen.maths import draw
from deeppre.engines.native.codegen.stages import KERNEL_PARAMETERS
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.sparse.layout import (
    PACKED,
    RUN,
    VECTORS_AT_ONCE,
    Storage,
    kept_picks,
    kept_precision,
    table_keys,
)
from deeppre.engines.native.sparse.lines import LineKernel
from deeppre.engines.native.sparse.picks import Picker, Pool, collect, sort_by_unit
from deeppre.plan.graph import ROWS, TOP_K, Node, variable, walk
from deeppre.plan.random_numbers import row_bits
from deeppre.plan.sparse import BALANCE, SparsePlan
from deeppre.plan.stages import Stage

KERNELS = ["by_rows", "by_units", "by_features"]
LINE, PICKS, NUMBER = "line", "picks", "number"  # what a value is, for one row or unit
WHOLE_OPS = (TOP_K, "product", "sum")  # they need all of their operands' line before they give any of their own


def write_passes(module: Module, isa: InstructionSet, plan: SparsePlan, storage: Storage) -> None:
    for name, stage, kind in zip(KERNELS, plan.stages, (_RowPass, _UnitPass, _FeaturePass), strict=True):
        code = Code(module, name, KERNEL_PARAMETERS, isa.lanes)
        if stage.stores or stage.reductions:
            kind(code, plan, stage, storage).write()
        code.finish()


class _Pass(LineKernel):
    """Values have levels, which rise at each of the `WHOLE_OPS`. A level is one loop over the line, and one over the
    picks. What another level needs waits in a slot of the thread's scratch memory, which stays in its cache."""

    def __init__(self, code: Code, plan: SparsePlan, stage: Stage, storage: Storage) -> None:
        super().__init__(code, storage.isa, table_keys(plan, storage))
        self.plan, self.stage, self.storage = plan, stage, storage
        self.levels = dict.fromkeys(stage.loads, 0)
        for node in stage.nodes:
            below = [self.levels[arg] for arg in self.own_args(node)]
            self.levels[node] = max(below, default=0) + (1 if below and node.op in WHOLE_OPS else 0)
        self.slots: dict[Hashable, int] = {}
        self.numbers: dict[Node, Value] = {}  # of the present row or unit, each in every lane

    def write(self) -> None:
        raise NotImplementedError

    def whole(self, node: Node, index: Value) -> None:
        """Compute a top-k, a product, or a sum that another pass began."""
        raise NotImplementedError

    def store_line(self, target: Node, index: Value, column: Value, values: Value) -> None:
        self.store(self.line_of(target, index), column, values)

    def own_args(self, node: Node) -> list[Node]:
        """Those that this pass has. Products gather their other operands."""
        if node.op not in WHOLE_OPS:
            return [arg.untransposed for arg in node.args]
        operand = node.args[0]
        its_axis = ROWS if ROWS in operand.axes else self.plan.axes.units
        return [operand] if its_axis == self.stage.axes[0] else []

    def kind(self, node: Node) -> str:
        if self.plan.axes.features in node.axes:
            return LINE
        return PICKS if node.is_matrix else NUMBER

    def slot(self, owner: Hashable) -> Value:
        return self.own("slots") + self.word("slot_bytes") * self.slots.setdefault(owner, len(self.slots))

    def line_of(self, node: Node, index: Value) -> Value:
        if node.op != "variable":
            return self.slot(node)
        start = self.address((node, "float32"))
        return self.line(start, index) if node.is_matrix else start

    def compute(self, index: Value, stores: Mapping[Node, Node], reductions: Iterable[Node] = ()) -> None:
        """For one row or unit. A value that is its own target is left in its slot, and so are picks."""
        summed = {node: node.args[0] for node in reductions}
        needed = {each.untransposed for each in walk([*stores.values(), *summed.values()])}
        nodes = [node for node in self.stage.nodes if node in needed]
        self._load(index, [node for node in self.stage.loads if node in needed])

        # A variable is written no sooner than the last level that reads it.
        written = {target: self.levels[value] for target, value in stores.items()}
        for node in nodes:
            written |= {
                arg: max(written[arg], self.levels[node])
                for arg in self.own_args(node)
                if arg in written and arg.op == "variable"
            }
        waiting = {value for target, value in stores.items() if written[target] > self.levels[value]}
        waiting |= {value for target, value in stores.items() if self.kind(value) == PICKS or target.op == "slot"}
        for node in (node for node in nodes if node.op != "sum"):
            waiting |= {arg for arg in self.own_args(node) if self.levels[arg] < self.levels[node]}

        for level in range(1 + max((self.levels[node] for node in nodes), default=0)):
            now = [node for node in nodes if self.levels[node] == level]
            for node in now:
                if node.op in WHOLE_OPS and node not in self.numbers:
                    self.whole(node, index)
                elif self.kind(node) == NUMBER and node not in self.numbers:
                    self.numbers[node] = self.maths[node.op](*(self.numbers[arg] for arg in self.own_args(node)))
            along = [n for n in nodes if n.op == "sum" and self.own_args(n) and self.levels[n] == level + 1]
            loop = _Loop(self, index, [node for node in now if node.op not in WHOLE_OPS], waiting, along)
            loop.over_picks()
            loop.over_line(
                {t: v for t, v in stores.items() if written[t] == level and self.kind(t) == LINE and t.op != "slot"},
                [node for node, value in summed.items() if self.levels[value] == level],
            )

    def _load(self, index: Value, loads: list[Node]) -> None:
        self.numbers = {}
        for node in loads:
            if node.op == "constant":
                self.numbers[node] = self.code.value(node.attr, self.code.floats)
            elif node.on_host:
                self.numbers[node] = (self.scalars + 4 * self.plan.scalars.index(node)).load(F32).splat()
            elif node.op == "input":
                self.read_row(node, self.first_row + index, self.slot(node))
            elif self.kind(node) == NUMBER:
                self.numbers[node] = (self.address((node, "float32")) + index * 4).load(F32).splat()

    def pick_count(self) -> Value:
        raise NotImplementedError


class _Loop:
    """The elementwise maths of one level."""

    def __init__(self, owner: _Pass, index: Value, nodes: list[Node], waiting: set[Node], sums: list[Node]) -> None:
        self.owner, self.code, self.index = owner, owner.code, index
        self.nodes, self.waiting, self.sums = nodes, waiting, sums
        self.values: dict[Node, Value] = {}

    def over_picks(self) -> None:
        owner, (nodes, totals) = self.owner, self._of_kind(PICKS)
        if not (nodes or totals):
            return
        with self.code.loop(0, owner.pick_count(), owner.isa.lanes) as first:
            self._compute(nodes, first, totals, owner.below(first, owner.pick_count()))
            for node in (node for node in nodes if node in self.waiting):
                (owner.slot(node) + first * 4).store(self.values[node])
        owner.numbers |= {node: owner.total(total.get()) for node, total in totals.items()}

    def over_line(self, stores: Mapping[Node, Node], reductions: list[Node]) -> None:
        owner, (nodes, totals) = self.owner, self._of_kind(LINE)
        if not (nodes or totals or stores or reductions):
            return
        with owner.columns() as column:
            real = owner.below(column, owner.word("features"), VECTORS_AT_ONCE)
            self._compute(nodes, column, totals, real)

            def padded(node: Node) -> Value:
                return real.choose(self._value(node, column), 0.0)

            results = {target: padded(value) for target, value in stores.items()}  # all loads come before any store
            for node in reductions:
                run = owner.line(owner.address((node, "partial")), self.index // RUN)
                so_far = (self.index % RUN).compare("!=", 0).choose(owner.load(run, column), 0.0)
                owner.store(run, column, so_far + padded(node.args[0]))
            for node in (node for node in nodes if node in self.waiting):
                owner.store(owner.slot(node), column, padded(node))
            for target, values in results.items():
                owner.store_line(target, self.index, column, values)
        owner.numbers |= {node: owner.total(total.get()) for node, total in totals.items()}

    def _of_kind(self, kind: str) -> tuple[list[Node], dict[Node, Cell]]:
        totals = {node: Cell(self.owner.zeros) for node in self.sums if self.owner.kind(node.args[0]) == kind}
        return [node for node in self.nodes if self.owner.kind(node) == kind], totals

    def _compute(self, nodes: list[Node], place: Value, totals: dict[Node, Cell], real: Value) -> None:
        owner = self.owner
        self.values = dict(owner.numbers)
        for node in nodes:
            if node.op == "uniform":
                stream, row = self.code.value(node.attr, I32), self.index.convert("trunc", I32)
                firsts = self.code.group(place + n * owner.isa.lanes for n in range(VECTORS_AT_ONCE))
                self.values[node] = draw(node.op, stream, owner.key, row_bits(stream, owner.key, row), firsts)
            else:
                self.values[node] = owner.maths[node.op](*(self._value(arg, place) for arg in owner.own_args(node)))
        for node, total in totals.items():
            first, *rest = real.choose(self._value(node.args[0], place), 0.0)
            total.set(total.get() + sum(rest, first))

    def _value(self, node: Node, place: Value) -> Value:
        owner = self.owner
        if node not in self.values and owner.kind(node) == PICKS:
            self.values[node] = (owner.slot(node) + place * 4).load(self.code.floats)
        elif node not in self.values:
            self.values[node] = owner.load(owner.line_of(node, self.index), place)
            if node.op == "variable" and node.is_matrix:  # memory would else stand idle while a unit gathers
                owner.prefetch(owner.line_of(node, self.index + 1), place)
        return self.values[node]


class _RowPass(_Pass):
    pool: Pool  # of the present row

    def write(self) -> None:
        code, top_k = self.code, self.plan.top_k
        if top_k:
            self.picker, x = Picker(self, top_k), top_k.args[0]
            with code.loop(self.top, self.bottom) as row:
                self.compute(row, {Node("slot", (), x.axes): x})
                self.picker.enter(row - self.top, self.slot(x))
            self.picker.nominate(self.bottom - self.top)
        with code.loop(self.top, self.bottom) as row:
            self.compute(row, self.stage.stores, self.stage.reductions)
            for target, value in self.stage.stores.items():
                if target.op == "output":
                    self._write_output(target, value, row)
                elif self.kind(target) == PICKS:
                    kept = self.address((target, "kept")) + (row << self.word("pick_shift")) * 4
                    self.copy(kept, self.slot(value), self.pick_count())
        if kept_picks(self.plan):
            sort_by_unit(self)

    def pick_count(self) -> Value:
        return self.pool.get("count")

    def whole(self, node: Node, index: Value) -> None:
        out, left = self.slot(node), self.slot(node.args[0])
        if node.op == TOP_K:
            self.pool = self.picker.choose(index - self.top, left, self.slot("exact"))
            self.copy(out, self.pool.scores, self.pick_count())
            return
        matrix = self.address((node.args[1], node.attr))
        if self.kind(node) == PICKS:
            self.dot_lines(out, left, matrix, node.attr, self.pool.units, self.pick_count())
        else:
            self.clear(out, self.word("width"))
            self.add_lines(out, matrix, node.attr, self.pool.units, left, self.pick_count())

    def store_line(self, target: Node, index: Value, column: Value, values: Value) -> None:
        if target.op == "output":
            self.store(self.slot(target), column, values)
        else:
            precision = kept_precision(self.plan)
            self.store(self.line(self.address((target, "kept")), index, precision), column, values, precision)

    def _write_output(self, target: Node, value: Node, row: Value) -> None:
        """Picks fill two arrays of `k` columns, and then zeros do."""
        offset = (self.first_row + row) * self.word((target, "row_bytes"))
        out = self.address((target, "address")) + offset
        if self.kind(target) == NUMBER:
            out.store(self.lane(self.numbers[value]))
        elif self.kind(target) == LINE:
            self.copy(out, self.slot(target), self.word("features"))
        else:
            for places, source in (
                (out, self.slot(value)),
                (self.address((target, "units")) + offset, self.pool.units),
            ):
                self.clear(places, self.word("k"))
                self.copy(places, source, self.pick_count())


class _UnitPass(_Pass):
    def write(self) -> None:
        code, stores = self.code, self.stage.stores
        self.rows = self.own("lists")
        self.lists = {node: self.rows + self.word("list_bytes") * n for n, node in enumerate(kept_picks(self.plan), 1)}
        if self.lists:
            collect(self, self.rows, self.lists)
        with code.loop(self.top, self.bottom) as unit:
            self.compute(unit, stores, self.stage.reductions)
            for target, value in stores.items():
                if self.kind(target) == NUMBER:
                    (self.address((target, "float32")) + unit * 4).store(self.lane(self.numbers[value]))
                elif PACKED in self.storage.copies_of(target):
                    self._pack(target, unit)

    def whole(self, node: Node, index: Value) -> None:
        first, end = (self.entry(self.own("bounds"), index - self.top + n) for n in (0, 1))
        if node.op == "sum":
            total = Cell(self.zeros)
            with self.code.loop(first, end, self.isa.lanes) as place:
                values = (self.lists[node.args[0]] + place * 4).load(self.code.floats)
                total.set(total.get() + self.below(place, end).choose(values, 0.0))
            self.numbers[node] = self.total(total.get())
            return
        self.clear(self.slot(node), self.word("width"))
        for term in node.terms:
            picks, lines = term if term[0] in self.lists else term[::-1]
            rows, weights = self.rows + first * 4, self.lists[picks] + first * 4
            self.add_lines(self.slot(node), self.address((lines, "kept")), node.attr, rows, weights, end - first)

    def store_line(self, target: Node, index: Value, column: Value, values: Value) -> None:
        super().store_line(target, index, column, values)
        if "bfloat16" in self.storage.copies_of(target):
            self.store(self.line(self.address((target, "bfloat16")), index, "bfloat16"), column, values, "bfloat16")

    def _pack(self, weights: Node, unit: Value) -> None:
        line, balance = self.line_of(weights, unit), variable(BALANCE, (None, self.plan.axes.features))
        spacing, level_sum = self.pack(
            lambda column: self.load(line, column) * self.load(self.address((balance, "float32")), column),
            self.storage.nominating,
            self.address((weights, PACKED)),
            self.word(("product", "right_stride")),
            unit,
            left=False,
        )
        offset = self.left_middle(self.storage.nominating)
        (self.address("spacing") + unit * 4).store(spacing)
        (self.address("correction") + unit * 4).store(level_sum * spacing * float(-offset))


class _FeaturePass(_Pass):
    def write(self) -> None:
        self.compute(self.code.value(0), self.stage.stores)

    def whole(self, node: Node, index: Value) -> None:
        """Partial sums are added in index order."""
        out, count = self.slot(node), self.word("rows" if ROWS in node.args[0].axes else "units")
        self.clear(out + self.left * 4, self.right - self.left)
        with self.code.loop(0, count, RUN) as first, self.columns() as column:
            run = self.line(self.address((node, "partial")), first // RUN)
            self.store(out, column, self.load(out, column) + self.load(run, column))
