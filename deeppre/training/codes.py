"""A layer's codes, kept as the training data of the layer above. Each rank keeps its own share."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from deeppre.data import Dataset
from deeppre.data.order import RowOrder
from deeppre.data.split import ChosenRows, chosen_rows
from deeppre.data.spool import Spool, copied
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.models.defaults import default_batch_size
from deeppre.models.optimizers import optimizer_of
from deeppre.options import TrainingOptions
from deeppre.parallel.ranks import Ranks


def codes_of(dataset: Dataset, layers: Sequence[TrainedLayer], options: TrainingOptions, budget: int) -> Dataset:
    """What `layers` make of the rows. Up to `budget` bytes are kept in memory, until the result is closed."""
    encoding, ranks, n_rows = ForwardPass.encoding(layers, options), Ranks(options.comm), len(dataset)
    if ranks.size == 1:
        return _stored(dataset, encoding, budget)
    batch_size = min(n_rows, options.batch_size or default_batch_size(n_rows))
    if optimizer_of(options).is_full_batch:
        batch_size = n_rows
    likely = RowOrder(dataset.shape, batch_size, bool(options.shuffle), part=ranks.part).own_rows
    return DistributedCodes(dataset, encoding, budget, likely)


def _stored(dataset: Dataset, encoding: ForwardPass, budget: int) -> Dataset:
    with closing(Spool("the codes", (encoding.n_outputs,), np.float32, len(dataset), budget)) as codes:
        encoding.store(dataset, codes)
        return codes.dataset()


class DistributedCodes(Dataset):
    """A rank keeps the codes that it trains on. The few others that it needs, it makes from the stack's input."""

    def __init__(self, below: Dataset, encoding: ForwardPass, budget: int, numbers: np.ndarray) -> None:
        self._numbers, self._kept = numbers, _stored(chosen_rows(below, numbers), encoding, budget)
        super().__init__((len(below), self._kept.shape[1]), self._kept.dtype, self._kept.name)
        self._input: Dataset = below._input if isinstance(below, DistributedCodes) else below
        self._encodings: list[ForwardPass] = (
            [*below._encodings, encoding] if isinstance(below, DistributedCodes) else [encoding]
        )
        self._budget = budget

    def chosen(self, numbers: np.ndarray) -> Dataset:
        """From now on it keeps these rows, if it lacks any of them."""
        if not self._places(numbers)[1].all():
            with self._kept:
                self._numbers, self._kept = numbers, copied(ChosenRows(self, numbers), self._budget)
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
        for encoding in self._encodings:
            rows = encoding.on_rows(rows).astype(self.dtype, copy=False)
        return rows

    def close(self) -> None:
        self._kept.close()

    def _places(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these rows are among the kept ones, and whether they are."""
        places = self._numbers.searchsorted(numbers).clip(max=len(self._numbers) - 1)
        return places, self._numbers[places] == numbers
