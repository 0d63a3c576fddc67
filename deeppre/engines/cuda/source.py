"""Write a kernel's Triton source: a function for each of its stages, and one that deals the programs among them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from deeppre.engines.cuda.layout import Buffer, ceil_div, next_power_of_two
from deeppre.engines.cuda.schedule import Launch, LaunchSchedule, TiledStage
from deeppre.plan.graph import RANDOM_OPS, REDUCTIONS, ROWS, SELECTION, Node
from deeppre.plan.random_numbers import FRACTION_BITS, LOWEST, random_bits

# A step's row of the table, in 32-bit words: how many rows its batch has, its key, then the plan's scalars.
COUNT, KEY, FIRST_SCALAR = range(3)
LEADING = {"cursor": "*i32", "table": "*i32", "order": "*i64", "step": "i32"}  # every kernel's first parameters
PARTIALS_AT_ONCE = 256
CANDIDATES_AT_ONCE = 1024  # of a row, in the search for its k-th largest value
EARLY_VALUES = 32  # a thread that computes no more values has the registers to load its epilogue's first

OPERATIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "copy": "{}",
    "less": "({} < {}).to(tl.float32)",
    "absolute": "tl.abs({})",
    "exp": "tl.exp({})",
    "rint": "tl.floor({} + 0.5)",
    "log": "tl.log({})",
    "sqrt": "tl.sqrt({})",
    "inverse_sqrt": "tl.rsqrt({})",
    "sigmoid": "sigmoid({})",
    "minimum": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
    "maximum": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
}
COMBINE = {"sum": OPERATIONS["add"], "max": OPERATIONS["maximum"]}
NEUTRAL = {"sum": "0.0", "max": "float('-inf')"}


@dataclass(frozen=True)
class KernelParameter:
    buffer: Buffer
    ahead: bool = False  # the next step's copy of an alternating buffer
    block: tuple[int, int] | None = None  # it is passed as a tensor descriptor that loads blocks of this shape


@dataclass(frozen=True)
class Source:
    """`text` defines `kernel`, which takes `LEADING` and then `parameters`."""

    text: str
    parameters: tuple[KernelParameter, ...]
    warps: int
    registers: int | None


def kernel_source(schedule: LaunchSchedule, launch: Launch, input_types: Mapping[str, str]) -> Source:
    names: dict[KernelParameter, str] = {}
    functions, dispatch, first = [], ["program = tl.program_id(0)"], 0
    parts = launch.parts + launch.ahead
    for n, part in enumerate(parts):
        writer = _StageWriter(schedule, part, input_types, names, part in launch.ahead)
        body = writer.lines(waits=bool(launch.parts))
        arguments = ", ".join([*LEADING, *writer.used])
        functions.append(_function(f"stage{n}", f"program, {arguments}", body))
        call = f"stage{n}(program - {first}, {arguments})"
        # Not `elif`, under which Triton 3.9 adds up the branches' shared memory.
        test = f"if (program >= {first}) & (program < {first + part.programs}):"
        dispatch += [test, *_indented([call])] if len(parts) > 1 else [call]
        first += part.programs
    if not launch.parts:  # it runs beside the kernel before, but the kernel after relies on both having ended
        dispatch += [f"if program == {first - 1}:", "    await_previous()"]
    functions.append(_function("kernel", ", ".join([*LEADING, *names.values()]), dispatch))
    return Source("\n\n".join(functions), tuple(names), parts[0].tile.warps, parts[0].tile.registers)


def _function(name: str, parameters: str, body: list[str]) -> str:
    return "\n".join(["@triton.jit", f"def {name}({parameters}):", *_indented(body), ""])


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class _Unsigned:
    """A uint32 expression. Arithmetic on it writes the line that does that arithmetic."""

    def __init__(self, text: str, lines: list[str]) -> None:
        self.text, self.lines = text, lines

    def _apply(self, symbol: str, other: _Unsigned | int) -> _Unsigned:
        name = f"bits{len(self.lines)}"
        right = f"tl.full((), {other}, tl.uint32)" if isinstance(other, int) else other.text
        self.lines.append(f"{name} = {self.text} {symbol} {right}")
        return _Unsigned(name, self.lines)

    def __add__(self, other: _Unsigned | int) -> _Unsigned:
        return self._apply("+", other)

    def __mul__(self, other: _Unsigned | int) -> _Unsigned:
        return self._apply("*", other)

    def __xor__(self, other: _Unsigned | int) -> _Unsigned:
        return self._apply("^", other)

    def __rshift__(self, other: int) -> _Unsigned:
        return self._apply(">>", other)


class _StageWriter:
    """In the text, `i` holds row numbers and `j` column numbers. Every array has two dimensions, and they broadcast."""

    def __init__(
        self,
        schedule: LaunchSchedule,
        part: TiledStage,
        input_types: Mapping[str, str],
        names: dict[KernelParameter, str],
        ahead: bool,
    ) -> None:
        self.schedule, self.layout, self.part = schedule, schedule.layout, part
        self.stage, self.tile = part.stage, part.tile
        self.input_types, self.names, self.ahead = input_types, names, ahead
        self.used: dict[str, None] = {}
        self.values = {node: f"v{n}" for n, node in enumerate(self.stage.loads + self.stage.nodes)}
        self.sides = (1, 0) if self.tile.transposed else (0, 1)  # the stage's axis along each dimension of an array
        self.height, self.width = (self.tile.shape[side] for side in self.sides)
        self.strip = self.width // self.tile.pieces
        self.batch_size = self.layout.size((ROWS, None))[0]

    def lines(self, waits: bool) -> list[str]:
        """Up to `await_previous()` the kernel before may still be running, so only what no step writes is read."""
        stage, tile = self.stage, self.tile
        arrays = [node for node in stage.loads if not node.on_host]
        light = tile.rows * tile.columns <= EARLY_VALUES * 32 * tile.warps and tile.pieces == tile.split == 1
        first = arrays if light else []
        fixed = [node for node in first if node.op == "input" or node.untransposed not in self.schedule.written]
        lines = [*self._prologue(), *(self._indices(0) if light else []), *map(self._load, fixed)]
        lines += ["await_previous()"] if waits else []
        lines += [self._load(node) for node in first if node not in fixed]
        for product in stage.products:
            lines += self._product(product)
        lines.append("release_next()")  # any sooner, its programs would crowd onto the few free multiprocessors
        epilogue = [line for product in stage.products for line in self._strips(product)] if tile.split == 1 else []
        for piece in range(tile.pieces):
            epilogue += [] if light else [*self._indices(piece), *(self._load(node) for node in arrays)]
            epilogue += self._epilogue(piece)
        return lines + (epilogue if tile.split == 1 else [*self._store_share(), *_indented(epilogue)])

    def _name(self, buffer: Buffer, block: tuple[int, int] | None = None) -> str:
        parameter = KernelParameter(buffer, self.ahead and buffer.role == "value" and not buffer.is_variable, block)
        name = self.names.setdefault(parameter, f"{buffer.role}{len(self.names)}")
        self.used[name] = None
        return name

    def _limit(self, position: int) -> str:
        axes = self.stage.axes
        return "count" if axes[position] == ROWS else str(self.layout.size(axes)[position])

    def _prologue(self) -> list[str]:
        (down, across), scalars = self.part.grid, self.layout.plan.scalars
        tile = f"program % {down * across}"
        if self.stage.level % 2:  # odd levels go backwards, to start on the rows that the last left in the cache
            tile = f"{down * across - 1} - {tile}"
        lines = [
            f"now = tl.load(cursor) + step + {int(self.ahead)}",
            f"words = table + now * {FIRST_SCALAR + len(scalars)}",
            f"count = tl.load(words + {COUNT})",
            f"tile = {tile}",
            f"share = program // {down * across}",
            f"down = tile // {across}",
            f"across = tile % {across}",
        ]
        for node in self.stage.loads:
            if node.op == "constant":
                lines.append(f"{self.values[node]} = tl.full((), float('{node.attr}'), tl.float32)")
            elif node.on_host:
                word = f"tl.load(words + {FIRST_SCALAR + scalars.index(node)})"
                lines.append(f"{self.values[node]} = {word}.to(tl.float32, bitcast=True)")
        if any(node.op in RANDOM_OPS for node in self.stage.nodes):
            lines.append(f"key = tl.load(words + {KEY}).to(tl.uint32, bitcast=True)")
        return lines

    def _corner(self, side: int) -> str:
        return f"{('down', 'across')[side]} * {self.tile.shape[side]}"

    def _indices(self, piece: int) -> list[str]:
        first, second = self.sides
        return [
            f"{'ij'[first]} = {self._corner(first)} + tl.arange(0, {self.height})[:, None]",
            f"{'ij'[second]} = {self._corner(second)} + {piece * self.strip} + tl.arange(0, {self.strip})[None, :]",
            f"ok = (i < {self._limit(0)}) & (j < {self._limit(1)})",
        ]

    def _address(self, buffer: Buffer, row: str, column: str) -> str:
        row = f"({row}).to(tl.int64)" if math.prod(buffer.shape) >= 2**31 else f"({row})"
        return f"{self._name(buffer)} + {row} * {buffer.shape[1]} + ({column})"

    def _load(self, node: Node) -> str:
        if node.op == "input":
            rows = Buffer("input", node, self.input_types[node.attr], (0, self.layout.size(node.axes)[1]))
            picked = f"tl.load(order + now * {self.batch_size} + i, mask=i < count, other=0)"
            value = f"tl.load({self._address(rows, picked, 'j')}, mask=ok, other=0).to(tl.float32)"
        elif node.is_matrix:
            value = f"tl.load({self._address(self.layout.value(node), 'i', 'j')})"
        else:
            indices = [index for index, axis in zip("ij", node.axes, strict=True) if axis]
            address = " + ".join([self._name(self.layout.value(node.untransposed)), *indices])
            value = f"tl.load({address})"
        return f"{self.values[node]} = {value}"

    def _product(self, product: Node) -> list[str]:
        """Terms that sum over the same axis share a loop."""
        tile, total = self.tile, f"{self.values[product]}_all"
        lines = [f"{total} = tl.zeros(({self.height}, {self.width}), tl.float32)"]
        for axis, terms in groupby(product.terms, lambda term: term[0].axes[product.summed_position(term[0])]):
            turns = ceil_div(self.layout.size((axis, None))[0], tile.depth * tile.split)
            lines += [
                f"for turn in tl.range(0, {turns}, num_stages={min(tile.buffers, turns)}):",
                f"    k = ({f'share * {turns} + ' if tile.split > 1 else ''}turn) * {tile.depth}",
            ]
            for term in terms:
                left, right = (self._operand(product, term[side], place) for place, side in enumerate(self.sides))
                lines.append(f"    {total} = multiply_add({left}, {right}, {total})")
        return lines

    def _operand(self, product: Node, operand: Node, place: int) -> str:
        """A block of height x depth in the first place, or of depth x width in the second."""
        tile, buffer, side = self.tile, self.layout.value(operand, product.attr), self.sides[place]
        kept, summed = (self._corner(side), tile.shape[side]), ("k", tile.depth)
        (top, height), (left, width) = (summed, kept) if place else (kept, summed)
        stored_transposed = product.summed_position(operand) == place
        if tile.tma and stored_transposed:
            return f"{self._name(buffer, (width, height))}.load([{left}, {top}]).T"
        if tile.tma:
            return f"{self._name(buffer, (height, width))}.load([{top}, {left}])"
        rows, columns = f"{top} + tl.arange(0, {height})[:, None]", f"{left} + tl.arange(0, {width})[None, :]"
        if stored_transposed:
            rows, columns = columns, rows
        return f"tl.load({self._address(buffer, rows, columns)})"

    def _strips(self, product: Node) -> list[str]:
        lines, names, width = [], [f"{self.values[product]}_all"], self.width
        while width > self.strip:
            width //= 2
            lines += [f"{n}0, {n}1 = {n}.reshape({self.height}, 2, {width}).permute(0, 2, 1).split()" for n in names]
            names = [name + half for name in names for half in "01"]
        return lines + [f"{self.values[product]}_{piece} = {name}" for piece, name in enumerate(names)]

    def _share(self, product: Node, share: str, column: str) -> str:
        shares = Buffer("shares", product, "float32", (self.part.programs * self.height, self.width))
        row = f"(tile * {self.tile.split} + {share}) * {self.height} + tl.arange(0, {self.height})[:, None]"
        return self._address(shares, row, f"{column}[None, :]")

    def _store_share(self) -> list[str]:
        """Store this program's share of each sum. Opens the block that only the tile's last program enters."""
        products, split = self.stage.products, self.tile.split
        arrivals = self._name(Buffer("arrivals", products[0], "int32", self.part.grid))
        columns = f"tl.arange(0, {self.width})"
        return [
            *(f"tl.store({self._share(p, 'share', columns)}, {self.values[p]}_all)" for p in products),
            "tl.debug_barrier()",
            f"if tl.atomic_add({arrivals} + tile, 1, sem='acq_rel') == {split - 1}:",
            f"    tl.store({arrivals} + tile, 0)",
        ]

    def _whole(self, product: Node, piece: int) -> str:
        if self.tile.split == 1:
            return f"{self.values[product]}_{piece}"
        columns = f"{piece * self.strip} + tl.arange(0, {self.strip})"
        shares = (self._share(product, str(share), columns) for share in range(self.tile.split))
        return " + ".join(f"tl.load({share}, cache_modifier='.cg')" for share in shares)

    def _epilogue(self, piece: int) -> list[str]:
        stage, values = self.stage, self.values
        lines: list[str] = []
        for node in stage.nodes:
            if node.op == "product":
                value = self._whole(node, piece)
            elif node.op in RANDOM_OPS:
                counters = (_Unsigned(f"{name}.to(tl.uint32)", lines) for name in ("key", "i", "j"))
                bits = random_bits(node.op, node.attr, *counters).text
                value = f"{bits}.to(tl.float32) * {2.0**-FRACTION_BITS} + {LOWEST[node.op]}"
            elif node.op in REDUCTIONS:
                value = self._finish(node, lines)
            elif node.op == SELECTION:
                value = self._select(node, lines)
            else:
                value = OPERATIONS[node.op].format(*(values[arg] for arg in node.args))
            lines.append(f"{values[node]} = {value}")
        if stage.stores.keys() & set(stage.loads):
            lines.append("tl.debug_barrier()")  # the thread that overwrites a value may not be the one that loads it
        for target, node in stage.stores.items():
            if target.op == "output":
                rows = Buffer("output", target, "float32", (0, self.layout.size(target.axes)[1]))
                row = f"now.to(tl.int64) * {self.batch_size} + i"
                lines.append(f"tl.store({self._address(rows, row, 'j')}, {values[node]}, mask=ok)")
            for copy in self.layout.copies(target):
                value = f"tl.where(ok, {values[node]}, 0.0)"
                value = f"narrow({value})" if copy.dtype == "bfloat16" else value
                lines.append(f"tl.store({self._address(copy, 'i', 'j')}, {value})")
        for node in stage.reductions:
            masked = f"tl.where(ok, {values[node.args[0]]}, {NEUTRAL[node.op]})"
            dimension, row = self.sides[node.attr], ("down", "across")[node.attr]
            row += f" * {self.tile.pieces} + {piece}" if dimension else ""
            address = self._address(self.schedule.partial(node), row, "ji"[node.attr])
            lines.append(f"tl.store({address}, tl.{node.op}({masked}, {dimension}, keep_dims=True))")
        return lines

    def _select(self, selection: Node, lines: list[str]) -> str:
        """Find the answer a bit at a time, among unsigned integers that sort as the floats do."""
        (matrix, k), name = selection.args, self.values[selection]
        width = self.layout.size(matrix.axes)[1]
        height = min(next_power_of_two(width), CANDIDATES_AT_ONCE)
        address = self._address(self.layout.value(matrix), "j", f"{name}_at")
        lines += [
            f"{name}_found = tl.zeros((1, {self.strip}), tl.uint32)",
            f"{name}_bit = tl.full((1, {self.strip}), {1 << 31}, tl.uint32)",
            "for place in range(32):",
            f"    {name}_trial = {name}_found | {name}_bit",
            f"    {name}_above = tl.zeros(({height}, {self.strip}), tl.int32)",
            f"    for turn in range({ceil_div(width, height)}):",
            f"        {name}_at = turn * {height} + tl.arange(0, {height})[:, None]",
            f"        {name}_keys = sortable(tl.load({address}, mask={name}_at < {width}, other=0.0))",
            f"        {name}_above += (({name}_keys >= {name}_trial) & ({name}_at < {width})).to(tl.int32)",
            f"    {name}_enough = tl.sum({name}_above, 0, keep_dims=True).to(tl.float32) >= {self.values[k]}",
            f"    {name}_found = tl.where({name}_enough, {name}_trial, {name}_found)",
            f"    {name}_bit = {name}_bit >> 1",
        ]
        return f"from_sortable({name}_found)"

    def _finish(self, reduction: Node, lines: list[str]) -> str:
        """Combine the tiles' partial results, always in the same order."""
        partial, op, name = self.schedule.partial(reduction), reduction.op, f"{self.values[reduction]}_parts"
        count = partial.shape[0]
        height = min(next_power_of_two(count), PARTIALS_AT_ONCE)
        loaded = f"tl.load({self._address(partial, 'p', 'j')}, mask=p < {count}, other={NEUTRAL[op]})"
        lines += [
            f"{name} = tl.full(({height}, {self.strip}), {NEUTRAL[op]}, tl.float32)",
            f"for turn in range({ceil_div(count, height)}):",
            f"    p = turn * {height} + tl.arange(0, {height})[:, None]",
            f"    {name} = {COMBINE[op].format(name, loaded)}",
        ]
        return f"tl.{op}({name}, 0, keep_dims=True)"
