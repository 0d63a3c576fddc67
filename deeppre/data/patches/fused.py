"""Cutting and preparing 8-bit pictures as one compiled loop, which writes each value once and holds no lock."""

import ctypes
import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.patches.cutting import Album
from deeppre.data.patches.preparation import PatchPreparation, PreparedDataset

LONGEST_LINE = 256  # A patch's line is unrolled, and longer ones take long to compile.
LANES = 16
# pixels, corners, widths, out, count; gain, middle, low, high
SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64, *[ctypes.c_float] * 4)


def prepared(raw: Dataset, preparation: PatchPreparation, threads: int) -> Dataset:
    """The same values as a PreparedDataset's, sooner where that is possible."""
    if (
        not preparation.arrays()
        and isinstance(raw, Album)
        and raw.dtype == np.uint8
        and raw.shape[1] <= LONGEST_LINE * raw.sample_shape[0]
    ):
        return FusedPatches(raw, preparation, threads)
    return PreparedDataset(raw, preparation, threads)


class FusedPatches(PreparedDataset):
    def __init__(self, album: Album, preparation: PatchPreparation, threads: int) -> None:
        super().__init__(album, preparation, threads)
        limits = (-math.inf, math.inf) if preparation.deviation is None else preparation.limits
        self._album, self._constants = album, (preparation.gain, preparation.middle, *limits)
        self._has_mean = preparation.remove_mean
        self._block_rows *= 8  # Nothing has to stay in the cache.

    def _prepare(self, out: np.ndarray, start: int) -> None:
        if not 0 <= start < start + len(out) <= len(self):  # The loop checks no address.
            raise IndexError(f"{self.name} has no {len(out)} rows from row {start} on")
        album = self._album
        rows = out if out.dtype == self.dtype else np.empty(out.shape, self.dtype)
        arrays = album.pixels, album.corners[start:], album.widths[start:], rows
        cut = _kernel(self.sample_shape[0], album.pixels.shape[1], self.dtype == np.uint8, self._has_mean)
        cut(*(array.ctypes.data for array in arrays), len(out), *self._constants)
        if rows is not out:
            out[...] = rows


@cache
def _kernel(side: int, channels: int, as_bytes: bool, has_mean: bool) -> Any:
    from deeppre.engines.native.compiler import compiled
    from deeppre.engines.native.instruction_sets import chosen

    source = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    write = partial(_write, side=side, channels=channels, as_bytes=as_bytes, has_mean=has_mean)
    return SIGNATURE(*compiled(chosen(1), f"patches {source} {side} {channels} {as_bytes} {has_mean}", write, ["cut"]))


def _write(module: Any, isa: object, side: int, channels: int, as_bytes: bool, has_mean: bool) -> None:
    """A first loop over a patch's lines adds them up, and a second writes them.

    A line is cut into vectors of a power of two, the last of which overlaps the one before: others compile badly.
    """
    from llvmlite import ir

    length = side * channels
    lanes = min(LANES, 1 << length.bit_length() - 1)
    offsets = [*range(0, length - lanes, lanes), length - lanes]
    byte, int32, int64, single, double = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
    octets, integers, singles = (ir.VectorType(element, lanes) for element in (byte, int32, single))
    stored = byte if as_bytes else single
    pointers = [element.as_pointer() for element in (byte, int64, int64, stored)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*pointers, int64, *[single] * 4]), "cut")
    pixels, corners, widths, out, count, gain, middle, low, high = function.args
    code = ir.IRBuilder(function.append_basic_block())

    @contextmanager
    def loop(turns: Any) -> Iterator[Any]:
        before, body = code.block, function.append_basic_block()
        code.branch(body)
        code.position_at_end(body)
        turn = code.phi(int64)
        turn.add_incoming(int64(0), before)
        yield turn
        turn.add_incoming(following := code.add(turn, int64(1)), code.block)
        code.cbranch(code.icmp_signed("<", following, turns), body, after := function.append_basic_block())
        code.position_at_end(after)

    def spread(value: Any) -> Any:
        first = code.insert_element(singles(ir.Undefined), value, int32(0))
        return code.shuffle_vector(first, first, integers([0] * lanes))

    def read(corner: Any, width: Any, line: Any) -> list[Any]:
        start = code.gep(pixels, [code.mul(code.add(corner, code.mul(line, width)), int64(channels))])
        addresses = (code.bitcast(code.gep(start, [int64(offset)]), octets.as_pointer()) for offset in offsets)
        return [code.zext(code.load(address, align=1), integers) for address in addresses]

    def shift_of(corner: Any, width: Any) -> Any:
        code.store(integers(None), sums)
        with loop(int64(side)) as line:
            *whole, last = read(corner, width, line)
            unseen = code.and_(last, integers([-(lane >= -length % lanes) for lane in range(lanes)]))
            code.store(reduce(code.add, [*whole, unseen], code.load(sums)), sums)
        mean = code.fdiv(code.sitofp(code.call(add_up, [code.load(sums)]), double), double(side * length))
        return code.fptrunc(code.fsub(code.fpext(middle, double), code.fmul(code.fpext(gain, double), mean)), single)

    out.add_attribute("noalias")
    add_up = ir.Function(module, ir.FunctionType(int32, [integers]), f"llvm.vector.reduce.add.v{lanes}i32")
    sums = code.alloca(integers)
    with loop(count) as patch:
        corner, width = (code.load(code.gep(array, [patch])) for array in (corners, widths))
        gains, shifts, lows, highs = map(spread, (gain, shift_of(corner, width) if has_mean else middle, low, high))
        with loop(int64(side)) as line:
            start = code.gep(out, [code.mul(code.add(code.mul(patch, int64(side)), line), int64(length))])
            for offset, piece in zip(offsets, read(corner, width, line), strict=True):
                values = code.fadd(code.fmul(code.sitofp(piece, singles), gains), shifts)
                values = code.select(code.fcmp_ordered(">", values, lows), values, lows)
                values = code.select(code.fcmp_ordered("<", values, highs), values, highs)
                if as_bytes:
                    values = code.trunc(code.fptosi(values, integers), octets)
                code.store(values, code.bitcast(code.gep(start, [int64(offset)]), values.type.as_pointer()), align=1)
    code.ret_void()
