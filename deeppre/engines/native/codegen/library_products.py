"""8-bit products through MKL, which has AMX's tile instructions. Each thread calls it alone, for its own block."""

from deeppre.engines.mkl.library import ONE_OFFSET, PLAIN, ROW_MAJOR, TRANSPOSED
from deeppre.engines.native.codegen.builder import F32, I8, I32, POINTER, Code, Module
from deeppre.engines.native.codegen.products import PRODUCT_PARAMETERS
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.table import PRODUCT

LIBRARY_BLOCK = 384  # the most rows and columns in one call; MKL packs its operands anew in each, so they are many


def write_library_product(module: Module, isa: InstructionSet) -> None:
    """The same `product` as `write_product` gives, on row-major bytes. Whole-number sums are exact, so it is as
    independent of the threads."""
    code = Code(module, "product", PRODUCT_PARAMETERS, isa.lanes)
    record, top, bottom, left, right, out, out_stride, *_ = code.arguments
    field = {name: record.word(n) for n, name in enumerate(PRODUCT)}
    depth, left_stride, right_stride = field["depth"], field["left_stride"], field["right_stride"]
    left_transposed, right_transposed = 1 - field["left_summed"], field["right_summed"]
    sums, no_offset, zero = code.local(I32, LIBRARY_BLOCK**2), code.local(I32), code.value(0, I8)
    no_offset.store(code.value(0, I32))
    threads = code.call(field["set_threads"], code.value(1, I32), returns=I32)
    with code.loop(0, depth, field["chunk"]) as k:
        left_offset = left_transposed.compare("==", 1).choose(k * left_stride + top, top * left_stride + k)
        right_offset = right_transposed.compare("==", 1).choose(left * right_stride + k, k * right_stride + left)
        with code.loop(0, field["terms"]) as term:
            a, b = (record.word(term * 2 + len(PRODUCT) + n, POINTER) for n in (0, 1))
            turns = (transposed * (TRANSPOSED - PLAIN) + PLAIN for transposed in (left_transposed, right_transposed))
            flags = (code.value(ROW_MAJOR), *turns, code.value(ONE_OFFSET))
            code.call(
                field["gemm"],
                *(flag.convert("trunc", I32) for flag in flags),
                *(bottom - top, right - left, (depth - k).at_most(field["chunk"]), code.value(1, F32)),
                *(a + left_offset, left_stride, zero, b + right_offset, right_stride, zero),
                *(term.at_most(1).convert("sitofp", F32), sums, code.value(LIBRARY_BLOCK), no_offset),
            )
        with code.loop(0, bottom - top) as row, code.loop(0, right - left, isa.lanes) as column:
            floats = (sums + (row * LIBRARY_BLOCK + column) * 4).load(code.integers).convert("sitofp", F32)
            place = out + column // isa.lanes * out_stride + row * (4 * isa.lanes)
            place.store(k.compare(">", 0).choose(place.load(code.floats) + floats, floats))
    code.call(field["set_threads"], threads, returns=I32)
    code.finish()
