"""The matrix product: register tiles, and the loops that cover a block with them. One routine for each precision."""

from itertools import product

from deeppre.engines.native.codegen.builder import F32, I32, I64, POINTER, Cell, Code, Module, Value
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import ceil_div
from deeppre.engines.native.table import PRODUCT

# The record; the block's top, bottom, left and right; its place and stride; the whole task's bottom and right.
PRODUCT_PARAMETERS = [POINTER, I64, I64, I64, I64, POINTER, I64, I64, I64]
_TILE_PARAMETERS = [POINTER, I64, I64, I64, POINTER, I64, I64, I64, I64]
# A tile asks for a part of the next panel of each operand, which would else keep its first tile waiting for memory.
# It never asks beyond its task: that would take lines from the core which is about to write them.
RIGHT_PARTS = 4  # of each vector's strip


def _left_parts(isa: InstructionSet) -> int:
    return ceil_div(isa.lanes, isa.tile_rows)


def _parts_ahead(isa: InstructionSet, row: Value, steps: Value, right_stride: Value) -> tuple[Value, Value]:
    """Where in the next left panel, and in the next right one, the part starts that the tile at `row` asks for."""
    turn, left_parts, strip_bytes = row // isa.tile_rows, _left_parts(isa), steps * (4 * isa.lanes)
    strip = turn // RIGHT_PARTS % isa.tile_vectors * right_stride
    return turn % left_parts * strip_bytes // left_parts, strip + turn % RIGHT_PARTS * strip_bytes // RIGHT_PARTS


def _tile(module: Module, isa: InstructionSet, precision: str, rows: int, vectors: int) -> Code:
    """Sum `depth` lanes of every term into `rows` x `vectors` registers, then store them as floats or add them."""
    code = Code(module, f"tile{rows}x{vectors}", _TILE_PARAMETERS, isa.lanes)
    record, left_offset, right_offset, depth, out, out_stride, adding, left_ahead, right_ahead = code.arguments
    vector_bytes, step = 4 * isa.lanes, isa.multipliers[precision].step
    right_stride = record.word(PRODUCT.index("right_stride"))
    zero = code.value(0, code.integers if precision == "int8" else code.floats)
    sums = {place: Cell(zero) for place in product(range(rows), range(vectors))}
    with code.loop(0, record.word(PRODUCT.index("terms"))) as term:
        left = record.word(term * 2 + len(PRODUCT), POINTER) + left_offset
        right = record.word(term * 2 + len(PRODUCT) + 1, POINTER) + right_offset
        with code.loop(0, depth * vector_bytes, vector_bytes) as k:
            columns = [(right + right_stride * j + k).load(code.integers) for j in range(vectors)]
            (right + right_ahead + k // RIGHT_PARTS).prefetch(level=2)
            (left + left_ahead + k // _left_parts(isa)).prefetch(level=2)
            for i in range(rows):
                row = (left + k + 4 * i).load(I32).splat()
                for j in range(vectors):
                    sums[i, j].set(step(sums[i, j].get(), row, columns[j]))
    results = code.group(cell.get() for cell in sums.values())
    results = results.convert("sitofp", F32) if precision == "int8" else results
    places = code.group(out + out_stride * j + vector_bytes * i for i, j in sums)
    with code.either(adding.compare("!=", 0)) as (then, otherwise):
        with then:
            places.store(places.load(code.floats) + results)
        with otherwise:
            places.store(results)
    return code.finish()


def write_product(module: Module, isa: InstructionSet, precision: str) -> None:
    """`product` fills `out[vector][row][lane]` for a block.

    The summed axis is taken a chunk at a time. That keeps the operands in cache, and 32-bit sums from overflowing.
    """
    most_rows = isa.rows_in_tile(precision)
    shapes = product(range(1, most_rows + 1), range(1, isa.tile_vectors + 1))
    tiles = [_tile(module, isa, precision, rows, vectors) for rows, vectors in shapes]
    code = Code(module, "product", PRODUCT_PARAMETERS, isa.lanes)
    record, top, bottom, left, right, out, out_stride, task_bottom, task_right = code.arguments
    depth, chunk, left_stride, right_stride = (record.word(PRODUCT.index(field)) for field in PRODUCT[1:5])
    lanes, vector_bytes = isa.lanes, 4 * isa.lanes
    with code.loop(0, depth, chunk) as k, code.loop(left, right, isa.panel) as n, code.loop(top, bottom, lanes) as m:
        vectors = ((right - n + (lanes - 1)) // lanes).at_most(isa.tile_vectors)
        rows = (bottom - m).at_most(lanes)
        height = rows
        for count in range(1, ceil_div(lanes, most_rows)):  # tiles of even height: 10 rows go as 5 + 5, not 8 + 2
            height = rows.compare(">", count * most_rows).choose((rows + count) // (count + 1), height)
        with code.loop(0, rows, height) as i:
            choice = ((rows - i).at_most(height) - 1) * isa.tile_vectors + vectors - 1
            steps = (depth - k).at_most(chunk)
            left_part, right_part = _parts_ahead(isa, m + i, steps, right_stride)
            code.call(
                code.table([code.address_of(tile) for tile in tiles]).word(choice),
                record,
                m // lanes * left_stride + k * vector_bytes + i * 4,
                n // lanes * right_stride + k * vector_bytes,
                steps,
                out + (n - left) // lanes * out_stride + (m - top + i) * vector_bytes,
                out_stride,
                k,
                (m + lanes).compare("<", task_bottom).choose(left_stride + left_part, 0),
                (n + isa.panel).compare("<", task_right).choose(isa.tile_vectors * right_stride + right_part, 0),
            )
    code.finish()
