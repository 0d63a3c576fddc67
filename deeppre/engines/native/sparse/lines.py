"""What a kernel does with whole lines: reading the caller's rows, gathering, and rounding for the dense product."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

from deeppre.engines.native.codegen.builder import F32, I32, I64, POINTER, Cell, Code, Type, Value, vector
from deeppre.engines.native.codegen.maths import ROUNDER, operations
from deeppre.engines.native.codegen.packing import bfloat16_bits, pack_rows, reduce_each
from deeppre.engines.native.codegen.transfers import CACHE_LINE, READERS
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.sparse.layout import LINES_AT_ONCE, VECTORS_AT_ONCE
from deeppre.engines.native.table import TASK
from deeppre.plan.graph import Node

TINY = 1e-30  # keeps the spacing of a line of zeros above 0
RIGHT_LEVELS = 127


class LineKernel:
    """One function being written. Lines are padded with zeros to `VECTORS_AT_ONCE` vectors."""

    def __init__(self, code: Code, isa: InstructionSet, keys: Mapping[Hashable, int]) -> None:
        self.code, self.isa, self.keys, self.maths = code, isa, keys, operations(isa)
        self.table, task, self.scratch, self.scalars, self.key, self.first_row = code.arguments
        with code.at_entry():
            self.top, self.bottom, self.left, self.right = (task.word(n) for n in range(1, len(TASK)))
        self.vector_bytes, self.zeros = 4 * isa.lanes, code.value(0.0, code.floats)
        self._words: dict[Hashable, Value] = {}

    # The table.

    def word(self, key: Hashable, kind: Type = I64) -> Value:
        if key not in self._words:
            with self.code.at_entry():
                self._words[key] = self.table.word(self.keys[key], kind)
        return self._words[key]

    def address(self, key: Hashable) -> Value:
        return self.word(key, POINTER)

    def own(self, region: str) -> Value:
        """In this thread's scratch memory."""
        return self.scratch + self.word(("offset", region))

    def line(self, matrix: Value, number: Value, precision: str = "float32") -> Value:
        return matrix + number * self.word("width") * (2 if precision == "bfloat16" else 4)

    # Along a line.

    @contextmanager
    def columns(self) -> Iterator[Value]:
        with self.code.loop(self.left, self.right, VECTORS_AT_ONCE * self.isa.lanes) as column:
            yield column

    def below(self, first: Value, end: Value, vectors: int = 1) -> Value:
        """Which lanes of so many vectors, that start at number `first`, come before `end`."""
        left = self.code.group((end - first - n * self.isa.lanes).convert("trunc", I32) for n in range(vectors))
        return self.code.lane_numbers().compare("<", left)

    def load(self, line: Value, column: Value, precision: str = "float32") -> Value:
        places = self._places(line, column, precision)
        if precision != "bfloat16":
            return places.load(self.code.floats)
        halves = ((pair << 16, pair & -0x10000) for pair in places.load(self.code.integers))
        return self.code.group(half for pair in halves for half in pair).view(F32)

    def store(self, line: Value, column: Value, values: Value, precision: str = "float32") -> None:
        """In bfloat16 a lane holds the values of two neighbouring vectors."""
        self._places(line, column, precision).store(
            pack_rows(bfloat16_bits(values), 2) if precision == "bfloat16" else values
        )

    def prefetch(self, line: Value, column: Value, precision: str = "float32") -> None:
        for place in list(self._places(line, column, precision))[:: max(1, CACHE_LINE // self.vector_bytes)]:
            place.prefetch()

    def _places(self, line: Value, column: Value, precision: str) -> Value:
        size = 2 if precision == "bfloat16" else 4
        start = line + column * size
        return self.code.group(start + n * self.vector_bytes for n in range(VECTORS_AT_ONCE * size // 4))

    def total(self, vectors: Value, combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
        """Of all lanes of these vectors, in every lane."""
        return reduce_each([reduce(combine, vectors)], combine)

    def lane(self, values: Value, number: Value | int = 0) -> Value:
        element = F32 if values.type == self.code.floats else I32
        return self.code.emit(element, f"extractelement {values.type} %s, i64 %s", values, self.code.value(number))

    def entry(self, numbers: Value, place: Value) -> Value:
        """Of an array of 32-bit numbers, as a word."""
        return (numbers + place * 4).load(I32).convert("zext", I64)

    def set_entry(self, numbers: Value, place: Value, word: Value) -> None:
        (numbers + place * 4).store(word.convert("trunc", I32))

    def copy(self, target: Value, source: Value, count: Value) -> None:
        """So many 32-bit values, and not one more."""
        self.code.intrinsic("llvm.memcpy.p0.p0.i64", "void", target, source, count * 4, self.code.value(0, "i1"))

    def clear(self, target: Value, count: Value) -> None:
        zero, is_volatile = self.code.value(0, "i8"), self.code.value(0, "i1")
        self.code.intrinsic("llvm.memset.p0.i64", "void", target, zero, count * 4, is_volatile)

    # The caller's rows.

    def read_row(self, source: Node, position: Value, line: Value) -> None:
        code, lanes, features = self.code, self.isa.lanes, self.word("features")

        def row_at(position: Value) -> Value:
            number, order = Cell(position), self.word((source, "order"))
            with code.when(order.compare("!=", 0)):
                number.set(order.convert("inttoptr", POINTER).word(position))
            return self.address((source, "address")) + number.get() * self.word((source, "row_bytes"))

        row, following = row_at(position), row_at((position + 1).at_most(self.word((source, "count")) - 1))
        whole = features // lanes * lanes
        with code.loop(whole, self.word("width"), lanes) as column:
            (line + column * 4).store(self.zeros)
        for number, (element, size, cast) in enumerate(READERS):
            with code.when(self.word((source, "type")).compare("==", number)):
                with code.loop(0, whole, lanes) as column:
                    (following + column * size).prefetch(level=2)
                    (line + column * 4).store((row + column * size).load(vector(element, lanes)).convert(cast, F32))
                with code.loop(whole, features) as column:
                    (line + column * 4).store((row + column * size).load(element).convert(cast, F32))

    # Gathering. Lists of line numbers are read up to 2 * LINES_AT_ONCE past their end, where any line may be named.

    @contextmanager
    def _gathering(
        self, matrix: Value, precision: str, numbers: Value, count: Value
    ) -> Iterator[tuple[Value, Callable[[Value], list[Value]]]]:
        """Gives a place in the list, and a function from a column to the values of the lines listed there."""
        with self.code.loop(0, count, LINES_AT_ONCE) as first:
            lines = [self.line(matrix, self.entry(numbers, first + n), precision) for n in range(2 * LINES_AT_ONCE)]

            def values_at(column: Value) -> list[Value]:
                for later in lines[LINES_AT_ONCE:]:
                    self.prefetch(later, column, precision)
                return [self.load(line, column, precision) for line in lines[:LINES_AT_ONCE]]

            yield first, values_at

    def add_lines(
        self, out: Value, matrix: Value, precision: str, numbers: Value, weights: Value, count: Value
    ) -> None:
        """`out += sum(weights[n] * matrix[numbers[n]])`, in the list's order."""
        with self._gathering(matrix, precision, numbers, count) as (first, values_at):
            places = [first + n for n in range(LINES_AT_ONCE)]
            factors = [at.compare("<", count).choose((weights + at * 4).load(F32), 0.0).splat() for at in places]
            with self.columns() as column:
                total = self.load(out, column)
                for factor, values in zip(factors, values_at(column), strict=True):
                    total = factor * values + total
                self.store(out, column, total)

    def dot_lines(self, out: Value, line: Value, matrix: Value, precision: str, numbers: Value, count: Value) -> None:
        """`out[n] = line @ matrix[numbers[n]]`. It may write a vector's length past the end."""
        with self._gathering(matrix, precision, numbers, count) as (first, values_at):
            totals = [[Cell(self.zeros), Cell(self.zeros)] for _ in range(LINES_AT_ONCE)]  # two, to hide the latency
            with self.columns() as column:
                own = self.load(line, column)
                for pair, values in zip(totals, values_at(column), strict=True):
                    for n, (a, b) in enumerate(zip(own, values, strict=True)):
                        pair[n % 2].set(a * b + pair[n % 2].get())
            (out + first * 4).store(reduce_each([a.get() + b.get() for a, b in totals], Value.__add__))

    # The dense product's operands.

    def left_middle(self, precision: str) -> int:
        """The level of a zero in the left operand."""
        return self.isa.multipliers[precision].left_levels + 1 if precision == "int8" and self.isa.unsigned_left else 0

    def pack(
        self,
        values_at: Callable[[Value], Value],
        precision: str,
        panels: Value,
        stride: Value,
        number: Value,
        left: bool,
    ) -> tuple[Value, Value]:
        """Round a line into place `number` of a packed operand. Gives its levels' spacing, and their sum.

        Each line has a spacing of its own, so that an outsize row costs the others nothing. The features lie in
        another order than the line's, which is the same for both operands.
        """
        code, lanes, group = self.code, self.isa.lanes, self.isa.multipliers[precision].group
        spacing, level_sum = code.value(1.0, code.floats), Cell(self.zeros)
        levels = self.isa.multipliers[precision].left_levels if left else RIGHT_LEVELS
        if precision == "int8":
            largest = Cell(self.zeros)
            with self.columns() as column:
                largest.set(reduce(Value.at_least, self.maths["absolute"](values_at(column)), largest.get()))
            spacing = self.total(largest.get(), Value.at_least).at_least(TINY) * (1 / levels)
        scale, start = 1.0 / spacing, panels + number // lanes * stride + number % lanes * 4
        with self.columns() as column:
            values = values_at(column)
            if precision == "int8":
                rounded = values * scale + ROUNDER
                level_sum.set(reduce(Value.__add__, rounded - ROUNDER) + level_sum.get())
                bits = rounded.view(I32) + (self.left_middle(precision) if left else 0)
            else:
                bits = bfloat16_bits(values) if precision == "bfloat16" else values.view(I32)
            first = start + column // group * self.vector_bytes
            for n, packed in enumerate(pack_rows(bits, group)):
                for lane in range(lanes):
                    (first + (n * lanes + lane) * self.vector_bytes).store(self.lane(packed, lane))
        return self.lane(spacing), self.lane(self.total(level_sum.get()))
