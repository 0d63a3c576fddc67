"""The validating, learning and recall phases, as Numba functions that hold no lock.

All that Numba compiles is in this file, because its cache does not notice edits to any other. Nothing here checks an
index: `Pyramids` does.

    patterns  (bytes, columns) uint8    a pattern is a column, 8 bits to a byte; `LANES` spare columns end the array
    wiring    (leaves, connectivity)    the bit of the pattern that each terminal of the first layer reads
    memory    (neurons, 2) uint64       bit `a` of word `v` is set where cell `a` holds `v`, and of neither if undefined

Neurons are numbered layer by layer, the apex last, so neuron `leaves + n` reads those from `n * connectivity` on.
Terminal `j` gives bit `j` of an address.

Loops over lanes work on bytes, so that a vector instruction takes up to 64 patterns. They see a neuron's cells as
8 rows of 8 columns: three terminals choose the column, and three the row. Numba widens every result to 64 bits, and
the casts to `uint8` undo that.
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
# For each terminal, the cells that are addressable when it has the value 0, 1 or undefined.
ALLOWED = np.array(
    [
        [sum(1 << cell for cell in range(64) if cell >> terminal & 1 != 1 - value) for value in (0, 1, UNDEFINED)]
        for terminal in range(6)
    ],
    np.uint64,
)
ALLOWED_LINES = ALLOWED[:3].astype(np.uint8)  # the same, of the 8 columns or the 8 rows

_inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy")


def _population_count(typing_context: Any, cells: Any) -> Any:
    return cells(cells), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


_count: Any = intrinsic(_population_count)


@_inlined
def _draw(key: Any, counter: Any, n: int) -> Any:
    """A whole number below `n` that depends on the arguments alone, by the hash of SplitMix64."""
    x = key + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((x >> uint64(32)) * uint64(n) >> uint64(32))


@_inlined
def _bisect(edges: Any, value: float) -> Any:
    """As `np.searchsorted`, but quick to compile."""
    low, width = NONE, uint64(len(edges))
    while width > ONE:  # by the sign bit, since a comparison becomes a branch that is mispredicted half the time
        half = width >> ONE
        low += half & NONE - (np.float64(edges[low + half - ONE] - value).view(np.uint64) >> uint64(63))
        width -= half
    return int64(low)


@_inlined
def _all_cells(connectivity: int) -> Any:
    return EVERY >> uint64(64 - (1 << connectivity))


@_inlined
def _as_rows(memory: Any, neuron: int, value: int) -> Any:
    """The cells that hold `value`, a byte for each row."""
    rows = memory[neuron].view(np.uint8)[8 * value :]
    return rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]


@_inlined
def _has(byte: Any, mask: Any) -> Any:
    return uint8(byte & mask) != 0


@_inlined
def _validating_value(besides_zeros: Any, besides_ones: Any) -> Any:
    """Equation 1, from the addressable cells that do not hold 0, and those that do not hold 1."""
    return uint8(0) if not besides_zeros else uint8(1) if not besides_ones else uint8(UNDEFINED)


@_inlined
def _chosen_cell(addressable: Any, right: Any, wrong: Any, key: Any, counter: Any) -> Any:
    """Equation 2: one of the cells that hold the desired value already, or else an undefined one. As a mask."""
    cells = addressable & right or addressable & ~wrong
    if cells & (cells - ONE):
        for _ in range(_draw(key, counter, _count(cells))):
            cells &= cells - ONE
    return cells & ~(cells - ONE)


@_inlined
def _recalled_value(zeros: Any, ones: Any) -> Any:
    """Equation 3, from the numbers of addressable cells that hold each value."""
    return uint8(0) if zeros > ones else uint8(1) if ones > zeros else uint8(UNDEFINED)


@_inlined
def _row_at(rows: Any, address: Any) -> Any:
    """`rows[address >> 3]`, as choices: these become vector instructions, and an index would not."""
    a, b, c, d = rows[1::2] if _has(address, 8) else rows[::2]
    a, c = (b, d) if _has(address, 16) else (a, c)
    return c if _has(address, 32) else a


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
                address[lane] |= weight if _has(source[lane], mask) else uint8(0)
        zeros, ones = _as_rows(memory, leaf, 0), _as_rows(memory, leaf, 1)
        for lane in range(LANES):
            at = address[lane]
            cell = uint8(0xFF)
            for terminal in range(3):
                low, high = ALLOWED_LINES[terminal, 0], ALLOWED_LINES[terminal, 1]
                cell = uint8(cell & (high if _has(at, 1 << terminal) else low))
            value[lane] = _validating_value(uint8(cell & ~_row_at(zeros, at)), uint8(cell & ~_row_at(ones, at)))


@_inlined
def _narrow(lines: Any, values: Any, first: int, terminals: int) -> None:
    """The columns, or the rows, that up to three terminals leave addressable. They read the neurons from `first` on."""
    for lane in range(LANES):
        lines[lane] = _all_cells(terminals)
    for terminal in range(terminals):
        value, low, high = values[first + terminal], ALLOWED_LINES[terminal, 0], ALLOWED_LINES[terminal, 1]
        for lane in range(LANES):
            lines[lane] &= uint8(high if value[lane] != 0 else uint8(0)) | uint8(low if value[lane] != 1 else uint8(0))


@_inlined
def _pass_up(memory: Any, leaves: int, connectivity: int, recalling: bool, values: Any, scratch: Any) -> None:
    """The layers above the first, for `LANES` patterns: by equation 3 if `recalling`, else by equation 1."""
    columns, rows, of_zeros, of_ones = scratch[0], scratch[1], scratch[2], scratch[3]
    column_terminals = min(connectivity, 3)
    for neuron in range(leaves, len(memory)):
        first, value, held = (neuron - leaves) * connectivity, values[neuron], memory[neuron].view(np.uint8)
        _narrow(columns, values, first, column_terminals)
        _narrow(rows, values, first + column_terminals, connectivity - column_terminals)
        for lane in range(LANES):
            of_zeros[lane] = of_ones[lane] = 0
        for row in range(1 << (connectivity - column_terminals)):
            mask, zeros, ones = uint8(1 << row), held[row], held[8 + row]
            for lane in range(LANES):
                cells = uint8(columns[lane] & (uint8(0xFF) if _has(rows[lane], mask) else uint8(0)))
                if recalling:
                    of_zeros[lane] += _count(uint8(cells & zeros))
                    of_ones[lane] += _count(uint8(cells & ones))
                else:
                    of_zeros[lane] |= cells & ~zeros
                    of_ones[lane] |= cells & ~ones
        for lane in range(LANES):
            found = of_zeros[lane], of_ones[lane]
            value[lane] = _recalled_value(*found) if recalling else _validating_value(*found)


@_inlined
def _mark_news(values: Any, desired: int, news: Any) -> Any:
    """Sets `news` to `UNDEFINED` for the patterns that would store something, else to 0. Returns whether any would.

    A defined validating value stays as it is while cells fill, so an unmarked pattern stores nothing later either.
    """
    for lane in range(LANES):
        news[lane] = 0
    for neuron in range(len(values)):
        value = values[neuron]
        for lane in range(LANES):
            news[lane] |= value[lane] & UNDEFINED
    apex, opposite, found = values[len(values) - 1], uint8(1 - desired), uint8(0)
    for lane in range(LANES):
        news[lane] = news[lane] if apex[lane] != opposite else uint8(0)
        found = uint8(found | news[lane])
    return found


@_inlined
def _teach(memory: Any, addresses: Any, connectivity: int, desired: int, key: Any, turn: int, state: Any) -> None:
    """One pattern, given as its leaves' addresses: validate up to the apex, then learn down from it."""
    neurons, leaves, addressable, values = uint64(len(memory)), uint64(len(addresses)), state[0], state[1]
    for leaf in range(leaves):  # by arithmetic, since a branch here would be mispredicted
        cell = addressable[leaf] = ONE << uint64(addresses[leaf])
        values[leaf] = UNDEFINED - 2 * (cell & memory[leaf, 0] != NONE) - (cell & memory[leaf, 1] != NONE)
    source = NONE  # the neuron that the next terminal reads
    for neuron in range(leaves, neurons):
        cells = _all_cells(connectivity)
        for terminal in range(connectivity):
            cells &= ALLOWED[terminal, values[source]]
            source += ONE
        addressable[neuron] = cells
        values[neuron] = _validating_value(cells & ~memory[neuron, 0], cells & ~memory[neuron, 1])
    learner = neurons - ONE
    if values[learner] == uint64(1 - desired):
        return
    values[learner] = desired  # From here on, `values` are the desired outputs.
    while learner >= leaves:
        value, counter = values[learner], uint64(turn) * neurons + learner
        cell = _chosen_cell(addressable[learner], memory[learner, value], memory[learner, value ^ ONE], key, counter)
        memory[learner, value] |= cell
        for terminal in range(connectivity - 1, -1, -1):
            source -= ONE
            values[source] = cell & ALLOWED[terminal, 1] != NONE
        learner -= ONE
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
        low, high = min(pairs[pyramid, 0], pairs[pyramid, 1]), max(pairs[pyramid, 0], pairs[pyramid, 1])
        if low != first or high != second:
            first, second, total = low, high, 0.0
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
    addresses, news = np.empty((2, leaves, LANES), np.uint8), np.zeros((2, LANES), np.uint8)
    values, scratch = np.empty((neurons, LANES), np.uint8), np.empty((4, LANES), np.uint8)
    turns = np.empty(2 * LANES, np.int64)
    state = np.empty((2, neurons), np.uint64)
    for pyramid in range(len(memory)):
        cells, span = memory[pyramid], spans[pyramid]
        for done in range(0, max(span[0, 1], span[1, 1]), LANES):
            found = 0
            for side in range(2):
                if done < span[side, 1]:
                    column = span[side, 0] + (starts[pyramid, side] + done) % span[side, 1]
                    _read_leaves(patterns, column, wiring[pyramid], cells, addresses[side], values)
                    _pass_up(cells, leaves, connectivity, False, values, scratch)
                    found |= _mark_news(values, side, news[side])
            count = 0  # Only the marked patterns are taught one by one.
            for lane in range(LANES if found else 0):
                for side in range(2):
                    turns[uint64(count)] = 2 * lane + side
                    count += news[side, lane] // UNDEFINED
            for turn in turns[:count]:
                lane, side = turn >> 1, turn & 1
                if done + lane < span[side, 1]:
                    pattern, key = addresses[side, :, lane], keys[pyramid]
                    _teach(cells, pattern, connectivity, side, key, 2 * done + turn, state)


def recall(patterns: Any, pairs: Any, wiring: Any, memory: Any, votes: Any) -> None:
    """Add to `votes` (classes, columns) 1 for the class that each pyramid recalls, and -1 for its other one."""
    leaves, connectivity, neurons = wiring.shape[1], wiring.shape[2], memory.shape[1]
    addresses, values = np.empty((leaves, LANES), np.uint8), np.empty((neurons, LANES), np.uint8)
    scratch = np.empty((4, LANES), np.uint8)
    for column in range(0, votes.shape[1], LANES):
        for pyramid in range(len(memory)):
            cells = memory[pyramid]
            _read_leaves(patterns, column, wiring[pyramid], cells, addresses, values)
            _pass_up(cells, leaves, connectivity, True, values, scratch)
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
