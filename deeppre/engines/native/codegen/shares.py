"""A product that is split along the batch: computing the share of each run of rows, and adding the shares up."""

from deeppre.engines.native.codegen.builder import I64, POINTER, WORD, Cell, Code, Module, Value
from deeppre.engines.native.codegen.products import PRODUCT_PARAMETERS
from deeppre.engines.native.codegen.stages import KERNEL_PARAMETERS, ROWS_AT_ONCE
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.table import PRODUCT, SHARES, TASK


def _fields(record: Value) -> dict[str, Value]:
    return {name: record.word(n, POINTER if name in ("address", "records") else I64) for n, name in enumerate(SHARES)}


def write_multiply_shares(module: Module, isa: InstructionSet) -> None:
    """A kernel like a stage's. It fills `[share][vector][row][lane]` for the task's rows."""
    code = Code(module, "multiply_shares", KERNEL_PARAMETERS, isa.lanes)
    table, task = code.arguments[:2]
    top, bottom, start = (task.word(TASK.index(name)) for name in ("top", "bottom", "left"))
    shares, zero = _fields(table + start * WORD), code.value(0)
    with code.loop(top, bottom, shares["rows"]) as row:
        number = row // shares["rows"]
        record, out = (
            shares["records"] + number * shares["record_bytes"],
            shares["address"] + number * shares["share_bytes"],
        )
        whole = zero, shares["height"], zero, shares["width"]
        code.call(record.word(PRODUCT.index("routine")), record, *whole, out, shares["stride"], *whole[1::2])
    code.finish()


def write_add_shares(module: Module, isa: InstructionSet) -> None:
    """It stands in for the product's routine, and so fills `out[vector][row][lane]` for a block."""
    code = Code(module, "add_shares", PRODUCT_PARAMETERS, isa.lanes)
    record, top, bottom, left, right, out, out_stride, *_ = code.arguments
    shares, size = _fields(record), 4 * isa.lanes
    with code.loop(left, right, isa.lanes) as column, code.loop(top, bottom, ROWS_AT_ONCE) as row:
        corner = shares["address"] + column // isa.lanes * shares["stride"] + row * size
        totals = [Cell(code.value(0.0, code.floats)) for _ in range(ROWS_AT_ONCE)]
        with code.loop(0, shares["count"] * shares["share_bytes"], shares["share_bytes"]) as offset:
            for n, total in enumerate(totals):
                total.set(total.get() + (corner + offset + n * size).load(code.floats))
        for n, total in enumerate(totals):
            (out + (column - left) // isa.lanes * out_stride + (row - top + n) * size).store(total.get())
    code.finish()
