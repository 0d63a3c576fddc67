"""The compiled phases of goal-seeking neurons against the paper's equations, written out plainly."""

import itertools
from pathlib import Path

import numba.core.caching
import numpy as np
import pytest

from deeppre.gsn import coding, phases
from deeppre.gsn.phases import LANES, compiled, learn, recall, wire

U = "u"
BITS = 21


class Neuron:
    """`inputs` are bit numbers in the first layer, and neurons above it."""

    def __init__(self, number, inputs):
        self.number, self.inputs, self.cells = number, inputs, [U] * 2 ** len(inputs)

    def addressable(self, values):
        choices = itertools.product(*([0, 1] if value == U else [value] for value in values))
        return sorted(sum(bit << terminal for terminal, bit in enumerate(bits)) for bits in choices)

    def validate(self, pattern):
        values = [source.validate(pattern) if isinstance(source, Neuron) else pattern[source] for source in self.inputs]
        self.addressed = self.addressable(values)
        contents = {self.cells[address] for address in self.addressed}
        return contents.pop() if len(contents) == 1 else U

    def learn(self, desired, draw):
        holding = {value: [a for a in self.addressed if self.cells[a] == value] for value in (desired, U)}
        candidates = holding[desired] or holding[U]
        address = candidates[draw(self.number, len(candidates))]
        self.cells[address] = desired
        for terminal, source in enumerate(self.inputs):
            if isinstance(source, Neuron):
                source.learn(address >> terminal & 1, draw)

    def recall(self, pattern):
        values = [source.recall(pattern) if isinstance(source, Neuron) else pattern[source] for source in self.inputs]
        contents = [self.cells[address] for address in self.addressable(values)]
        return U if contents.count(0) == contents.count(1) else int(contents.count(1) > contents.count(0))


def plain_pyramid(wiring):
    """Its neurons, the apex last."""
    neurons, width = [Neuron(number, bits) for number, bits in enumerate(wiring.tolist())], wiring.shape[1]
    for first in itertools.takewhile(lambda first: first + 1 < len(neurons), itertools.count(0, width)):
        neurons.append(Neuron(len(neurons), neurons[first : first + width]))
    return neurons


def split_mix(key, counter, n):
    x = (key + counter * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return (x >> 32) * n >> 32


def teach_plainly(neurons, classes, starts, key):
    for turn in range(2 * max(map(len, classes))):
        place, desired = divmod(turn, 2)
        if place < len(patterns := classes[desired]):
            pattern = patterns[(starts[desired] + place) % len(patterns)]
            if neurons[-1].validate(pattern) in (desired, U):
                neurons[-1].learn(desired, lambda number, n, t=turn: split_mix(key, t * len(neurons) + number, n))


def as_words(neurons):
    return [[sum(1 << a for a, held in enumerate(n.cells) if held == value) for value in (0, 1)] for n in neurons]


def as_columns(patterns):
    return np.pad(np.packbits(patterns, axis=1, bitorder="little").T, [(0, 0), (0, LANES)]).copy()


def teach(random, sizes, wiring, memory):
    """Gives the pyramids two random classes, and returns what the plain version needs to do the same."""
    classes = [(random.random((n, BITS)) < rate).astype(np.uint8) for n, rate in zip(sizes, (0.15, 0.4), strict=True)]
    runs = [np.concatenate([patterns, patterns[:LANES]]) for patterns in classes]
    spans = np.tile([[0, sizes[0]], [len(runs[0]), sizes[1]]], (len(wiring), 1, 1))
    starts = random.integers(np.maximum(sizes, 1), size=(len(wiring), 2))
    keys = random.integers(2**64, size=len(wiring), dtype=np.uint64)
    compiled(learn)(as_columns(np.concatenate(runs)), spans, starts, keys, wiring, memory)
    return [patterns.tolist() for patterns in classes], starts.tolist(), keys.tolist()


def blank(random, count, depth, connectivity):
    wiring = random.integers(BITS, size=(count, connectivity ** (depth - 1), connectivity), dtype=np.int32)
    return wiring, np.zeros((count, len(plain_pyramid(wiring[0])), 2), np.uint64)


@pytest.mark.parametrize(("depth", "connectivity"), [(5, 2), (1, 2), (3, 3), (2, 4), (2, 5), (1, 6), (2, 6)])
def test_learning_and_recall_follow_the_three_equations(depth, connectivity):
    random = np.random.default_rng(depth * connectivity)
    wiring, memory = blank(random, 3, depth, connectivity)
    pyramids, recalled = [plain_pyramid(leaves) for leaves in wiring], set()
    assert len(pyramids[0]) == sum(connectivity**layer for layer in range(depth))
    for sizes in (1, 0), (3, 5), (2 * LANES + 9, LANES - 1):
        classes, starts, keys = teach(random, sizes, wiring, memory)
        for neurons, start, key in zip(pyramids, starts, keys, strict=True):
            teach_plainly(neurons, classes, start, key)
        assert memory.tolist() == [as_words(neurons) for neurons in pyramids]

        unseen = (random.random((LANES + 20, BITS)) < 0.3).astype(np.uint8)
        votes = np.zeros((6, 2 * LANES), np.int32)
        compiled(recall)(as_columns(unseen), np.arange(6, dtype=np.int32).reshape(3, 2), wiring, memory, votes)
        outputs = [[neurons[-1].recall(pattern) for pattern in unseen.tolist()] for neurons in pyramids]
        assert votes[1::2, : len(unseen)].tolist() == [[{0: -1, 1: 1, U: 0}[v] for v in row] for row in outputs]
        assert (votes[::2] == -votes[1::2]).all()
        recalled.update(*outputs)
    assert recalled == {0, 1, U}


@pytest.mark.parametrize(("depth", "connectivity"), [(5, 2), (2, 6)])
def test_learning_never_overwrites_a_stored_value(depth, connectivity):
    random = np.random.default_rng(0)
    wiring, memory = blank(random, 200, depth, connectivity)
    for sizes in (1, 1), (2, 1), (4, 4), (30, 300):
        before = memory.copy()
        teach(random, sizes, wiring, memory)
        assert (memory != before).any()
        assert (memory & before == before).all()
        assert not (memory[..., 0] & memory[..., 1]).any()


def test_wiring_favours_bits_that_tell_the_pair_apart_and_spares_taught_pyramids():
    rates = np.array([[0, 1, 0, 0, 1], [0, 0, 0, 0, 1], [0, 1, 0.5, 0, 0]], float)
    pairs, keys = np.array([[0, 1], [0, 2], [0, 2]], np.int32), np.arange(3, dtype=np.uint64)
    wiring, memory = np.zeros((3, 1000, 2), np.int32), np.zeros((3, 1, 2), np.uint64)
    memory[2, -1, 1] = 1
    compiled(wire)(rates, np.empty(0, np.int32), pairs, keys, memory, wiring)
    shares = [np.bincount(bits.ravel(), minlength=5) / bits.size for bits in wiring]
    np.testing.assert_allclose(shares, [[0, 1, 0, 0, 0], [0, 0, 0.34, 0, 0.66], [1, 0, 0, 0, 0]], atol=0.03)
    compiled(wire)(rates, np.array([4], np.int32), pairs, keys, memory, wiring)
    assert (wiring[0] == [1, 0]).all()


def test_phases_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    uncached = phases.compiled.__wrapped__(wire)
    assert uncached.signatures == compiled(wire).signatures
    assert uncached.stats.cache_path is None


@pytest.mark.parametrize(("n_classes", "n_pyramids"), [(2, 1), (3, 2), (10, 9), (10, 45), (10, 144), (7, 50)])
def test_every_class_gets_its_share_of_pyramids(n_classes, n_pyramids):
    pairs = coding.class_pairs(n_classes, n_pyramids)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert len({frozenset(pair) for pair in pairs.tolist()}) == min(n_pyramids, n_classes * (n_classes - 1) // 2)
    counts = np.bincount(pairs.ravel(), minlength=n_classes)
    assert counts.min() >= max(1, counts.max() - 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("lowest", [-0.5, 0.0])
def test_narrowed_thresholds_give_the_same_bits(dtype, lowest):
    thresholds = np.array([[lowest, 0, 2 - 1e-12, 2, 2 + 1e-12, 254.5, 255, 300]])
    rows = np.tile(np.array([0, 1, 2, 3, 254, 255], dtype)[:, None], 8)
    assert (coding.as_bits(rows, coding.narrowed(thresholds, rows.dtype)) == coding.as_bits(rows, thresholds)).all()


@pytest.mark.parametrize("levels", [1, 2, 32])
def test_thresholds_of_zeros_and_ones_are_a_half(levels):
    """Also where a column is all zeros, or differs only in a row past those that are sorted."""
    rows = (np.random.default_rng(0).random((600, 1024)) < np.linspace(0, 0.99, 1024)).astype(np.uint8)
    rows[:, 1], rows[:, 2] = np.arange(600) == 599, np.arange(600) != 599
    assert (coding.choose_thresholds(rows, levels) == 0.5).all()


def test_thresholds_part_values_of_any_size():
    pairs = np.array([[0.1, 1, -1e300, 1e-300, 7], [0.3, np.nextafter(1, 2), 1e300, 3e-300, 7]])
    bits = np.repeat(pairs, 9, axis=0)[:, None] > coding.choose_thresholds(np.repeat(pairs, 9, axis=0), 4)
    assert not bits[:9].any() and bits[9:, :, :4].all() and not bits[..., 4].any()


def test_pictures_have_neighbours_and_tables_have_none():
    pictures = np.load(Path(__file__).parents[2] / "data/mnist-500.npz")["images"].reshape(500, -1)
    random = np.random.default_rng(0)
    table = random.normal(size=(500, 784)) + random.normal(size=(500, 1))
    found = [coding.find_neighbours(rows, coding.choose_thresholds(rows, 1)) for rows in (pictures, table)]
    assert {1, 28, 784 - 28, 783} <= set(found[0].tolist())
    assert len(found[1]) == 0
