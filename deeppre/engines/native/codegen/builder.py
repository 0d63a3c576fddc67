"""Python operators and `with` blocks over llvmlite's IR builder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import ir

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64, POINTER, VOID = ir.FloatType(), ir.DoubleType(), ir.PointerType(), ir.VoidType()
WORD = 8  # bytes in an entry of a table


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _operator(on_integers: str, on_floats: str = "", reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Value | float) -> Value:
        ir_ = self.code.ir
        if self.type == POINTER:  # pointers count bytes
            offset = self.code.value(other, I64)
            return self.code.each(lambda p, n: ir_.gep(p, [n], source_etype=I8), self, offset)
        operands = self.code.alike(self, other)[:: -1 if reflected else 1]
        if _element(self.type) == F32:
            return self.code.each(lambda a, b: getattr(ir_, on_floats)(a, b, flags=["contract"]), *operands)
        return self.code.each(getattr(ir_, on_integers), *operands)

    return method


class Value:
    """A value of the generated code, or one for each of a few rows, whose instructions are then interleaved.

    Integers divide and shift as unsigned, and compare as signed. Scalars are broadcast where they meet vectors.
    """

    def __init__(self, code: Code, parts: Iterable[ir.Value]) -> None:
        self.code, self.parts = code, tuple(parts)
        self.type = self.parts[0].type

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")

    def __iter__(self) -> Iterator[Value]:
        return (Value(self.code, [part]) for part in self.parts)

    def compare(self, relation: str, other: Value | float) -> Value:
        test = self.code.ir.fcmp_ordered if _element(self.type) == F32 else self.code.ir.icmp_signed
        return self.code.each(lambda a, b: test(relation, a, b), *self.code.alike(self, other))

    def choose(self, if_true: Value, if_false: Value | float) -> Value:
        return self.code.each(self.code.ir.select, self, *self.code.alike(if_true, if_false))

    def at_most(self, limit: Value | float) -> Value:
        """A NaN in `self` stays one, here and in `at_least`."""
        value, bound = self.code.alike(self, limit)
        return bound.compare("<", value).choose(bound, value)

    def at_least(self, limit: Value | float) -> Value:
        value, bound = self.code.alike(self, limit)
        return bound.compare(">", value).choose(bound, value)

    def convert(self, instruction: str, element: ir.Type) -> Value:
        """Apply a cast such as "sitofp" or "trunc" to each lane."""
        kind = ir.VectorType(element, self.type.count) if isinstance(self.type, ir.VectorType) else element
        return self.code.each(lambda part: getattr(self.code.ir, instruction)(part, kind), self)

    def view(self, element: ir.Type, per_lane: int = 1) -> Value:
        """The same bits as a vector of other elements, counted per 32-bit lane."""
        kind = ir.VectorType(element, self.code.lanes * per_lane)
        return self.code.each(lambda part: self.code.ir.bitcast(part, kind), self)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        mask = ir.Constant(ir.VectorType(I32, len(order)), list(order))
        return self.code.each(lambda a, b: self.code.ir.shuffle_vector(a, b, mask), self, other or self)

    def splat(self) -> Value:
        if isinstance(self.type, ir.VectorType):
            return self
        empty = ir.Constant(ir.VectorType(self.type, self.code.lanes), ir.Undefined)
        first = self.code.each(lambda part: self.code.ir.insert_element(empty, part, I32(0)), self)
        return first.shuffle([0] * self.code.lanes)

    def load(self, kind: ir.Type) -> Value:
        return self.code.each(lambda pointer: self.code.ir.load(pointer, typ=kind, align=1), self)

    def store(self, value: Value) -> None:
        self.code.each(lambda pointer, part: self.code.ir.store(part, pointer, align=1), self, value)

    def word(self, index: Value | int, kind: ir.Type = I64) -> Value:
        """An entry of the table of 64-bit words that this points to."""
        return (self + index * WORD).load(kind)

    def prefetch(self, write: bool = False, level: int = 1) -> None:
        hints = (self.code.value(hint, I32) for hint in (int(write), 4 - level, 1))
        self.code.intrinsic("llvm.prefetch.p0", VOID, self, *hints)


class Cell:
    """A mutable local variable, which LLVM keeps in a register."""

    def __init__(self, first: Value) -> None:
        self.type, self.address = first.type, first.code.local(first.type)
        self.set(first)

    def get(self) -> Value:
        return self.address.load(self.type)

    def set(self, value: Value) -> None:
        self.address.store(value)


class Code:
    """One function being written, for vectors of `lanes` 32-bit lanes."""

    def __init__(
        self, module: ir.Module, name: str, parameters: Sequence[ir.Type], lanes: int, returns: ir.Type = VOID
    ) -> None:
        self.module, self.lanes = module, lanes
        self.floats, self.integers = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)
        self.function = ir.Function(module, ir.FunctionType(returns, parameters), name)
        self.function.attributes.add("nounwind")
        self._locals = ir.IRBuilder(self.function.append_basic_block())
        self.ir = ir.IRBuilder(self.function.append_basic_block())
        self._locals.position_before(self._locals.branch(self.ir.block))
        self.arguments = [Value(self, [argument]) for argument in self.function.args]

    def value(self, number: Value | float, kind: ir.Type = I64) -> Value:
        if isinstance(number, Value):
            return number
        return Value(self, [ir.Constant(kind, [number] * kind.count if isinstance(kind, ir.VectorType) else number)])

    def alike(self, first: Value, second: Value | float) -> tuple[Value, Value]:
        second = self.value(second, first.type)
        return (first, second) if first.type == second.type else (first.splat(), second.splat())

    def each(self, emit: Callable[..., Any], *values: Value) -> Value:
        count = max(len(value.parts) for value in values)
        return Value(self, (emit(*(v.parts[n % len(v.parts)] for v in values)) for n in range(count)))

    def group(self, values: Iterable[Value]) -> Value:
        return Value(self, (part for value in values for part in value.parts))

    def lane_numbers(self) -> Value:
        return Value(self, [ir.Constant(self.integers, list(range(self.lanes)))])

    def local(self, kind: ir.Type, count: int = 1) -> Value:
        """The address of room on the stack."""
        room = self._locals.alloca(ir.ArrayType(kind, count))
        room.align, room.type = 64, POINTER
        return Value(self, [room])

    def intrinsic(self, name: str, returns: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.each(lambda *parts: self.ir.call(function, parts), *arguments) if arguments else self.call(function)

    def call(self, target: Value | ir.Function, *arguments: Value, returns: ir.Type = VOID) -> Value:
        """Call a function of this module, or the one at an address (a 64-bit integer)."""
        if isinstance(target, Value):
            signature = ir.FunctionType(returns, [argument.type for argument in arguments])
            target = self.ir.inttoptr(target.parts[0], signature.as_pointer())
        return Value(self, [self.ir.call(target, [argument.parts[0] for argument in arguments])])

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        return self.ir.if_then(condition.parts[0])  # type: ignore[no-any-return]

    def either(self, condition: Value) -> AbstractContextManager[Any]:
        """Gives two context managers: then and otherwise."""
        return self.ir.if_else(condition.parts[0])  # type: ignore[no-any-return]

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, done = (self.function.append_basic_block() for _ in range(3))
        self.ir.branch(test)
        self.ir.position_at_end(test)
        self.ir.cbranch(condition().parts[0], body, done)
        self.ir.position_at_end(body)
        yield
        self.ir.branch(test)
        self.ir.position_at_end(done)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter = Cell(self.value(start))
        with self.repeat(lambda: counter.get().compare("<", stop)):
            index = counter.get()
            yield index
            counter.set(index + step)

    def finish(self, result: Value | None = None) -> ir.Function:
        self.ir.ret(result.parts[0]) if result else self.ir.ret_void()
        return self.function
