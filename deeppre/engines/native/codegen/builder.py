"""Python operators and `with` blocks that write LLVM's assembly language.

It is written as text, which is what LLVM is given. `llvmlite.ir` takes five times as long to make that.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import count

Type = str
I1, I8, I16, I32, I64, F32, F64, POINTER, VOID = "i1", "i8", "i16", "i32", "i64", "float", "double", "ptr", "void"
WORD = 8  # bytes in an entry of a table
_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


@dataclass(frozen=True)
class Function:
    name: str
    text: str
    declarations: dict[str, str]  # of the functions that it mentions, by their names


Module = list[Function]


def vector(element: Type, length: int) -> Type:
    return f"<{length} x {element}>"


def _element(kind: Type) -> Type:
    return kind.rpartition(" ")[2].removesuffix(">")


def _literal(number: float, element: Type) -> str:
    """A float of either size is written as the bits of a double."""
    if element == F32:
        (number,) = struct.unpack("f", struct.pack("f", number))
    return f"0x{struct.pack('>d', number).hex()}" if element in (F32, F64) else str(number)


def _operator(on_integers: str, on_floats: str = "", reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Value | float) -> Value:
        if self.type == POINTER:  # pointers count bytes
            return self.code.emit(POINTER, "getelementptr i8, ptr %s, i64 %s", self, self.code.value(other))
        a, b = self.code.alike(self, other)
        if reflected:
            a, b = b, a
        operation = f"{on_floats} contract" if _element(a.type) in (F32, F64) else on_integers
        return self.code.emit(a.type, f"{operation} {a.type} %s, %s", a, b)

    return method


class Value:
    """A value of the generated code, or one for each of a few rows, whose instructions are then interleaved.

    Integers divide and shift as unsigned, and compare as signed. Scalars are broadcast where they meet vectors.
    """

    __slots__ = ("code", "parts", "type")

    def __init__(self, code: Code, kind: Type, parts: list[str]) -> None:
        self.code, self.type, self.parts = code, kind, parts

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")

    def __iter__(self) -> Iterator[Value]:
        return (Value(self.code, self.type, [part]) for part in self.parts)

    def compare(self, relation: str, other: Value | float) -> Value:
        a, b = self.code.alike(self, other)
        if _element(a.type) in (F32, F64):
            test = "fcmp o"
        elif relation in ("==", "!="):
            test = "icmp "
        else:
            test = "icmp s"
        return self.code.emit(a._with(I1), f"{test}{_RELATIONS[relation]} {a.type} %s, %s", a, b)

    def choose(self, if_true: Value, if_false: Value | float) -> Value:
        a, b = self.code.alike(if_true, if_false)
        return self.code.emit(a.type, f"select {self.type} %s, {a.type} %s, {a.type} %s", self, a, b)

    def at_most(self, limit: Value | float) -> Value:
        """A NaN in `self` stays one, here and in `at_least`."""
        value, bound = self.code.alike(self, limit)
        return bound.compare("<", value).choose(bound, value)

    def at_least(self, limit: Value | float) -> Value:
        value, bound = self.code.alike(self, limit)
        return bound.compare(">", value).choose(bound, value)

    def cast(self, instruction: str, kind: Type) -> Value:
        return self if kind == self.type else self.code.emit(kind, f"{instruction} {self.type} %s to {kind}", self)

    def convert(self, instruction: str, element: Type) -> Value:
        """Apply a cast such as "sitofp" or "trunc" to each lane."""
        return self.cast(instruction, self._with(element))

    def view(self, element: Type, per_lane: int = 1) -> Value:
        """The same bits as a vector of other elements, counted per 32-bit lane."""
        return self.cast("bitcast", vector(element, self.code.lanes * per_lane))

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        mask = self.code.numbers(order)
        instruction = f"shufflevector {self.type} %s, {self.type} %s, {mask.type} %s"
        return self.code.emit(mask._with(_element(self.type)), instruction, self, other or self, mask)

    def splat(self) -> Value:
        if self.type != _element(self.type):
            return self
        kind = vector(self.type, self.code.lanes)
        first = self.code.emit(kind, f"insertelement {kind} poison, {self.type} %s, i32 0", self)
        mask = f"{self.code.integers} zeroinitializer"
        return self.code.emit(kind, f"shufflevector {kind} %s, {kind} poison, {mask}", first)

    def opaque(self) -> Value:
        """The same integer or vector, in no instruction, of which LLVM no longer knows how it was made."""
        if self.type == I64:
            return self.code.emit(I64, 'call i64 asm "", "=r,0"(i64 %s) memory(none) nounwind willreturn', self)
        fenced = self.code.intrinsic(f"llvm.arithmetic.fence.v{self.code.lanes}f32", self.code.floats, self.view(F32))
        return fenced.cast("bitcast", self.type)

    def load(self, kind: Type) -> Value:
        return self.code.emit(kind, f"load {kind}, ptr %s, align 1", self)

    def store(self, value: Value) -> None:
        self.code.emit(VOID, f"store {value.type} %s, ptr %s, align 1", value, self)

    def word(self, index: Value | int, kind: Type = I64) -> Value:
        """An entry of the table of 64-bit words that this points to."""
        return (self + index * WORD).load(kind)

    def prefetch(self, write: bool = False, level: int = 1) -> None:
        hints = (self.code.value(hint, I32) for hint in (int(write), 4 - level, 1))
        self.code.intrinsic("llvm.prefetch.p0", VOID, self, *hints)

    def _with(self, element: Type) -> Type:
        """The type that has as many of these elements."""
        return self.type.replace(_element(self.type), element)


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
    """One function being written, for vectors of `lanes` 32-bit lanes. `finish` adds it to the module."""

    def __init__(self, module: Module, name: str, parameters: Sequence[Type], lanes: int, returns: Type = VOID) -> None:
        self.module, self.name, self.lanes, self.returns = module, name, lanes, returns
        self.floats, self.integers = vector(F32, lanes), vector(I32, lanes)
        self.arguments = [Value(self, kind, [f"%argument{n}"]) for n, kind in enumerate(parameters)]
        self._numbers = count()
        self._globals: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}

    @property
    def text(self) -> str:
        """The instructions so far."""
        return "\n".join([*self._entry, *self._lines])

    def value(self, number: Value | float, kind: Type = I64) -> Value:
        if isinstance(number, Value):
            return number
        literal = _literal(number, element := _element(kind))
        return Value(self, kind, [literal if element == kind else f"splat ({element} {literal})"])

    def numbers(self, lanes: Sequence[int]) -> Value:
        return Value(self, vector(I32, len(lanes)), [f"<i32 {', i32 '.join(map(str, lanes))}>"])

    def lane_numbers(self) -> Value:
        return self.numbers(range(self.lanes))

    def alike(self, first: Value, second: Value | float) -> tuple[Value, Value]:
        second = self.value(second, first.type)
        return (first, second) if first.type == second.type else (first.splat(), second.splat())

    def emit(self, returns: Type, instruction: str, *values: Value) -> Value:
        """Write an instruction for each part of the values, which take the places of `%s`."""
        results = []
        for n in range(max([len(value.parts) for value in values], default=1)):
            line = instruction % tuple([value.parts[n % len(value.parts)] for value in values])
            results.append(name := f"%v{next(self._numbers)}")
            self._lines.append(line if returns == VOID else f"{name} = {line}")
        return Value(self, returns, results)

    def group(self, values: Iterable[Value]) -> Value:
        values = list(values)
        return Value(self, values[0].type, [part for value in values for part in value.parts])

    def local(self, kind: Type, length: int = 1) -> Value:
        """The address of room on the stack."""
        with self.at_entry():
            return self.emit(POINTER, f"alloca [{length} x {kind}], align 64")

    def address_of(self, function: Code) -> Value:
        return Value(self, POINTER, [self._declare(function.name, function.returns, function.arguments)])

    def table(self, constants: Sequence[Value]) -> Value:
        """The address of a constant array of these numbers, or of these addresses of functions."""
        name = f"@{self.name}.table{len(self._globals)}"
        listed = ", ".join(f"{entry.type} {entry.parts[0]}" for entry in constants)
        self._globals.append(f"{name} = internal constant [{len(constants)} x {constants[0].type}] [{listed}]")
        return Value(self, POINTER, [name])

    def intrinsic(self, name: str, returns: Type, *arguments: Value) -> Value:
        return self.call(name, *arguments, returns=returns)

    def call(self, target: Value | str, *arguments: Value, returns: Type = VOID) -> Value:
        """Call the function of this name, or the one at an address (a 64-bit integer)."""
        if isinstance(target, Value):
            (callee,) = target.cast("inttoptr", POINTER).parts
        else:
            callee = self._declare(target, returns, arguments)
        listed = ", ".join(f"{argument.type} %s" for argument in arguments)
        return self.emit(returns, f"call {returns} %s({listed})", Value(self, POINTER, [callee]), *arguments)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is written inside runs once, as the function begins."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, done = self._label(), self._label()
        self._branch(condition, then, done)
        with self._block(then, done):
            yield
        self._lines.append(f"{done}:")

    @contextmanager
    def either(self, condition: Value) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
        """Gives two context managers: then and otherwise."""
        then, otherwise, done = self._label(), self._label(), self._label()
        self._branch(condition, then, otherwise)
        yield self._block(then, done), self._block(otherwise, done)
        self._lines.append(f"{done}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, done = self._label(), self._label(), self._label()
        self._lines += f"br label %{test}", f"{test}:"
        self._branch(condition(), body, done)
        with self._block(body, test):
            yield
        self._lines.append(f"{done}:")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter = Cell(self.value(start))
        with self.repeat(lambda: counter.get().compare("<", stop)):
            index = counter.get()
            yield index
            counter.set(index + step)

    def fix_last_argument(self, address: Value) -> None:
        """The last parameter is one no longer, and has this constant value."""
        self._entry.insert(0, f"{self.arguments.pop().parts[0]} = bitcast ptr {address.parts[0]} to ptr")

    def finish(self, result: Value | None = None) -> Code:
        parameters = ", ".join(f"{argument.type} {argument.parts[0]}" for argument in self.arguments)
        head = f"define {self.returns} @{self.name}({parameters}) nounwind {{\nentry:"
        end = f"ret {self.returns} {result.parts[0] if result else ''}\n}}"
        text = "\n".join([*self._globals, head, self.text, end])
        self.module.append(Function(self.name, text, self._declarations))
        return self

    def _declare(self, name: str, returns: Type, arguments: Sequence[Value]) -> str:
        self._declarations[name] = f"declare {returns} @{name}({', '.join(argument.type for argument in arguments)})"
        return f"@{name}"

    def _label(self) -> str:
        return f"block{next(self._numbers)}"

    def _branch(self, condition: Value, then: str, otherwise: str) -> None:
        self._lines.append(f"br i1 {condition.parts[0]}, label %{then}, label %{otherwise}")

    @contextmanager
    def _block(self, label: str, following: str) -> Iterator[None]:
        self._lines.append(f"{label}:")
        yield
        self._lines.append(f"br label %{following}")
