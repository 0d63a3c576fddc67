"""One pass over the data, in which pyramids of goal-seeking neurons learn it or vote on it."""

import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from deeppre.data import Dataset, Loader, blocks
from deeppre.data.checks import is_finite, not_finite_error
from deeppre.gsn.coding import as_bits, narrowed
from deeppre.gsn.phases import LANES, compiled, learn, recall, wire
from deeppre.gsn.pyramids import Pyramids
from deeppre.gsn.workers import Workers, shares
from deeppre.threads import map_blocks

# Rows are read a batch at a time, and their bits are learned in larger groups. The first batch sets the thresholds.
BATCH_VALUES, MIN_BATCH_ROWS, MAX_BATCH_ROWS = 2**22, 64, 2**13
GROUP_BITS = 2**28
RATE_ROWS = 1024  # of each class, to tell how often its bits are set
EARLY_ROWS, EARLY_COST = 512, 8  # nearly every early row is stored, which takes this much longer than to look at it
SHARES_PER_THREAD = 4  # in learning, where a pyramid's work follows the size of its classes
VOTE_VALUES = 2**20  # each thread's tally


class LabelledBatch(NamedTuple):
    rows: np.ndarray
    order: np.ndarray  # which of the rows belong to it
    labels: np.ndarray  # in that order


def learn_from(
    begin: Callable[[np.ndarray], Pyramids],
    dataset: Dataset,
    labels: np.ndarray,
    seed: int,
    workers: Workers,
    shown: bool,
) -> Pyramids:
    """The pyramids that `begin` makes from the first rows, after they have seen each row once. Labels count from 0."""
    workers.require_alike(np.array(dataset.shape))
    seed = workers.ranks.broadcast(lambda: seed)
    random = np.random.default_rng(seed)
    with closing(_batches(dataset, labels, seed, workers.buffer_bytes, shown)) as batches:
        first = next(batches)
        pyramids = begin(finite(dataset, first.rows[first.order]))
        workers.require_alike(*pyramids.arrays().values())
        share = workers.share(pyramids)
        threads = workers.threads(pyramids[share], len(dataset) + EARLY_COST * min(len(dataset), EARLY_ROWS))
        packed = (
            (_packed(dataset, batch.rows, batch.order, pyramids.thresholds, threads), batch.labels)
            for batch in itertools.chain([first], batches)
        )
        group_batches = max(1, GROUP_BITS // (len(first.order) * pyramids.thresholds.size))
        with ThreadPoolExecutor(threads, "deeppre-gsn") as pool:
            while pieces := list(itertools.islice(packed, group_batches)):
                bits, their_labels = map(np.concatenate, zip(*pieces, strict=True))
                workers.require_alike(bits)
                _learn_group(pyramids, share, bits, their_labels, random, threads, pool)
    workers.exchange(pyramids)
    return pyramids


def mean_votes(pyramids: Pyramids, dataset: Dataset, workers: Workers) -> Iterator[tuple[int, np.ndarray]]:
    """Pieces (start, (rows, classes)): the votes for each class less those against, over its number of pyramids."""
    workers.require_alike(np.array(dataset.shape), *pyramids.arrays().values())
    voters = np.bincount(pyramids.pairs.ravel())
    own = pyramids[workers.share(pyramids)]
    threads = workers.threads(own, len(dataset))
    parts = [own[share] for share in shares(len(own), threads)]
    step = max(1, VOTE_VALUES // (len(voters) * LANES)) * LANES
    with closing(blocks(dataset, workers.buffer_bytes)) as pieces, ThreadPoolExecutor(threads, "deeppre-gsn") as pool:
        for start, rows in pieces:
            for first in range(0, len(rows), step):
                bits = _packed(dataset, rows[first : first + step], None, pyramids.thresholds, threads)
                workers.require_alike(bits)
                votes = _recalled(parts, _as_columns(bits, np.arange(len(bits)), threads), len(voters), workers, pool)
                yield start + first, votes[:, : len(bits)].T / voters


def _batches(
    dataset: Dataset, labels: np.ndarray, seed: int, buffer_bytes: int | None, shown: bool
) -> Generator[LabelledBatch, None, None]:
    """Always shuffled: memories fill from the first patterns, so sorted data would be learned badly."""
    size = min(max(MIN_BATCH_ROWS, BATCH_VALUES // dataset.shape[1]), MAX_BATCH_ROWS)
    if buffer_bytes is not None:  # Each of the loader's two buffers holds a batch, and as many rows to mix it from.
        size = min(size, max(1, buffer_bytes // (4 * dataset.shape[1] * dataset.row_dtype.itemsize)))
    with Loader(dataset, size, True, seed, buffer_bytes, labels) as loader:
        batches = (
            LabelledBatch(chunk.rows, order, np.asarray(chunk.labels)[order])
            for chunk in loader.chunks(0, 1)
            for order in np.split(chunk.order, range(size, len(chunk.order), size))
        )
        if shown:
            yield from track(batches, "Pyramids", -(-len(dataset) // size), console=Console(stderr=True))
        else:
            yield from batches


def finite(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """`rows`, which come from anywhere in `dataset`, once they are known to be finite."""
    if not is_finite(rows):
        raise not_finite_error(dataset)
    return rows


def _packed(
    dataset: Dataset, rows: np.ndarray, order: np.ndarray | None, thresholds: np.ndarray, threads: int
) -> np.ndarray:
    """The bits of `rows[order]`."""
    thresholds = narrowed(thresholds, rows.dtype)

    def pack(block: slice) -> np.ndarray:
        return as_bits(finite(dataset, rows[block if order is None else order[block]]), thresholds)

    return np.concatenate(map_blocks(pack, (len(rows if order is None else order), thresholds.size), threads))


def _as_columns(bits: np.ndarray, order: np.ndarray, threads: int) -> np.ndarray:
    """`bits[order]` as the phases read patterns."""
    patterns = np.zeros((bits.shape[1], len(order) + LANES), np.uint8)

    def turn(block: slice) -> None:
        patterns[:, : len(order)][:, block] = bits[order[block]].T

    map_blocks(turn, (len(order), bits.shape[1]), threads)
    return patterns


def _learn_group(
    pyramids: Pyramids,
    share: slice,
    bits: np.ndarray,
    labels: np.ndarray,
    random: np.random.Generator,
    threads: int,
    pool: Executor,
) -> None:
    """Random numbers are made for all the pyramids, so that none depends on how they are divided."""
    counts = np.bincount(labels, minlength=pyramids.pairs.max() + 1)
    members = np.split(np.argsort(labels, kind="stable"), counts.cumsum()[:-1])
    runs = [np.concatenate([rows, rows[:LANES]]) for rows in members]
    patterns = _as_columns(bits, np.concatenate(runs), threads)
    spans = np.stack([np.cumsum([0, *map(len, runs[:-1])]), counts], axis=1)[pyramids.pairs]
    # A blank pyramid that saw one class alone would learn to answer with it always. It waits for both.
    spans[pyramids.is_blank & ~spans[..., 1].all(axis=1)] = 0
    starts = random.integers(np.maximum(spans[..., 1], 1))
    keys = random.integers(2**64, size=len(pyramids), dtype=np.uint64)
    own, spans, starts, keys = pyramids[share], spans[share], starts[share], keys[share]
    rates = np.array(list(pool.map(lambda rows: _rates(bits[rows[:RATE_ROWS]], own.thresholds.size), members)))
    wire_blank, teach = compiled(wire), compiled(learn)

    def run(part: slice) -> None:
        wire_blank(rates, own.neighbours, own.pairs[part], keys[part], own.memory[part], own.wiring[part])
        teach(patterns, spans[part], starts[part], keys[part], own.wiring[part], own.memory[part])

    list(pool.map(run, shares(len(own), threads * SHARES_PER_THREAD)))


def _rates(bits: np.ndarray, n_bits: int) -> np.ndarray:
    return np.unpackbits(bits, axis=1, count=n_bits, bitorder="little").sum(0, np.uint16) / max(1, len(bits))


def _recalled(
    parts: list[Pyramids], patterns: np.ndarray, n_classes: int, workers: Workers, pool: Executor
) -> np.ndarray:
    """(classes, columns): the votes of all the workers. `parts` are those of this rank's threads."""
    add_votes = compiled(recall)

    def vote(thread: int) -> np.ndarray:
        votes = np.zeros((n_classes, (patterns.shape[1] - 1) // LANES * LANES), np.int32)
        add_votes(patterns, parts[thread].pairs, parts[thread].wiring, parts[thread].memory, votes)
        return votes

    return workers.gather(vote, len(parts), pool)
