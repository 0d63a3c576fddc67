"""Cutting and preparing 8-bit pictures as one compiled loop, which writes each value once and holds no lock."""

import ctypes
import hashlib
import math
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.patches.cutting import Album
from deeppre.data.patches.preparation import PatchPreparation, PreparedDataset

LONGEST_LINE = 256  # A patch's line is unrolled, and longer ones take long to compile.
LANES = 16
FEWEST_VALUES = 2**24  # NumPy prepares as many sooner than LLVM is loaded, and training reads them only once.
# pixels, corners, widths, out, count; gain, middle, low, high
SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64, *[ctypes.c_float] * 4)


def prepared(raw: Dataset, preparation: PatchPreparation, threads: int) -> Dataset:
    """The same values as a PreparedDataset's, sooner where that is possible."""
    if (
        not preparation.arrays()
        and isinstance(raw, Album)
        and raw.dtype == np.uint8
        and math.prod(raw.shape) > FEWEST_VALUES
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
    from deeppre.engines.native.codegen.builder import F32, F64, I8, I32, I64, POINTER, Cell, Code, Value, vector

    length = side * channels
    lanes = min(LANES, 1 << length.bit_length() - 1)
    offsets, size = [*range(0, length - lanes, lanes), length - lanes], 1 if as_bytes else 4
    code = Code(module, "cut", [*[POINTER] * 4, I64, *[F32] * 4], lanes)
    pixels, corners, widths, out, count, gain, middle, low, high = code.arguments

    def rounded(operation: str, a: Value, b: Value) -> Value:
        """Never fused with the next operation, as it is not in NumPy."""
        return code.emit(a.type, f"{operation} {a.type} %s, %s", a, b)

    def read(corner: Value, width: Value, line: Value) -> Value:
        start = pixels + (corner + line * width) * channels
        return code.group(start + offset for offset in offsets).load(vector(I8, lanes)).convert("zext", I32)

    def shift_of(corner: Value, width: Value) -> Value:
        sums, unseen = Cell(code.value(0, code.integers)), code.lane_numbers().compare(">=", -length % lanes)
        with code.loop(0, side) as line:
            *whole, last = read(corner, width, line)
            sums.set(sum(whole, sums.get()) + unseen.choose(last, 0))
        total = code.intrinsic(f"llvm.vector.reduce.add.v{lanes}i32", I32, sums.get()).convert("sitofp", F64)
        scaled = rounded("fmul", gain.convert("fpext", F64), rounded("fdiv", total, code.value(side * length, F64)))
        return rounded("fsub", middle.convert("fpext", F64), scaled).convert("fptrunc", F32)

    with code.loop(0, count) as patch:
        corner, width = corners.word(patch), widths.word(patch)
        gains, shifts, lows, highs = map(
            Value.splat, (gain, shift_of(corner, width) if has_mean else middle, low, high)
        )
        with code.loop(0, side) as line:
            start = out + (patch * side + line) * (length * size)
            for offset, piece in zip(offsets, read(corner, width, line), strict=True):
                values = rounded("fadd", rounded("fmul", piece.convert("sitofp", F32), gains), shifts)
                values = values.at_least(lows).at_most(highs)
                (start + offset * size).store(
                    values.convert("fptosi", I32).convert("trunc", I8) if as_bytes else values
                )
    code.finish()
