"""Rounding float rows into packed lanes, and moving lanes between registers."""

from collections.abc import Callable

from deeppre.engines.native.codegen.builder import I32, Value


def pack_rows(bits: Value, group: int) -> Value:
    """Put each `group` rows side by side within the lanes. A value sits in the low bits; the high ones are ignored."""
    width, rows, packed = 32 // group, list(bits), []
    for first in range(0, len(rows), group):
        lane = rows[first + group - 1] << (32 - width)
        for n in range(group - 1):
            lane |= (rows[first + n] & ((1 << width) - 1)) << (width * n)
        packed.append(lane)
    return bits.code.group(packed)


def bfloat16_bits(x: Value) -> Value:
    return (x.view(I32) + 0x8000) >> 16


def _unzip(first: Value, second: Value, unit: int) -> tuple[Value, Value]:
    """The even and the odd runs of `unit` lanes."""
    even = [n for n in range(2 * first.code.lanes) if n // unit % 2 == 0]
    return first.shuffle(even, second), first.shuffle([n + unit for n in even], second)


def transpose(vectors: list[Value], group: int) -> list[Value]:
    """Turn a square that `pack_rows` packed into the same square packed along its columns."""
    if group > 1:  # first within each square of group x group values
        size = group * group
        order = [n // size * size + n % group * group + n % size // group for n in range(vectors[0].code.lanes * group)]
        vectors = [v.view(f"i{32 // group}", group).shuffle(order).view(I32) for v in vectors]
        vectors = [v.opaque() for v in vectors]  # or LLVM searches long, and in vain, for fewer shuffles
    for _ in range(len(vectors).bit_length() - 1):
        halves = [_unzip(a, b, group) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        vectors = [even for even, _ in halves] + [odd for _, odd in halves]
    return vectors


def reduce_each(vectors: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """A vector whose lane `n` combines all lanes of `vectors[n]`; one vector gives its total in every lane."""
    for _ in range(vectors[0].code.lanes.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [combine(*_unzip(a, b, 1)) for a, b in pairs]
    return vectors[0]
