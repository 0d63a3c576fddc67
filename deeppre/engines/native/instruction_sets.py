"""All that the native engine knows about CPUs: a tile size and a few instructions for each instruction set."""

import os
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm
from numpy._core._multiarray_umath import __cpu_features__

from deeppre.engines.mkl.library import has_exact_int8
from deeppre.engines.native.codegen.builder import F32, I8, I16, I32, Type, Value, vector
from deeppre.errors import UsageError

MultiplyAdd = Callable[[Value, Value, Value], Value]


@dataclass(frozen=True)
class Multiplier:
    """How one precision is multiplied: `step(sums, left, right)` adds the dot product within each 32-bit lane."""

    group: int  # operand values in a lane
    step: MultiplyAdd
    speed: float  # multiplications a second, relative to float32
    most_rows: int = 8  # in a tile, where the step needs a register of its own
    by_library: bool = False  # MKL multiplies instead, from row-major operands
    left_levels: int = 127  # how far the left operand of an 8-bit product may lie from its middle


@dataclass(frozen=True, eq=False)
class InstructionSet:
    name: str
    architecture: str  # as LLVM names it
    cpu: str  # the oldest model to generate code for
    features: tuple[str, ...]
    lanes: int  # 32-bit lanes in a register
    tile_rows: int  # the register tile is tile_rows x tile_vectors, or smaller
    tile_vectors: int
    multipliers: Mapping[str, Multiplier]
    unsigned_left: bool = True
    estimates: bool = False  # whether to use AVX-512's 14-bit reciprocals, refined once, in place of division

    @property
    def panel(self) -> int:
        """Columns in a tile."""
        return self.lanes * self.tile_vectors

    def rows_in_tile(self, precision: str) -> int:
        return min(self.tile_rows, self.multipliers[precision].most_rows)


def _dot(intrinsic: str, element: Type, per_lane: int) -> MultiplyAdd:
    def step(sums: Value, left: Value, right: Value) -> Value:
        return sums.code.intrinsic(intrinsic, sums.type, sums, *(v.view(element, per_lane) for v in (left, right)))

    return step


def _pairs(intrinsic: str, most_rows: int) -> Multiplier:
    """8-bit values held in 16 bits, for CPUs whose only 8-bit multiplication saturates."""

    def step(sums: Value, left: Value, right: Value) -> Value:
        return sums + sums.code.intrinsic(intrinsic, sums.type, left.view(I16, 2), right.view(I16, 2))

    return Multiplier(2, step, 1.5, most_rows)


def _seven_by_eight_bits(sums: Value, left: Value, right: Value) -> Value:
    """AVX2's 8-bit multiplication, which cannot saturate while its left operand stays under 128."""
    code, words = sums.code, vector(I16, 2 * sums.code.lanes)
    pairs = code.intrinsic("llvm.x86.avx2.pmadd.ub.sw", words, left.view(I8, 4), right.view(I8, 4))
    return sums + code.intrinsic("llvm.x86.avx2.pmadd.wd", sums.type, pairs, code.value(1, words))


def _vnni(bits: int) -> Multiplier:
    return Multiplier(4, _dot(f"llvm.x86.avx512.vpdpbusd.{bits}", I32, 1), 4)


def _extend(base: InstructionSet, name: str, feature: str, **multipliers: Multiplier) -> InstructionSet:
    return replace(base, name=name, features=(*base.features, feature), multipliers={**base.multipliers, **multipliers})


_FLOAT32 = {"float32": Multiplier(1, lambda sums, left, right: left.view(F32) * right.view(F32) + sums, 1)}
_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "prfchw", "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_HOST = {"amd64": "x86_64", "arm64": "aarch64"}.get(platform.machine().lower(), platform.machine().lower())

PORTABLE = InstructionSet("portable", _HOST, "", (), 4, 4, 2, _FLOAT32)
AVX2 = InstructionSet(
    "avx2", "x86_64", "x86-64-v3", _V3, 8, 4, 3, _FLOAT32 | {"int8": _pairs("llvm.x86.avx2.pmadd.wd", 3)}
)
# 1.3 times as fast and a bit coarser, which a product that only nominates candidates can afford.
AVX2_NOMINATING = replace(
    AVX2,
    name="avx2-nominating",
    tile_vectors=2,
    multipliers=_FLOAT32 | {"int8": Multiplier(4, _seven_by_eight_bits, 2, left_levels=63)},
)
AVX2_VNNI = _extend(AVX2, "avx2-vnni", "avxvnni", int8=_vnni(256))
AVX512 = InstructionSet(
    "avx512",
    "x86_64",
    "x86-64-v4",
    _V4,
    16,
    8,
    3,
    _FLOAT32 | {"int8": _pairs("llvm.x86.avx512.pmaddw.d.512", 8)},
    estimates=True,
)
AVX512_VNNI = _extend(AVX512, "avx512-vnni", "avx512vnni", int8=_vnni(512))
AVX512_BF16 = _extend(
    AVX512_VNNI,
    "avx512-bf16",
    "avx512bf16",
    bfloat16=Multiplier(2, _dot("llvm.x86.avx512bf16.dpbf16ps.512", "bfloat", 2), 2),
)
AVX512_MKL = replace(
    AVX512_BF16,
    name="avx512-mkl",
    multipliers={**AVX512_BF16.multipliers, "int8": replace(_vnni(512), by_library=True)},
)
NEON = InstructionSet("neon", "aarch64", "generic", (), 4, 4, 5, _FLOAT32, unsigned_left=False)
NEON_DOT = _extend(
    NEON, "neon-dot", "dotprod", int8=Multiplier(4, _dot("llvm.aarch64.neon.sdot.v4i32.v16i8", I8, 4), 4)
)

# The best first. The last is for CPUs with AMX, where it is tried on batches that may repay MKL's packing of weights.
INSTRUCTION_SETS = (AVX512_BF16, AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, NEON_DOT, NEON, PORTABLE, AVX512_MKL)
LEAST_AMX_BATCH = 64


@cache
def host_features() -> frozenset[str]:
    # LLVM leaves Arm's dot product out of its list.
    features = {"dotprod": __cpu_features__.get("ASIMDDP"), **llvm.get_host_cpu_features()}
    return frozenset(name for name, present in features.items() if present)


def can_run(isa: InstructionSet) -> bool:
    if isa.architecture != _HOST or not host_features() >= {*isa.features}:
        return False
    return isa is not AVX512_MKL or has_exact_int8()


def chosen() -> InstructionSet:
    """The one that DEEPPRE_ISA names, or else the best that this CPU has."""
    if name := os.environ.get("DEEPPRE_ISA"):
        for isa in INSTRUCTION_SETS:
            if isa.name == name and can_run(isa):
                return isa
        names = ", ".join(isa.name for isa in filter(can_run, INSTRUCTION_SETS))
        raise UsageError(f"DEEPPRE_ISA is {name!r}, which this CPU cannot run. Unset it, or choose from {names}.")
    return next(filter(can_run, INSTRUCTION_SETS))


def candidates(batch_size: int) -> list[InstructionSet]:
    """Those that may be the fastest for 8-bit batches of this size. The last is `chosen`."""
    has_amx = "amx-int8" in host_features() and not os.environ.get("DEEPPRE_ISA")
    return [AVX512_MKL, chosen()] if has_amx and batch_size >= LEAST_AMX_BATCH and can_run(AVX512_MKL) else [chosen()]


def for_nominating(isa: InstructionSet, precision: str) -> InstructionSet:
    """The form of it that sparse plans use. They generate all their own products."""
    if precision != "int8":
        return isa
    return {AVX2: AVX2_NOMINATING, AVX512_MKL: AVX512_BF16}.get(isa, isa)
