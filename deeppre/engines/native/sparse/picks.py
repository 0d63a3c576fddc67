"""Finding each row's top k: the dense product nominates candidates, and their exact scores choose among them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from deeppre.engines.native.codegen.builder import F32, I1, I32, I64, POINTER, WORD, Cell, Value
from deeppre.engines.native.codegen.selection import ordered
from deeppre.engines.native.sparse.layout import LINES_AT_ONCE, PACKED, POOL, POOL_HEAD_BYTES
from deeppre.engines.native.sparse.lines import LineKernel
from deeppre.engines.native.table import PRODUCT
from deeppre.plan.graph import Node

# A guarded row trusts its candidates if its last winner clears their bar by this many times their worst rounding.
# At 1, a row whose 8-bit scores were all the same would trust its only winner.
MARGIN = 1.0625


class Pool:
    """The units that have passed a row's bar so far, in their own order, with their scores."""

    def __init__(self, kernel: LineKernel, row: Value) -> None:
        """`row` counts from the top of the task."""
        self.kernel, self.code, size = kernel, kernel.code, kernel.word("pool_bytes")
        self._head = kernel.own("pools") + row * (2 * size + POOL_HEAD_BYTES)
        self.scores = self._head + POOL_HEAD_BYTES
        self.units = self.scores + size

    def get(self, name: str) -> Value:
        return self._head.word(POOL.index(name), I64 if name == "count" else F32)

    def set(self, **values: Value) -> None:
        for name, value in values.items():
            (self._head + POOL.index(name) * WORD).store(value)

    def empty(self, bar: float) -> None:
        self.set(count=self.code.value(0), bar=self.code.value(bar, F32))

    def append(self, count: Cell, passes: Value, scores: Value, units: Value) -> None:
        """The lanes that pass go to the places from `count` on. A whole vector may be written."""
        code, lanes = self.code, self.kernel.isa.lanes
        bits = passes.cast("bitcast", f"i{lanes}").convert("zext", I64)
        if lanes == 16:  # only AVX-512 can compress a vector, which spares a branch that cannot be predicted
            for places, values in ((self.scores, scores.view(I32)), (self.units, units)):
                name, rest = "llvm.experimental.vector.compress.v16i32", code.value(0, code.integers)
                (places + count.get() * 4).store(code.intrinsic(name, code.integers, values, passes, rest))
            count.set(count.get() + code.intrinsic("llvm.ctpop.i64", I64, bits))
            return
        left = Cell(bits)
        with code.repeat(lambda: left.get().compare("!=", 0)):
            lane = code.intrinsic("llvm.cttz.i64", I64, left.get(), code.value(1, I1))
            (self.scores + count.get() * 4).store(self.kernel.lane(scores, lane))
            (self.units + count.get() * 4).store(self.kernel.lane(units, lane))
            count.set(count.get() + 1)
            left.set(left.get() & (left.get() - 1))

    @contextmanager
    def vectors(self) -> Iterator[tuple[Value, Value, Value]]:
        """The offset of each vector, its scores, and which of its lanes are real."""
        count = self.get("count")
        with self.code.loop(0, count, self.kernel.isa.lanes) as first:
            yield first * 4, (self.scores + first * 4).load(self.code.floats), self.kernel.below(first, count)

    def keep_from(self, least: Value) -> None:
        """Drop the scores below this one, and those that are no numbers."""
        kept = Cell(self.code.value(0))
        with self.vectors() as (offset, scores, real):
            units = (self.units + offset).load(self.code.integers)
            self.append(kept, real & scores.compare(">=", least), scores, units)
        self.set(count=kept.get())

    def thin(self, fewest: Value, most: Value) -> None:
        """If it holds more than `most`, keep from `fewest` to `most` of the best, and raise the bar to the last.

        It bisects the floats in their order. Of equal scores, the first stay.
        """
        code, kernel = self.code, self.kernel
        with code.when(self.get("count").compare(">", most)):
            lows, highs = (Cell(code.value(start, code.floats)) for start in (math.inf, -math.inf))
            with self.vectors() as (_, scores, real):
                lows.set(real.choose(lows.get().at_most(scores), lows.get()))
                highs.set(real.choose(highs.get().at_least(scores), highs.get()))
            ends = kernel.total(lows.get(), Value.at_most), kernel.total(highs.get(), Value.at_least)
            low, high = (Cell(kernel.lane(ordered(end.view(I32))).convert("sext", I64)) for end in ends)

            def score_of(number: Value) -> Value:
                return ordered(number.convert("trunc", I32)).cast("bitcast", F32)

            above = Cell(self.get("count"))  # how many scores reach `low`: never under `fewest`
            with code.repeat(lambda: above.get().compare(">", most) & low.get().compare("<", high.get())):
                middle, seen = high.get() - ((high.get() - low.get()) >> 1), Cell(code.value(0, code.integers))
                with self.vectors() as (_, scores, real):
                    seen.set((real & scores.compare(">=", score_of(middle))).choose(seen.get() + 1, seen.get()))
                count = kernel.lane(kernel.total(seen.get())).convert("zext", I64)
                is_enough = count.compare(">=", fewest)
                low.set(is_enough.choose(middle, low.get()))
                high.set(is_enough.choose(high.get(), middle - 1))
                above.set(is_enough.choose(count, above.get()))

            bar, last = score_of(low.get()), Cell(self.get("count"))
            with code.repeat(lambda: above.get().compare(">", most)):  # the surplus are ties at the bar
                last.set(last.get() - 1)
                with code.when((self.scores + last.get() * 4).load(F32).compare("==", bar)):
                    (self.scores + last.get() * 4).store(code.value(math.nan, F32))
                    above.set(above.get() - 1)
            self.keep_from(bar)
            self.set(bar=bar)


class Picker:
    """Writes the steps of one top-k, for the rows of a task."""

    def __init__(self, kernel: LineKernel, top_k: Node) -> None:
        self.kernel, self.code, self.nomination = kernel, kernel.code, top_k.attr
        _, self.weights, bias, balance, *_ = top_k.args
        self.bias, self.balance = kernel.address((bias, "float32")), kernel.address((balance, "float32"))

    def enter(self, row: Value, line: Value) -> None:
        """Round a row for the dense product."""
        kernel, pool = self.kernel, Pool(self.kernel, row)
        spacing, _ = kernel.pack(
            lambda column: kernel.load(line, column) / kernel.load(self.balance, column).at_least(1e-30),
            self.nomination.precision,
            kernel.own("left"),
            kernel.word(("product", "left_stride")),
            row,
            left=True,
        )
        pool.empty(-math.inf)
        pool.set(spacing=spacing)

    def nominate(self, rows: Value) -> None:
        """The product goes a panel of units at a time, and nothing of it is stored but what passes a row's bar."""
        kernel, code, isa = self.kernel, self.code, self.kernel.isa
        record, sums, n_units = kernel.own("record"), kernel.own("sums"), kernel.word("units")
        kernel.copy(record, kernel.table + kernel.keys["product", PRODUCT[0]] * WORD, code.value(2 * len(PRODUCT)))
        for n, operand in enumerate((kernel.own("left"), kernel.address((self.weights, PACKED)))):
            (record + (len(PRODUCT) + n) * WORD).store(operand)
        routine, stride = kernel.word(("product", "routine")), code.value(isa.lanes * kernel.vector_bytes)
        firsts = range(0, isa.panel, isa.lanes)
        with code.loop(0, n_units, isa.panel) as left, code.loop(0, rows, isa.lanes) as top:
            bottom = (top + isa.lanes).at_most(rows)
            code.call(routine, record, top, bottom, left, left + isa.panel, sums, stride, rows, n_units)
            spacing, correction, bias = (
                code.group(vector + (left + first) * 4 for first in firsts).load(code.floats)
                for vector in (kernel.address("spacing"), kernel.address("correction"), self.bias)
            )
            units = code.group(code.lane_numbers() + (left + first).convert("trunc", I32) for first in firsts)
            with code.loop(top, bottom) as row:
                pool, corner = Pool(kernel, row), sums + (row - top) * kernel.vector_bytes
                whole = code.group(corner + stride * n for n in range(len(firsts))).load(code.floats)
                scores, count = (whole * spacing + correction) * pool.get("spacing") + bias, Cell(pool.get("count"))
                for each in zip(scores.compare(">", pool.get("bar")), scores, units, strict=True):
                    pool.append(count, *each)
                pool.set(count=count.get())
                with code.when(count.get().compare(">", kernel.word("room"))):
                    pool.thin(kernel.word("candidates"), kernel.word("candidates") + isa.lanes)

    def choose(self, row: Value, line: Value, exact: Value) -> Pool:
        """Leaves the row's picks in its pool. `exact` is room for its candidates' scores."""
        kernel, code, pool = self.kernel, self.code, Pool(self.kernel, row)
        pool.thin(kernel.word("candidates"), kernel.word("candidates"))
        bar, worst = pool.get("bar"), self._score_again(pool, line, exact, code.value(0))
        self._keep_winners(pool)
        with code.when(
            kernel.word("guard").compare("!=", 0) & self._last_score(pool).compare("<", bar + worst * MARGIN)
        ):
            self._score_every_unit(pool, line, exact)
        self._name_lines_past_the_end(pool)
        return pool

    def _score_again(self, pool: Pool, line: Value, exact: Value, first: Value) -> Value:
        """The pool's units from place `first` on. Gives the largest change in a score."""
        kernel, code, precision = self.kernel, self.code, self.nomination.gathered
        units, scores, count = pool.units + first * 4, pool.scores + first * 4, pool.get("count") - first
        self._name_lines_past_the_end(pool)
        kernel.dot_lines(exact, line, kernel.address((self.weights, precision)), precision, units, count)
        worst = Cell(code.value(0.0, F32))
        with code.loop(0, count) as n:
            score = (exact + n * 4).load(F32) + (self.bias + kernel.entry(units, n) * 4).load(F32)
            change = score - (scores + n * 4).load(F32)
            worst.set(worst.get().at_least(change).at_least(0.0 - change))
            (scores + n * 4).store(score)
        return worst.get()

    def _keep_winners(self, pool: Pool) -> None:
        pool.keep_from(self.code.value(2.0**-126, F32))  # the least positive float
        pool.thin(self.kernel.word("k"), self.kernel.word("k"))

    def _last_score(self, pool: Pool) -> Value:
        """What another unit would have to beat: the least of `k` winners, or 0 where there are fewer."""
        kernel, least = self.kernel, Cell(self.code.value(math.inf, self.code.floats))
        with pool.vectors() as (_, scores, real):
            least.set(real.choose(least.get().at_most(scores), least.get()))
        last = kernel.lane(kernel.total(least.get(), Value.at_most))
        return pool.get("count").compare("==", kernel.word("k")).choose(last, 0.0)

    def _score_every_unit(self, pool: Pool, line: Value, exact: Value) -> None:
        kernel, code, piece = self.kernel, self.code, self.kernel.word("room") - self.kernel.word("k")
        pool.empty(0.0)
        with code.loop(0, kernel.word("units"), piece) as first:
            count, more = pool.get("count"), (kernel.word("units") - first).at_most(piece)
            with code.loop(0, more) as n:
                kernel.set_entry(pool.units, count + n, first + n)
            pool.set(count=count + more)
            self._score_again(pool, line, exact, count)
            self._keep_winners(pool)

    def _name_lines_past_the_end(self, pool: Pool) -> None:
        for n in range(2 * LINES_AT_ONCE):
            self.kernel.set_entry(pool.units, pool.get("count") + n, self.code.value(0))


def sort_by_unit(kernel: LineKernel) -> None:
    """A counting sort of this task's picks. Each unit's stay in the order of their rows."""
    code, n_units, shift = kernel.code, kernel.word("units"), kernel.word("pick_shift")
    starts, order = _block_of(kernel, kernel.top)

    @contextmanager
    def picks() -> Iterator[tuple[Value, Value]]:
        with code.loop(kernel.top, kernel.bottom) as row:
            pool = Pool(kernel, row - kernel.top)
            with code.loop(0, pool.get("count")) as n:
                yield kernel.entry(pool.units, n), (row << shift) + n

    kernel.clear(starts, n_units + 2)
    with picks() as (unit, _):
        kernel.set_entry(starts, unit + 2, kernel.entry(starts, unit + 2) + 1)
    total = Cell(code.value(0))
    with code.loop(2, n_units + 2) as place:
        total.set(total.get() + kernel.entry(starts, place))
        kernel.set_entry(starts, place, total.get())
    with picks() as (unit, place):
        number = kernel.entry(starts, unit + 1)
        kernel.set_entry(order, number, place)
        kernel.set_entry(starts, unit + 1, number + 1)


def collect(kernel: LineKernel, rows: Value, lists: dict[Node, Value]) -> None:
    """List the rows that picked each of this task's units, and their values. "bounds" says where each unit's begin."""
    code, count = kernel.code, Cell(kernel.code.value(0))
    with code.loop(kernel.top, kernel.bottom) as unit:
        kernel.set_entry(kernel.own("bounds"), unit - kernel.top, count.get())
        with code.loop(0, kernel.word("rows"), kernel.word("block_rows")) as top:
            starts, order = _block_of(kernel, top)
            with code.loop(kernel.entry(starts, unit), kernel.entry(starts, unit + 1)) as number:
                place = kernel.entry(order, number)
                kernel.set_entry(rows, count.get(), place >> kernel.word("pick_shift"))
                for node, values in lists.items():
                    (values + count.get() * 4).store((kernel.word((node, "kept"), POINTER) + place * 4).load(F32))
                count.set(count.get() + 1)
    kernel.set_entry(kernel.own("bounds"), kernel.bottom - kernel.top, count.get())
    kernel.clear(rows + count.get() * 4, code.value(2 * LINES_AT_ONCE))


def _block_of(kernel: LineKernel, top: Value) -> tuple[Value, Value]:
    """The "starts" and the "order" of the block of rows that begins at `top`."""
    starts = kernel.address("starts") + top // kernel.word("block_rows") * (kernel.word("units") + 2) * 4
    return starts, kernel.address("order") + (top << kernel.word("pick_shift")) * 4
