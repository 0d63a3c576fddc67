"""Moving a tile between the caller's row-major arrays and `tile[vector][row][lane]`. Nothing else touches them."""

from collections.abc import Callable

from deeppre.engines.native.codegen.builder import (
    F32,
    F64,
    I8,
    I32,
    I64,
    POINTER,
    Cell,
    Code,
    Module,
    Type,
    Value,
    vector,
)
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.table import ROWS

_PARAMETERS = [POINTER, I64, I64, I64, I64, POINTER]  # record, top, height, left, width, tile
READERS = ((F32, 4, "bitcast"), (F64, 8, "fptrunc"), (I8, 1, "uitofp"))  # in the order of INPUT_TYPES
CACHE_LINE = 64


def _along_row(
    code: Code,
    isa: InstructionSet,
    width: Value,
    tile_row: Value,
    move: Callable[[Value, Value, bool], None],
    move_end: Callable[[Value, Value], None] | None = None,
) -> None:
    """Call `move(column, place in the tile, whole vector)`. To stay in bounds, a ragged end goes value by value, or
    through `move_end(column, place)`."""
    lanes = code.lanes
    with code.either(width.compare("==", isa.panel)) as (full, ragged):
        with full:
            for start in range(0, isa.panel, lanes):
                move(code.value(start), tile_row + start * 4 * lanes, True)
        with ragged:
            whole = width // lanes * lanes
            with code.loop(0, whole, lanes) as column:
                move(column, tile_row + column * (4 * lanes), True)
            if move_end:
                with code.when(whole.compare("<", width)):
                    move_end(whole, tile_row + whole * (4 * lanes))
            else:
                with code.loop(whole, width) as column:
                    move(column, tile_row + whole * (4 * lanes) + (column - whole) * 4, False)


def write_gather(module: Module, isa: InstructionSet) -> None:
    code = Code(module, "gather", _PARAMETERS, isa.lanes)
    record, top, height, left, width, tile = code.arguments
    address = record.word(0, POINTER)
    order, count, type_number, row_bytes, ahead = (record.word(n) for n in range(1, len(ROWS)))

    def source_row(position: Value) -> Value:
        index = Cell(position)
        with code.when(order.compare("!=", 0)):
            index.set(order.convert("inttoptr", POINTER).word(position))
        return address + index.get() * row_bytes

    def gather(element: Type, size: int, cast: str) -> None:
        with code.loop(0, height) as row:
            source = source_row(top + row) + left * size
            # Shuffled rows defeat the hardware's prefetcher, so the same columns of a later row are asked for now.
            later = source_row((top + row + ahead).at_most(count - 1)) + left * size
            for offset in range(0, isa.panel * size, CACHE_LINE):
                (later + offset).prefetch(level=2)
            (later + (isa.panel * size - 1)).prefetch(level=2)

            def move(column: Value, place: Value, whole: bool) -> None:
                kind = vector(element, isa.lanes) if whole else element
                place.store((source + column * size).load(kind).convert(cast, F32))

            def move_end(column: Value, place: Value) -> None:
                kind = vector(element, isa.lanes)
                real = code.lane_numbers().compare("<", (width - column).convert("trunc", I32))
                name = f"llvm.masked.load.v{isa.lanes}{'i' if element == I8 else 'f'}{8 * size}.p0"
                values = code.intrinsic(
                    name, kind, source + column * size, code.value(1, I32), real, code.value(0, kind)
                )
                place.store(values.convert(cast, F32))

            masks = isa.lanes == 16  # only AVX-512 has masked loads of every type
            _along_row(code, isa, width, tile + row * (4 * isa.lanes), move, move_end if masks else None)

    for number, kind in enumerate(READERS):
        with code.when(type_number.compare("==", number)):
            gather(*kind)
    code.finish()


def write_scatter(module: Module, isa: InstructionSet) -> None:
    code = Code(module, "scatter", _PARAMETERS, isa.lanes)
    record, top, height, left, width, tile = code.arguments
    address, row_bytes = record.word(0, POINTER), record.word(ROWS.index("row_bytes"))
    with code.loop(0, height) as row:
        target = address + (top + row) * row_bytes + left * 4

        def move(column: Value, place: Value, whole: bool) -> None:
            (target + column * 4).store(place.load(code.floats if whole else F32))

        _along_row(code, isa, width, tile + row * (4 * isa.lanes), move)
    code.finish()
