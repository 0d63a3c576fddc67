"""What an experiment trains: the job's sizes, its rows, and the start that every contender shares."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import logit

from deeppre.data import Dataset, Scaling, Statistics, as_dataset, choose_scaling, measure, photo_patches
from deeppre.data.memory import available_memory
from deeppre.data.patches.for_layer import default_count
from deeppre.errors import UsageError

MODELS = ("autoencoder", "rbm")
# These settings are the experiments' own, so that their costs can be compared from one release to the next.
RATES = {"adam": 0.002, "sgd": 0.05}
ACTIVATION = 0.1  # where hidden units start, and the autoencoder's sparsity target
FIRST_WEIGHTS = 0.2  # their range, as a share of Glorot's
SPREAD = 0.125  # the encoder starts and moves as if its input's columns had this deviation
MARGIN = 1e-3  # keeps the logit of an empty column, and the rate_scale on constant data, finite


@dataclass(frozen=True)
class Workload:
    """Each layer in turn takes `steps` updates of `batch_size` rows."""

    model: str
    optimizer: str
    layers: tuple[int, ...]
    batch_size: int
    steps: int
    seed: int

    @property
    def operations(self) -> int:
        """Either model's step is five products, with a multiplication and an addition for each weight and row."""
        return 10 * sum(visible * hidden for visible, hidden in pairwise(self.layers)) * self.batch_size * self.steps

    @property
    def distinct_rows(self) -> int:
        """How many rows are held in memory. A longer job makes several passes over them."""
        return min(self.batch_size * self.steps, max(self.batch_size, default_count(max(self.layers[:-1]))))

    def require_memory(self, copies_of_weights: int, copies_of_batch: int) -> None:
        """Refuse a job whose greediest engine holds more than there is."""
        values = max(
            copies_of_weights * visible * hidden + copies_of_batch * self.batch_size * (visible + hidden)
            for visible, hidden in pairwise(self.layers)
        )
        if (needed := 4 * values) > (free := available_memory()):
            raise UsageError(
                f"Layers of {','.join(map(str, self.layers))} in batches of {self.batch_size:,} need about "
                f"{needed / 2**30:,.1f} GiB, and {free / 2**30:.1f} GiB are free. "
                "Use narrower layers or smaller batches."
            )


@dataclass(frozen=True, eq=False)
class Rows:
    """A layer's input: values as an engine takes them, and the map that brings them into the units' range."""

    values: np.ndarray
    scaling: Scaling
    statistics: Statistics  # of the scaled values

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        dataset = as_dataset(values)
        statistics = measure(dataset)
        scaling = choose_scaling(dataset, statistics, "auto")
        return cls(values, scaling, statistics.scaled(scaling))


def patch_rows(width: int, count: int, seed: int) -> Dataset:
    """Patches of the bundled photographs. A width that is no square drops their last pixels."""
    patches = photo_patches(max(2, math.ceil(math.sqrt(width))), count, seed)
    dataset = as_dataset(np.ascontiguousarray(np.asarray(patches)[:, :width]))
    dataset.name = patches.name
    return dataset


@dataclass(frozen=True, eq=False)
class Start:
    """A layer before its first step. It follows from the job and the rows alone, whatever engine then trains it."""

    workload: Workload
    depth: int
    rows: Rows

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(("visible", "hidden"), self.workload.layers[self.depth :], strict=False))

    @property
    def centred(self) -> bool:
        return self.workload.optimizer == "adam"

    @property
    def rate_scale(self) -> float:
        spread = math.sqrt(self.rows.statistics.variance.mean())
        return SPREAD / max(spread, MARGIN) if self.centred and self.workload.model == "autoencoder" else 1.0

    @property
    def settings(self) -> dict[str, float]:
        variance = float(self.rows.statistics.variance.sum())
        return {
            "learning_rate": RATES[self.workload.optimizer],
            "weight_decay": 1e-5 * variance,
            "sparsity_target": ACTIVATION,
            "sparsity_weight": variance / self.sizes["hidden"],
            "lr_scale.weights": self.rate_scale,
            **{f"lr_scale.{name}": 1.0 for name in ("decoder", "hidden_bias", "visible_bias")},
        }

    @cached_property
    def variables(self) -> dict[str, np.ndarray]:
        """Those that do not start at zero."""
        (visible, hidden), statistics = self.sizes.values(), self.rows.statistics
        weights = np.random.default_rng([self.workload.seed, self.depth]).random((visible, hidden), np.float32)
        weights -= 0.5
        weights *= 2 * FIRST_WEIGHTS * math.sqrt(6 / (visible + hidden))
        return {
            "weights": weights * self.rate_scale,
            **({"decoder": weights.T.copy()} if self.workload.model == "autoencoder" else {}),
            "hidden_bias": np.full(hidden, logit(ACTIVATION)),
            "visible_bias": logit(statistics.mean.clip(MARGIN, 1 - MARGIN)),
            "mean_activation": np.full(hidden, ACTIVATION),
            "centre": statistics.mean * self.centred,
            "factor": self.rows.scaling.factor,
            "offset": self.rows.scaling.offset,
            "low": statistics.low,
            "high": statistics.high,
        }

    def order(self, steps: int) -> np.ndarray:
        """The rows of the first `steps` batches: one shuffled pass after another."""
        random, n_rows = np.random.default_rng(self.workload.seed), len(self.rows.values)
        needed = steps * self.workload.batch_size
        return np.concatenate([random.permutation(n_rows) for _ in range(-(-needed // n_rows))])[:needed]
