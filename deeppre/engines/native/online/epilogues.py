"""The kernels that touch no weights: fetching a batch, a stage's maths on rows or vectors, and adding partial sums."""

from deeppre.engines.native.codegen.builder import F32, I16, I32, POINTER, Cell, Type, Value, vector
from deeppre.engines.native.codegen.maths import COMBINE, NEUTRAL, draw
from deeppre.engines.native.codegen.packing import bfloat16_bits, pack_rows, reduce_each
from deeppre.engines.native.codegen.selection import kth_largest
from deeppre.engines.native.codegen.transfers import CACHE_LINE, READERS
from deeppre.engines.native.online.kernel import Kernel
from deeppre.engines.native.online.lowering import MOST_ROWS, Rounding, terms_of
from deeppre.plan.graph import RANDOM_OPS, REDUCTIONS, ROWS, Node
from deeppre.plan.random_numbers import row_bits
from deeppre.plan.stages import Stage

STEPS_AHEAD = 2  # shuffled rows defeat the hardware's prefetcher, so they are asked for this early


def write_fetch(kernel: Kernel) -> None:
    """Copy the step's rows of each input into the thread's buffers, as float32."""
    code, order, n_rows = kernel.code, kernel.word("call", "order"), kernel.word("size", ROWS)

    def index_at(position: Value) -> Value:
        index = Cell(position)
        with code.when(order.compare("!=", 0)):
            index.set(order.convert("inttoptr", POINTER).word(position.at_most(kernel.word("call", "last"))))
        return index.get()

    with kernel.rows(ROWS) as row:
        position = kernel.word("call", "first") + kernel.step * n_rows + row
        indices = index_at(position), index_at(position + n_rows * STEPS_AHEAD)
        for node in kernel.lowering.inputs:
            source, later = (
                kernel.word("address", node, POINTER) + n * kernel.word("row_bytes", node) for n in indices
            )
            target, width = kernel.buffer(node) + row * kernel.word("stride", node.axes[1]), node.axes[1]
            for number, reader in enumerate(READERS):
                with code.when(kernel.word("type", node).compare("==", number)):
                    _copy_row(source, later, target, kernel.word("size", width), *reader)


def _copy_row(source: Value, later: Value, target: Value, width: Value, element: Type, size: int, cast: str) -> None:
    """A ragged end goes value by value, to stay in bounds."""
    code = source.code
    whole = width & -code.lanes
    with code.loop(0, whole, code.lanes) as column:
        for line in range(0, code.lanes * size, CACHE_LINE):
            (later + column * size + line).prefetch(level=2)
        (target + column * 4).store((source + column * size).load(vector(element, code.lanes)).convert(cast, F32))
    for column in (whole, width - 1):
        (later + column * size).prefetch(level=2)
    with code.loop(whole, width) as column:
        (target + column * 4).store((source + column * size).load(element).convert(cast, F32))


def write_add(kernel: Kernel) -> None:
    """The task is (target, first, second, bytes), with the addresses of even steps."""
    code, shift = kernel.code, kernel.shift()
    target, first, second = (kernel.task.word(n, POINTER) + shift for n in (1, 2, 3))
    with code.loop(0, kernel.task.word(4), kernel.vector_bytes) as at:
        (target + at).store((first + at).load(code.floats) + (second + at).load(code.floats))


def write_copy(kernel: Kernel) -> None:
    """The task is (target, source, bytes), likewise."""
    code, shift = kernel.code, kernel.shift()
    target, source = (kernel.task.word(n, POINTER) + shift for n in (1, 2))
    with code.loop(0, kernel.task.word(3), kernel.vector_bytes) as at:
        (target + at).store((source + at).load(code.floats))


def write_rounding(kernel: Kernel, rounding: Rounding) -> None:
    """The task is (first column, end)."""
    code, (rows, columns) = kernel.code, rounding.node.axes
    source, target, stride = kernel.buffer(rounding.node), kernel.buffer(rounding), kernel.word("stride", columns)
    left, right, height = kernel.task.word(1), kernel.task.word(2), kernel.word("size", rows)

    def bits(row: Value, column: Value) -> Value:
        return bfloat16_bits((source + row * stride + column * 4).load(code.floats))

    with kernel.rows(rows, 1 if rounding.summed else 2) as row, code.loop(left, right, code.lanes) as column:
        if rounding.summed:
            (target + row * stride + column * 2).store(bits(row, column).convert("trunc", I16))
        else:
            second = (row * 2 + 1).compare("<", height).choose(bits((row * 2 + 1).at_most(height - 1), column), 0)
            (target + row * stride + column * 4).store(pack_rows(code.group([bits(row * 2, column), second]), 2))


def _by_column(kernel: Kernel, selection: Node) -> Value:
    """Turn the matrix that a selection picks from, as `kth_largest` wants it."""
    rows, columns = selection.args[0].axes
    source, target = kernel.buffer(selection.args[0]), kernel.buffer((selection, "columns"))
    with kernel.rows(rows) as row, kernel.code.loop(0, kernel.word("size", columns)) as column:
        value = (source + row * kernel.word("stride", columns) + column * 4).load(F32)
        lane = row % kernel.code.lanes
        place = target + (row - lane) * kernel.word("size", columns) * 4 + column * kernel.vector_bytes + lane * 4
        place.store(value)
    return target


def write_epilogue(kernel: Kernel, stage: Stage) -> None:
    """The task is (first column, end). A thread has all the rows, so each reduction is finished here."""
    code, height = kernel.code, stage.axes[0]
    left, right, stride = kernel.task.word(1), kernel.task.word(2), kernel.word("stride", stage.axes[1])
    scalars = kernel.broadcasts(stage)
    arrays = {node: kernel.buffer(node.untransposed) for node in stage.loads if node not in scalars}
    arrays |= {node: kernel.buffer((node, "reduced")) for node in stage.nodes if node.op in REDUCTIONS}
    terms = {node: [kernel.buffer(term) for term in terms_of(node)] for node in stage.products}
    targets = {target: kernel.buffer(target) for target in stage.stores if target.op != "input"}
    results = {node: kernel.buffer((node, "reduced")) for node in stage.reductions}
    across = {node: code.local(code.floats, MOST_ROWS) for node in stage.reductions if node.attr}
    of_rows = {node: code.local(I32, MOST_ROWS) for node in stage.nodes if node.op in RANDOM_OPS}

    def load(node: Node, row: Value, column: Value) -> Value:
        if node.op == "transpose":
            return (arrays[node] + row * 4).load(F32).splat()
        return (arrays[node] + (row * stride + column * 4 if node.is_matrix else column * 4)).load(code.floats)

    columns = {node: _by_column(kernel, node) for node in stage.selections}
    with kernel.rows(height) as row:
        for node, totals in across.items():
            (totals + row * kernel.vector_bytes).store(code.value(NEUTRAL[node.op], code.floats))
        for node, bits in of_rows.items():
            (bits + row * 4).store(row_bits(node.attr, kernel.key, row.convert("trunc", I32)))
    with code.loop(left, right, code.lanes) as column:
        inside = code.lane_numbers().compare("<", (right - column).convert("trunc", I32))
        down = {node: Cell(code.value(NEUTRAL[node.op], code.floats)) for node in results if node not in across}
        with kernel.rows(height) as row:
            at = row * stride + column * 4
            values = scalars | {node: load(node, row, column) for node in arrays}
            for node, (first, *others) in terms.items():
                values[node] = sum(((term + at).load(code.floats) for term in others), (first + at).load(code.floats))
            for node, bits in of_rows.items():
                values[node] = draw(node.op, node.attr, kernel.key, (bits + row * 4).load(I32), column)
            for node, start in columns.items():
                width = kernel.word("size", node.args[0].axes[1])
                values[node] = kth_largest(start + column * width * 4, width, values[node.args[1]], inside)
            kernel.compute(stage, values)
            for target, start in targets.items():
                (start + at).store(inside.choose(values[stage.stores[target]], 0.0 if stage.is_matrix else 1.0))
            for node, total in down.items():
                total.set(COMBINE[node.op](total.get(), values[node.args[0]]))
            for node, totals in across.items():
                place, real = totals + row * kernel.vector_bytes, inside.choose(values[node.args[0]], NEUTRAL[node.op])
                place.store(COMBINE[node.op](place.load(code.floats), real))
        for node, total in down.items():
            (results[node] + column * 4).store(total.get())
    with kernel.rows(height) as row:
        for node, totals in across.items():
            whole = reduce_each([(totals + row * kernel.vector_bytes).load(code.floats)], COMBINE[node.op])
            (results[node] + row * 4).store(whole.shuffle([0]))
