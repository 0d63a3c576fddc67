"""The passes over the data that come before training, shared among ranks: its statistics, and a layer's codes."""

import functools
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from deeppre.data import CodeStore, Dataset, Statistics, blocks
from deeppre.data.order import RowOrder
from deeppre.data.split import ChosenRows, chosen_rows, spread_rows
from deeppre.data.statistics import measure_part
from deeppre.errors import UsageError
from deeppre.options import FULL_BATCH, TrainingOptions
from deeppre.training import defaults
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.ranks import Ranks
from deeppre.training.threads import thread_count

COMPARED_ROWS = 8


def require_same_data(dataset: Dataset, ranks: Ranks) -> None:
    """Ranks that were each given a share would train on a share of that, and nothing else would tell."""
    if ranks.size > 1:
        rows = dataset.take(spread_rows(len(dataset), min(len(dataset), COMPARED_ROWS), 0))
        remedy = "Give every rank all of the data: each reads its own share."
        ranks.require_same({"data of shape": dataset.shape}, remedy)
        first = ranks.from_leader(lambda: rows)  # rows that each host has computed may differ by rounding
        if not all(ranks.gathered(np.allclose(rows, first, 1e-5, 1e-5, equal_nan=True))):
            raise UsageError(f"The ranks have different rows in {dataset.name}. {remedy}")


def statistics_of(dataset: Dataset, options: TrainingOptions) -> Statistics:
    """Of all the rows. Each rank reads its share."""
    ranks = Ranks(options.comm)
    own = ranks.each(lambda: measure_part(dataset, thread_count(options.n_jobs), ranks.part))
    return functools.reduce(Statistics.merge, filter(None, own))


def codes_of(dataset: Dataset, layers: Sequence[Layer], options: TrainingOptions, budget: int) -> Dataset:
    """What `layers` make of the rows. Up to `budget` bytes are kept in memory, until the result is closed."""
    chain, ranks = Chain.of(layers, False, options), Ranks(options.comm)
    if ranks.size == 1:
        return _stored(dataset, chain, budget)
    full_batch = options.optimizer in FULL_BATCH
    batch_size = len(dataset) if full_batch else defaults.batch_size(options, len(dataset))
    likely = RowOrder(dataset.shape, batch_size, bool(options.shuffle), part=ranks.part).own_rows
    return SharedCodes(dataset, chain, budget, likely)


def _stored(dataset: Dataset, chain: Chain | None, budget: int) -> Dataset:
    """Without a chain, a copy."""
    store = CodeStore(len(dataset), chain.widths[-1] if chain else dataset.shape[1], budget)
    try:
        if chain:
            chain.store(dataset, store)
        else:
            with closing(blocks(dataset)) as pieces:
                for start, rows in pieces:
                    store.write(start, rows)
    except BaseException:
        store.close()
        raise
    codes = store.dataset().borrowed()
    codes.on_close = store.close
    return codes


class SharedCodes(Dataset):
    """A rank keeps the codes that it trains on. The few others that it needs, it makes from the stack's input."""

    def __init__(self, below: Dataset, chain: Chain, budget: int, numbers: np.ndarray) -> None:
        self._numbers, self._kept = numbers, _stored(chosen_rows(below, numbers), chain, budget)
        super().__init__((len(below), self._kept.shape[1]), self._kept.dtype, self._kept.name)
        self._input: Dataset = below._input if isinstance(below, SharedCodes) else below
        self._chains: list[Chain] = [*below._chains, chain] if isinstance(below, SharedCodes) else [chain]
        self._budget = budget

    def chosen(self, numbers: np.ndarray) -> Dataset:
        """From now on it keeps these rows, if it lacks any of them."""
        if not self._places(numbers)[1].all():
            with self._kept:
                self._numbers, self._kept = numbers, _stored(ChosenRows(self, numbers), None, self._budget)
        return ChosenRows(self._kept, self._places(numbers)[0])

    def read_into(self, out: np.ndarray, start: int) -> None:
        numbers = np.arange(start, start + len(out))
        places, found = self._places(numbers)
        if found.all():
            self._kept.read_into(out, int(places[0]))
            return
        if found.any():  # those lie side by side
            out[found] = self._kept.read(int(places[found][0]), int(places[found][-1]) + 1)
        out[~found] = self.take(numbers[~found])

    def take(self, indices: np.ndarray) -> np.ndarray:
        rows = ChosenRows(self._input, indices).read(0, len(indices))
        for chain in self._chains:
            rows = chain.fill(np.empty((len(rows), chain.widths[-1]), self.dtype), rows)
        return rows

    def close(self) -> None:
        self._kept.close()

    def _places(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these rows are among the kept ones, and whether they are."""
        places = self._numbers.searchsorted(numbers).clip(max=len(self._numbers) - 1)
        return places, self._numbers[places] == numbers
