"""The validating, learning and recall phases, as Numba functions that hold no lock.

All that Numba compiles is in this file, because its cache does not notice edits to any other. Nothing here checks an
index: `Pyramids` does.

    patterns  (bytes, columns) uint8    a pattern is a column, 8 bits to a byte; `LANES` spare columns end the array
    wiring    (leaves, connectivity)    the bit of the pattern that each terminal of the first layer reads
    memory    (neurons, 2) uint64       bit `a` of word `v` is set where cell `a` holds `v`, and of neither if undefined

Neurons are numbered layer by layer, the apex last, so neuron `leaves + n` reads those from `n * connectivity` on.
Terminal `j` gives bit `j` of an address.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import int32, int64, types, uint8, uint64
from numba.extending import intrinsic, register_jitable

LANES = 128  # patterns that pass through a neuron together, in loops that become vector instructions
UNDEFINED = 2
# A bit that is as often set in both classes may still tell them apart together with another.
VARIANCE_WEIGHT, LEAST_WEIGHT = 0.3, 1e-12
NONE, ONE, EVERY = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)
# The cells whose address has a 1 at each terminal.
HIGH = np.array([sum(1 << cell for cell in range(64) if cell >> terminal & 1) for terminal in range(6)], np.uint64)

_inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy")


@intrinsic
def _count(typing_context: Any, cells: Any) -> Any:
    return int64(uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@_inlined
def _draw(key: Any, counter: int, n: int) -> Any:
    """A whole number below `n` that depends on the arguments alone, by the hash of SplitMix64."""
    x = key + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((x >> uint64(32)) * uint64(n) >> uint64(32))


@_inlined
def _bisect(edges: Any, value: float) -> int:
    """As `np.searchsorted`, but quick to compile."""
    low, width = 0, len(edges)
    while width > 1:
        low += width // 2 if edges[low + width // 2 - 1] <= value else 0
        width -= width // 2
    return low


@_inlined
def _all_cells(connectivity: int) -> Any:
    return EVERY >> uint64(64 - (1 << connectivity))


@_inlined
def _allowed_by(value: Any, high: Any) -> Any:
    """The cells that a terminal with this value leaves addressable."""
    return (high if value != 0 else NONE) | (~high if value != 1 else NONE)


@_inlined
def _validating_value(addressable: Any, zeros: Any, ones: Any) -> Any:
    """Equation 1: defined only if every addressable cell holds the same value."""
    return uint8(UNDEFINED - 2 * (addressable & ~zeros == NONE) - (addressable & ~ones == NONE))


@_inlined
def _chosen_cell(addressable: Any, right: Any, wrong: Any, key: Any, counter: int) -> Any:
    """Equation 2: one of the cells that hold the desired value already, or else an undefined one. As a mask."""
    cells = addressable & right or addressable & ~wrong
    if cells & (cells - ONE):
        for _ in range(_draw(key, counter, _count(cells))):
            cells &= cells - ONE
    return cells & ~(cells - ONE)


@_inlined
def _recalled_value(addressable: Any, zeros: Any, ones: Any) -> Any:
    """Equation 3: the value that more of the addressable cells hold."""
    lead = _count(addressable & ones) - _count(addressable & zeros)
    return uint8(UNDEFINED - 2 * (lead < 0) - (lead > 0))


@_inlined
def _read_leaves(patterns: Any, column: int, wiring: Any, memory: Any, addresses: Any, values: Any) -> None:
    """The first layer, for `LANES` patterns. One cell is addressed, so equations 1 and 3 both give its content."""
    for leaf in range(len(wiring)):
        address, value = addresses[leaf], values[leaf]
        for lane in range(LANES):
            address[lane] = 0
        for terminal in range(wiring.shape[1]):
            bit = wiring[leaf, terminal]
            source, mask, weight = patterns[bit >> 3, column:], uint8(1 << (bit & 7)), uint8(1 << terminal)
            for lane in range(LANES):
                address[lane] |= weight if source[lane] & mask else uint8(0)
        zeros, ones = memory[leaf, 0], memory[leaf, 1]
        for lane in range(LANES):
            cell = ONE << uint64(address[lane])
            value[lane] = 0 if cell & zeros else 1 if cell & ones else UNDEFINED


@_inlined
def _narrow(addressable: Any, values: Any, first: int, connectivity: int) -> None:
    """Each lane's addressable cells, in a neuron that reads those from `first` on."""
    for lane in range(LANES):
        addressable[lane] = _all_cells(connectivity)
    for terminal in range(connectivity):
        value, high = values[first + terminal], HIGH[terminal]
        for lane in range(LANES):
            addressable[lane] &= _allowed_by(value[lane], high)


@_inlined
def _mark_news(
    memory: Any, values: Any, addressable: Any, connectivity: int, leaves: int, desired: int, news: Any
) -> int:
    """Validates `LANES` patterns, and marks those that would store something. Returns whether there are any.

    A defined validating value stays as it is while cells fill, so an unmarked pattern stores nothing later either.
    """
    for neuron in range(leaves, len(memory)):
        _narrow(addressable, values, (neuron - leaves) * connectivity, connectivity)
        value, zeros, ones = values[neuron], memory[neuron, 0], memory[neuron, 1]
        for lane in range(LANES):
            value[lane] = _validating_value(addressable[lane], zeros, ones)
    for lane in range(LANES):
        news[lane] = 0
    for neuron in range(len(memory)):
        value = values[neuron]
        for lane in range(LANES):
            news[lane] |= value[lane] & UNDEFINED
    apex, opposite, found = values[len(memory) - 1], uint8(1 - desired), uint8(0)
    for lane in range(LANES):
        news[lane] = news[lane] if apex[lane] != opposite else uint8(0)
        found = uint8(found | news[lane])
    return found


@_inlined
def _teach(
    memory: Any, addresses: Any, connectivity: int, desired: int, key: Any, turn: int, values: Any, addressable: Any
) -> None:
    """One pattern, given as its leaves' addresses: validate up to the apex, then learn down from it."""
    neurons, leaves = len(memory), len(addresses)
    for neuron in range(neurons):
        if neuron < leaves:
            cells = ONE << uint64(addresses[neuron])
        else:
            cells = _all_cells(connectivity)
            for terminal in range(connectivity):
                cells &= _allowed_by(values[uint64((neuron - leaves) * connectivity + terminal)], HIGH[terminal])
        addressable[neuron] = cells
        values[neuron] = _validating_value(cells, memory[neuron, 0], memory[neuron, 1])
    if values[neurons - 1] == 1 - desired:
        return
    values[neurons - 1] = desired  # From here on, `values` are the desired outputs.
    for neuron in range(neurons - 1, leaves - 1, -1):
        value = values[neuron]
        right, wrong = memory[neuron, value], memory[neuron, value ^ uint8(1)]
        cell = _chosen_cell(addressable[neuron], right, wrong, key, turn * neurons + neuron)
        memory[neuron, value] |= cell
        for terminal in range(connectivity):
            values[uint64((neuron - leaves) * connectivity + terminal)] = cell & HIGH[terminal] != NONE
    for leaf in range(leaves):
        memory[leaf, values[leaf]] |= addressable[leaf]


def wire(rates: Any, neighbours: Any, pairs: Any, keys: Any, memory: Any, wiring: Any) -> None:
    """Connect each pyramid that is still blank to bits, favouring those that tell its two classes apart.

    rates      : (classes, bits) how often each bit is set in each class
    neighbours : offsets between bits that lie close in a picture. If there are any, a neuron reads one neighbourhood.
    """
    bits, first, second = rates.shape[1], -1, -1
    edges = np.empty(bits)
    for pyramid in range(len(wiring)):
        if memory[pyramid, -1, 0] | memory[pyramid, -1, 1]:
            continue
        if pairs[pyramid, 0] != first or pairs[pyramid, 1] != second:
            first, second, total = pairs[pyramid, 0], pairs[pyramid, 1], 0.0
            for bit in range(bits):
                a, b = rates[first, bit], rates[second, bit]
                total += abs(a - b) + VARIANCE_WEIGHT * (a + b) / 2 * (1 - (a + b) / 2) + LEAST_WEIGHT
                edges[bit] = total
        for leaf in range(wiring.shape[1]):
            for terminal in range(wiring.shape[2]):
                key, counter = ~keys[pyramid], leaf * wiring.shape[2] + terminal
                if terminal and len(neighbours):
                    bit = (wiring[pyramid, leaf, 0] + neighbours[_draw(key, counter, len(neighbours))]) % bits
                else:
                    bit = _bisect(edges, edges[-1] * _draw(key, counter, 2**32) / 2**32)
                wiring[pyramid, leaf, terminal] = bit


def learn(patterns: Any, spans: Any, starts: Any, keys: Any, wiring: Any, memory: Any) -> None:
    """Teach each pyramid the patterns of its two classes, one of each in turn, going round from its own start.

    spans  : (pyramids, 2, 2) the first column and the count of the patterns to be given 0, and of those to be given 1.
             After a span come its first `LANES` patterns again, or all of them if there are fewer.
    starts : (pyramids, 2) where in each span to begin
    """
    leaves, connectivity, neurons = wiring.shape[1], wiring.shape[2], memory.shape[1]
    addresses, news = np.empty((2, leaves, LANES), np.uint8), np.empty((2, LANES), np.uint8)
    values, addressable = np.empty((neurons, LANES), np.uint8), np.empty(LANES, np.uint64)
    one_values, one_addressable = np.empty(neurons, np.uint8), np.empty(neurons, np.uint64)
    for pyramid in range(len(memory)):
        cells, span = memory[pyramid], spans[pyramid]
        for done in range(0, max(span[0, 1], span[1, 1]), LANES):
            found = 0
            for side in range(2):
                if done < span[side, 1]:
                    column = span[side, 0] + (starts[pyramid, side] + done) % span[side, 1]
                    _read_leaves(patterns, column, wiring[pyramid], cells, addresses[side], values)
                    found |= _mark_news(cells, values, addressable, connectivity, leaves, side, news[side])
            for turn in range(2 * LANES if found else 0):
                lane, side = turn >> 1, turn & 1
                if news[side, lane] and done + lane < span[side, 1]:
                    pattern, key = addresses[side, :, lane], keys[pyramid]
                    _teach(cells, pattern, connectivity, side, key, 2 * done + turn, one_values, one_addressable)


def recall(patterns: Any, pairs: Any, wiring: Any, memory: Any, votes: Any) -> None:
    """Add to `votes` (classes, columns) 1 for the class that each pyramid recalls, and -1 for its other one."""
    leaves, connectivity, neurons = wiring.shape[1], wiring.shape[2], memory.shape[1]
    addresses, values = np.empty((leaves, LANES), np.uint8), np.empty((neurons, LANES), np.uint8)
    addressable = np.empty(LANES, np.uint64)
    for column in range(0, votes.shape[1], LANES):
        for pyramid in range(len(memory)):
            cells = memory[pyramid]
            _read_leaves(patterns, column, wiring[pyramid], cells, addresses, values)
            for neuron in range(leaves, neurons):
                _narrow(addressable, values, (neuron - leaves) * connectivity, connectivity)
                value, zeros, ones = values[neuron], cells[neuron, 0], cells[neuron, 1]
                for lane in range(LANES):
                    value[lane] = _recalled_value(addressable[lane], zeros, ones)
            apex = values[neurons - 1]
            for side in range(2):
                tally, won, lost = votes[pairs[pyramid, side], column:], uint8(side), uint8(1 - side)
                for lane in range(LANES):
                    tally[lane] += (apex[lane] == won) - (apex[lane] == lost)


def _array(element: Any, axes: int, written: bool = False) -> Any:
    return types.Array(element, axes, "C", readonly=not written)


_PATTERNS, _PAIRS, _KEYS = _array(uint8, 2), _array(int32, 2), _array(uint64, 1)
_ARGUMENTS = {
    wire: (_array(types.float64, 2), _array(int32, 1), _PAIRS, _KEYS, _array(uint64, 3), _array(int32, 3, True)),
    learn: (_PATTERNS, _array(int64, 3), _array(int64, 2), _KEYS, _array(int32, 3), _array(uint64, 3, True)),
    recall: (_PATTERNS, _PAIRS, _array(int32, 3), _array(uint64, 3), _array(int32, 2, True)),
}


@functools.cache
def compiled(function: Callable[..., None]) -> Callable[..., None]:
    """`wire`, `learn` or `recall` as machine code, from Numba's cache on disk after the first time."""
    compile_with = functools.partial(numba.njit, _ARGUMENTS[function], nogil=True, error_model="numpy")
    try:
        return compile_with(cache=True)(function)
    except (RuntimeError, OSError):  # No folder can be written, or the disk is full.
        return compile_with(cache=False)(function)
