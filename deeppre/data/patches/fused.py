"""Cutting and preparing 8-bit pictures as one compiled loop, which writes each value once and holds no lock."""

import ctypes
import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.patches.cutting import Album
from deeppre.data.patches.preparation import PatchPreparation, PreparedDataset

LONGEST_LINE = 256  # A patch's line is one vector, and longer ones take long to compile.
# pixels, corners, widths, out, count; gain, the mean's gain, middle, low, high
SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64, *[ctypes.c_float] * 5)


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
        gains = preparation.gain, preparation.gain * preparation.remove_mean
        self._album, self._constants = album, (*gains, preparation.middle, *limits)
        self._block_rows *= 8  # Nothing has to stay in the cache.

    def _prepare(self, out: np.ndarray, start: int) -> None:
        if not 0 <= start < start + len(out) <= len(self):  # The loop checks no address.
            raise IndexError(f"{self.name} has no {len(out)} rows from row {start} on")
        album = self._album
        rows = out if out.dtype == self.dtype else np.empty(out.shape, self.dtype)
        arrays = album.pixels, album.corners[start:], album.widths[start:], rows
        cut = _kernel(self.sample_shape[0], album.pixels.shape[1], self.dtype == np.uint8)
        cut(*(array.ctypes.data for array in arrays), len(out), *self._constants)
        if rows is not out:
            out[...] = rows


@cache
def _kernel(side: int, channels: int, as_bytes: bool) -> Any:
    from deeppre.engines.native.compiler import compiled
    from deeppre.engines.native.instruction_sets import chosen

    source = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    write = partial(_write, side=side, channels=channels, as_bytes=as_bytes)
    return SIGNATURE(*compiled(chosen(1), f"patches {source} {side} {channels} {as_bytes}", write, ["cut"]))


def _write(module: Any, isa: object, side: int, channels: int, as_bytes: bool) -> None:
    """A vector holds one line of a patch. A first loop over the lines adds them up, and a second writes them."""
    from llvmlite import ir

    length = side * channels
    byte, int32, int64, single, double = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
    octets, integers, singles = (ir.VectorType(element, length) for element in (byte, int32, single))
    stored = byte if as_bytes else single
    pointers = [element.as_pointer() for element in (byte, int64, int64, stored)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*pointers, int64, *[single] * 5]), "cut")
    pixels, corners, widths, out, count, gain, mean_gain, middle, low, high = function.args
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
        return code.shuffle_vector(first, first, integers([0] * length))

    def read(patch: Any, line: Any) -> Any:
        corner, width = (code.load(code.gep(array, [patch])) for array in (corners, widths))
        address = code.gep(pixels, [code.mul(code.add(corner, code.mul(line, width)), int64(channels))])
        return code.zext(code.load(code.bitcast(address, octets.as_pointer()), align=1), integers)

    out.add_attribute("noalias")
    add_up = ir.Function(module, ir.FunctionType(int32, [integers]), f"llvm.vector.reduce.add.v{length}i32")
    sums = code.alloca(integers)
    with loop(count) as patch:
        code.store(integers(None), sums)
        with loop(int64(side)) as line:
            code.store(code.add(code.load(sums), read(patch, line)), sums)
        mean = code.fdiv(code.sitofp(code.call(add_up, [code.load(sums)]), double), double(side * length))
        shift = code.fptrunc(
            code.fsub(code.fpext(middle, double), code.fmul(code.fpext(mean_gain, double), mean)), single
        )
        gains, shifts, lows, highs = map(spread, (gain, shift, low, high))
        with loop(int64(side)) as line:
            values = code.fadd(code.fmul(code.sitofp(read(patch, line), singles), gains), shifts)
            values = code.select(code.fcmp_ordered(">", values, lows), values, lows)
            values = code.select(code.fcmp_ordered("<", values, highs), values, highs)
            if as_bytes:
                values = code.trunc(code.fptosi(values, integers), octets)
            address = code.gep(out, [code.mul(code.add(code.mul(patch, int64(side)), line), int64(length))])
            code.store(values, code.bitcast(address, values.type.as_pointer()), align=1)
    code.ret_void()
