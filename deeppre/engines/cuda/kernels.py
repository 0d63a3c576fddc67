"""Turn generated source into something that can be launched: compiled for a GPU, or left to Triton's interpreter."""

import hashlib
import linecache
from functools import lru_cache
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from deeppre.engines.cuda.source import LEADING, KernelParameter, Source
from deeppre.engines.cuda.tiles import Chip

TYPE_NAMES = {"float32": "fp32", "bfloat16": "bf16", "uint8": "u8", "int32": "i32"}

COMMON = """
import triton
import triton.language as tl

@triton.jit
def sortable(x):
    bits = x.to(tl.int32, bitcast=True)
    return (bits ^ ((bits >> 31) | -0x80000000)).to(tl.uint32, bitcast=True)

@triton.jit
def from_sortable(key):
    bits = key.to(tl.int32, bitcast=True)
    return (bits ^ ((~bits >> 31) | -0x80000000)).to(tl.float32, bitcast=True)
"""
ARITHMETIC = """
@triton.jit
def narrow(x):
    return x.to(tl.bfloat16)

@triton.jit
def multiply_add(left, right, total):
    return tl.dot(left, right, total, input_precision="ieee")

@triton.jit
def sigmoid(x):
    # Four instructions; tl.sigmoid spends as many again on subnormal numbers, which make no difference here.
    code: tl.constexpr = "ex2.approx.ftz.f32 $0, $1; add.f32 $0, $0, 0f3F800000; rcp.approx.ftz.f32 $0, $0;"
    return tl.inline_asm_elementwise(code, "=f,f", [x * -1.4426950408889634], tl.float32, True, 1)
"""
# The interpreter truncates to bfloat16 instead of rounding, and multiplies such values' bits as if they were integers.
INTERPRETED_ARITHMETIC = """
@triton.jit
def narrow(x):
    bits = x.to(tl.uint32, bitcast=True)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)

@triton.jit
def multiply_add(left, right, total):
    return tl.dot(left.to(tl.float32), right.to(tl.float32), total, input_precision="ieee")

@triton.jit
def sigmoid(x):
    return 1.0 / (1.0 + tl.exp(-x))
"""
# Programmatic dependent launch: a kernel may start once the one before has released it, and then waits for that to end.
ORDERING = """
@triton.jit
def await_previous():
    {}

@triton.jit
def release_next():
    {}
"""
OVERLAPPING = ORDERING.format("tl.extra.cuda.gdc_wait()", "tl.extra.cuda.gdc_launch_dependents()")
IN_TURN = ORDERING.format("pass", "pass")


def interpreted(source: Source) -> Any:
    return _define(COMMON + INTERPRETED_ARITHMETIC + IN_TURN + source.text)


def compiled(source: Source, chip: Chip) -> Any:
    """Needs no GPU. Triton keeps the result on disk, under the hash of the text, the options and the target."""
    text = COMMON + ARITHMETIC + (OVERLAPPING if chip.is_hopper_or_later else IN_TURN) + source.text
    types = (*LEADING.values(), *map(_type_name, source.parameters))
    return _compile(text, types, source.warps, source.registers, chip)


def _type_name(parameter: KernelParameter) -> str:
    name = TYPE_NAMES[parameter.buffer.dtype]
    return f"tensordesc<{name}{list(parameter.block)}>" if parameter.block else f"*{name}"


@lru_cache(256)
def _compile(text: str, types: tuple[str, ...], warps: int, registers: int | None, chip: Chip) -> Any:
    kernel = _define(text)
    aligned = {(n,): [["tt.divisibility", 16]] for n, name in enumerate(types) if name.startswith("*")}
    options: dict[str, Any] = {"num_warps": warps, "maxnreg": registers, "launch_pdl": chip.is_hopper_or_later}
    options["enable_fp_fusion"] = True  # Triton's default is changing, and it warns those who leave it open
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), attrs=aligned)
    return triton.compile(source, GPUTarget("cuda", chip.architecture, 32), options)


@lru_cache(256)
def _define(text: str) -> Any:
    # Triton reads a function's source through `inspect`, which finds it in `linecache` without any file.
    name = f"<deeppre kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    module: dict[str, Any] = {"__name__": "deeppre_kernel"}
    exec(compile(text, name, "exec"), module)
    return module["kernel"]
