"""The matrix product: register tiles, and the loops that cover a block with them. One routine for each precision."""

from itertools import product

from deeppre.engines.native.codegen.builder import F32, I32, I64, POINTER, Cell, Code, Module
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import pieces
from deeppre.engines.native.table import PRODUCT

_TILE_PARAMETERS = [POINTER, I64, I64, I64, POINTER, I64, I64]


def _tile(module: Module, isa: InstructionSet, precision: str, rows: int, vectors: int) -> Code:
    """Sum `depth` lanes of every term into `rows` x `vectors` registers, then store them as floats or add them."""
    code = Code(module, f"tile{rows}x{vectors}", _TILE_PARAMETERS, isa.lanes)
    record, left_offset, right_offset, depth, out, out_stride, adding = code.arguments
    vector_bytes, step = 4 * isa.lanes, isa.multipliers[precision].step
    right_stride = record.word(PRODUCT.index("right_stride"))
    zero = code.value(0, code.integers if precision == "int8" else code.floats)
    sums = {place: Cell(zero) for place in product(range(rows), range(vectors))}
    with code.loop(0, record.word(PRODUCT.index("terms"))) as term:
        left = record.word(term * 2 + len(PRODUCT), POINTER) + left_offset
        right = record.word(term * 2 + len(PRODUCT) + 1, POINTER) + right_offset
        with code.loop(0, depth * vector_bytes, vector_bytes) as k:
            columns = [(right + right_stride * j + k).load(code.integers) for j in range(vectors)]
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
    """`product(record, top, bottom, left, right, out, out_stride)` fills `out[vector][row][lane]` for that block.

    The summed axis is taken a chunk at a time. That keeps the operands in cache, and 32-bit sums from overflowing.
    """
    most_rows = isa.rows_in_tile(precision)
    shapes = product(range(1, most_rows + 1), range(1, isa.tile_vectors + 1))
    tiles = [_tile(module, isa, precision, rows, vectors) for rows, vectors in shapes]
    code = Code(module, "product", [POINTER, I64, I64, I64, I64, POINTER, I64], isa.lanes)
    record, top, bottom, left, right, out, out_stride = code.arguments
    depth, chunk, left_stride, right_stride = (record.word(PRODUCT.index(field)) for field in PRODUCT[1:5])
    lanes, vector_bytes = isa.lanes, 4 * isa.lanes
    with code.loop(0, depth, chunk) as k, code.loop(left, right, isa.panel) as n, code.loop(top, bottom, lanes) as m:
        vectors = ((right - n + (lanes - 1)) // lanes).at_most(isa.tile_vectors)
        rows = (bottom - m).at_most(lanes)
        height = rows
        for count in range(1, pieces(lanes, most_rows)):  # tiles of even height: 10 rows go as 5 + 5, not 8 + 2
            height = rows.compare(">", count * most_rows).choose((rows + count) // (count + 1), height)
        with code.loop(0, rows, height) as i:
            choice = ((rows - i).at_most(height) - 1) * isa.tile_vectors + vectors - 1
            code.call(
                code.table([code.address_of(tile) for tile in tiles]).word(choice),
                record,
                m // lanes * left_stride + k * vector_bytes + i * 4,
                n // lanes * right_stride + k * vector_bytes,
                (depth - k).at_most(chunk),
                out + (n - left) // lanes * out_stride + (m - top + i) * vector_bytes,
                out_stride,
                k,
            )
    code.finish()
