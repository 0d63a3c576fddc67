"""The k-th largest value of each of `lanes` rows at once, by bisection: no lane branches, and nothing is moved."""

import math
from collections.abc import Callable
from functools import reduce

from deeppre.engines.native.codegen.builder import F32, I32, Cell, Value

CHAINS = 4  # independent totals in a pass, which hide the latency of each
Fold = Callable[[Value, Value], Value]


def ordered(bits: Value) -> Value:
    """From a float's bits to a signed integer that sorts as the floats do, and back again."""
    return bits.compare("<", 0).choose(bits ^ 0x7FFFFFFF, bits)


def _any(lanes: Value) -> Value:
    return lanes.cast("bitcast", f"i{lanes.code.lanes}").compare("!=", 0)


def kth_largest(columns: Value, width: Value, k: Value, wanted: Value) -> Value:
    """`columns` points to `width` vectors, each with one value of every row; only the `wanted` lanes are rows.

    Each pass halves the floats that can be the answer, so there are at most 32. It takes fewer when, in every row,
    some threshold has exactly `k` values at or above it.
    """
    code = columns.code
    size, whole = 4 * code.lanes, width // CHAINS * CHAINS

    def scan(start: Value, take: Fold, combine: Fold) -> Value:
        totals = [Cell(start) for _ in range(CHAINS)]
        with code.loop(0, whole * size, CHAINS * size) as offset:
            for n, total in enumerate(totals):
                total.set(take(total.get(), (columns + offset + n * size).load(code.floats)))
        with code.loop(whole * size, width * size, size) as offset:
            totals[0].set(take(totals[0].get(), (columns + offset).load(code.floats)))
        return reduce(combine, (total.get() for total in totals))

    def count_from(threshold: Value) -> Value:
        def take(count: Value, x: Value) -> Value:
            return x.compare(">=", threshold).choose(count + 1, count)

        return scan(code.value(0, code.integers), take, Value.__add__)

    def least_from(threshold: Value) -> Value:
        def take(least: Value, x: Value) -> Value:
            return x.compare(">=", threshold).choose(least.at_most(x), least)

        return scan(code.value(math.inf, code.floats), take, Value.at_most)

    # At least k values are as large as `low`. While a row is unsettled, its answer is no larger than `high`.
    low = Cell(ordered(scan(code.value(math.inf, code.floats), Value.at_most, Value.at_most).view(I32)))
    high = Cell(ordered(scan(code.value(-math.inf, code.floats), Value.at_least, Value.at_least).view(I32)))
    rank = k.convert("fptosi", I32)
    with code.repeat(lambda: _any(wanted & low.get().compare("<", high.get()))):
        middle, unsettled = high.get() - ((high.get() - low.get()) >> 1), low.get().compare("<", high.get())
        count = count_from(ordered(middle).view(F32))
        low.set((unsettled & count.compare(">=", rank)).choose(middle, low.get()))
        high.set((unsettled & count.compare("<=", rank)).choose(middle - 1, high.get()))
    return least_from(ordered(low.get()).view(F32))
