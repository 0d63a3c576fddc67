"""The softmax within groups of columns, and samples of it. A vector holds one column of `lanes` rows."""

import math

from deeppre.engines.native.codegen.builder import F32, I32, Cell, Value
from deeppre.engines.native.codegen.maths import exp, fraction
from deeppre.engines.native.codegen.packing import transpose
from deeppre.plan.random_numbers import row_bits, unit_bits


def group_softmax(
    columns: Value,
    edges: Value,
    left: Value,
    right: Value,
    out: Value,
    stride: Value,
    draw: tuple[Value, Value, Value] | None,
) -> None:
    """Fills the columns from `left` to `right` as a product would: squares of `lanes` rows, `stride` bytes apart.

    `edges` has two words for each column: where its group starts and ends. A group may reach beyond these columns.
    With `draw` (a stream, a key and the first row's number), each group gets a one-hot sample.
    """
    code, lanes = columns.code, columns.code.lanes

    def logit(column: Value) -> Value:
        return (columns + column * (4 * lanes)).load(code.floats)

    def place(column: Value) -> Value:
        return out + (column - left) // lanes * stride + column % lanes * (4 * lanes)

    if draw:
        stream, key, top = draw
        of_rows = row_bits(stream, key, top.convert("trunc", I32) + code.lane_numbers())
    position = Cell(left)
    with code.repeat(lambda: position.get().compare("<", right)):
        first = position.get()
        start, end = edges.word(first * 2), edges.word(first * 2 + 1)
        last = end.at_most(right)
        position.set(last)

        peak, total = Cell(code.value(-math.inf, code.floats)), Cell(code.value(0, code.floats))
        with code.loop(start, end) as column:
            peak.set(logit(column).at_least(peak.get()))
        with code.loop(start, first) as column:
            total.set(total.get() + exp(logit(column) - peak.get()))
        below = Cell(total.get())
        with code.loop(first, last) as column:
            place(column).store(weight := exp(logit(column) - peak.get()))
            total.set(total.get() + weight)
        with code.loop(last, end) as column:
            total.set(total.get() + exp(logit(column) - peak.get()))

        if draw:  # the same sums again, so the threshold lies in exactly one column's interval
            bits = unit_bits("uniform", stream, key, of_rows, start.convert("trunc", I32))
            threshold = fraction(bits) * total.get()
            with code.loop(first, last) as column:
                above = below.get() + place(column).load(code.floats)
                is_chosen = below.get().compare("<=", threshold) & threshold.compare("<", above)
                place(column).store(is_chosen.convert("uitofp", F32))
                below.set(above)
        else:
            scale = 1.0 / total.get()
            with code.loop(first, last) as column:
                place(column).store(place(column).load(code.floats) * scale)

    with code.loop(left, right, lanes) as column:
        corner = place(column)
        square = code.group(corner + n * 4 * lanes for n in range(lanes))
        square.store(code.group(transpose(list(square.load(code.integers)), 1)))
