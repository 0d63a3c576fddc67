"""The elementwise operations of a plan, on vectors."""

import math
from collections.abc import Callable

from deeppre.engines.native.codegen.builder import F32, I16, I32, Value
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.plan.evaluate import SIGMOID_LIMIT
from deeppre.plan.random_numbers import FRACTION_BITS, LOWEST, unit_bits

ROUNDER = 1.5 * 2**23  # adding this rounds a float to a whole number, which its low bits then hold
_LOG2_E = 1 / math.log(2)
_EXP2 = (1.0, 0.69314694, 0.24022120, 0.05550713, 0.00967554, 0.00132765)  # 2^f for |f| <= 1/2, to 2e-7
_ONE_BITS, _ROOT_HALF_BITS = 0x3F800000, 0x3F3504F3
NEUTRAL = {"sum": 0.0, "max": -math.inf}
COMBINE: dict[str, Callable[[Value, Value], Value]] = {"sum": Value.__add__, "max": Value.at_least}


def _exp2(t: Value, limit: float) -> Value:
    t = t.at_least(-limit).at_most(limit)
    biased = t + (ROUNDER + 127)  # the low bits are now the exponent field of 2^round(t)
    rest = t - (biased - (ROUNDER + 127))
    low, middle, high = (rest * _EXP2[n + 1] + _EXP2[n] for n in (0, 2, 4))  # in pairs, for a short chain
    square = rest * rest
    power = (high * square + middle) * square + low
    return power * (biased.view(I32) << 23).view(F32)


def exp(x: Value) -> Value:
    return _exp2(x * _LOG2_E, 126.0)


def _log(x: Value) -> Value:
    """With `x = 2^e m` and `m` within a factor of sqrt(2) of 1: the series of `2 atanh((m - 1) / (m + 1))`."""
    shifted = x.view(I32) + (_ONE_BITS - _ROOT_HALF_BITS)
    exponent = ((shifted >> 23) - 127).convert("sitofp", F32)
    mantissa = ((shifted & 0x7FFFFF) + _ROOT_HALF_BITS).view(F32)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = ((square * (2 / 7) + 2 / 5) * square + 2 / 3) * square + 2.0
    return series * ratio + (exponent * math.log(2) + (x - x))  # the last term passes on what is not finite


def _estimate(name: str, x: Value) -> Value:
    return x.code.intrinsic(f"llvm.x86.avx512.{name}14.ps.512", x.type, x, x, x.code.value(-1, I16))


def _sigmoid(isa: InstructionSet, x: Value) -> Value:
    below = _exp2(x * -_LOG2_E, SIGMOID_LIMIT * _LOG2_E) + 1.0
    if not isa.estimates:
        return 1.0 / below
    guess = _estimate("rcp", below)
    return (1.0 - below * guess) * guess + guess


def _inverse_sqrt(isa: InstructionSet, x: Value) -> Value:
    if not isa.estimates:
        return 1.0 / _sqrt(x)
    guess = _estimate("rsqrt", x)
    return (x * guess * (guess * -0.5) + 1.5) * guess


def _sqrt(x: Value) -> Value:
    return x.code.intrinsic(f"llvm.sqrt.v{x.code.lanes}f32", x.type, x)


def operations(isa: InstructionSet) -> dict[str, Callable[..., Value]]:
    return {
        "add": Value.__add__,
        "subtract": Value.__sub__,
        "multiply": Value.__mul__,
        "divide": Value.__truediv__,
        "negative": lambda x: x.code.emit(x.type, f"fneg {x.type} %s", x),
        "absolute": lambda x: x.code.intrinsic(f"llvm.fabs.v{isa.lanes}f32", x.type, x),
        "minimum": Value.at_most,
        "maximum": Value.at_least,
        "less": lambda a, b: a.compare("<", b).convert("uitofp", F32),
        "exp": exp,
        "log": _log,
        "sqrt": _sqrt,
        "inverse_sqrt": lambda x: _inverse_sqrt(isa, x),
        "rint": lambda x: (x + ROUNDER) - ROUNDER,
        "sigmoid": lambda x: _sigmoid(isa, x),
        "copy": lambda x: x,
    }


def draw(op: str, stream: Value | int, key: Value, of_rows: Value, first_unit: Value) -> Value:
    units = first_unit.convert("trunc", I32) + key.code.lane_numbers()
    return fraction(unit_bits(op, stream, key, of_rows, units)) + LOWEST[op]


def fraction(bits: Value) -> Value:
    """From random bits to [0, 1)."""
    return bits.convert("sitofp", F32) * 2.0**-FRACTION_BITS
