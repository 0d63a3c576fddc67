"""What a single layer and a stack have in common: fitting without labels, encoding, decoding and scoring."""

from typing import Any, Self

import numpy as np

from deeppre.core.trained import Trained
from deeppre.data import Dataset, as_dataset
from deeppre.data.inputs import samples_or_patches
from deeppre.errors import UsageError
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.scoring import RowScores
from deeppre.training.task import Call, Examples
from deeppre.training.threads import thread_count


class Encoder(Trained):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train from new weights on `X`: an array, memory map, DataFrame, sparse matrix, h5py dataset or path."""
        seed = self._seed()
        with self._fitting(X, True, seed) as dataset, self._calling(seed, Examples(dataset)) as call:
            self._train(dataset, True, call)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over `X`, in batches, from the present weights. The first call fixes the scaling."""
        fresh = not self._is_fitted
        seed = self._seed() if fresh else self.seed_
        with self._fitting(X, fresh, seed) as dataset:
            self._train(dataset, fresh, Call(seed, one_pass=True))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The codes of the rows of `X`: the activations of the top hidden units, shape (samples, units)."""
        return self._encode(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that the codes `X` stand for, in the user's units. A patch's own mean, if removed, stays 0."""
        chain = self._chain(downwards=True)
        with as_dataset(X) as codes:
            if codes.shape[1] != chain.widths[0]:
                raise UsageError(
                    f"{codes.name} has {codes.shape[1]} columns, but this model's codes have {chain.widths[0]}. "
                    "Give what `transform` returns."
                )
            return self._in_raw_units(chain(codes))

    def score(self, X: Any, y: Any = None) -> float:
        """The share of the variance of `X` that is rebuilt from its codes, in the units' range. 1 is perfect."""
        from deeppre.training.evaluation import variance_kept

        with self._checked(X) as dataset:
            return variance_kept(self._scorer("error"), dataset)

    def reconstruction_error(self, X: Any) -> np.ndarray:
        """Each row's squared error when it is rebuilt from its codes, in the units' range: an anomaly score."""
        return self._row_scores("error", X)

    def _row_scores(self, kind: str, X: Any) -> np.ndarray:
        with self._checked(X) as dataset:
            return self._scorer(kind)(dataset)[:, 0].astype(np.float64)

    def _scorer(self, kind: str) -> Chain:
        return self._kept(kind, lambda: RowScores(kind, self._layers(), self))

    def _train(self, dataset: Dataset, fresh: bool, call: Call) -> None:
        """Change the layers only if training succeeds, or Ctrl-C stops `fit`."""
        raise NotImplementedError

    @property
    def _input_width(self) -> int | None:
        """The width that the options ask of the training data, if they ask for one."""
        return None

    def _training_data(self, X: Any, seed: int) -> Dataset:
        dataset = samples_or_patches(X, self._input_width, seed, thread_count(self.n_jobs))
        self._announce(X, dataset)
        return dataset

    def _in_raw_units(self, rows: np.ndarray) -> np.ndarray:
        """Undo the patches' preparation, in place where the rows' type allows it."""
        if (preparation := self._schema.preparation) is None or self.patch_input == "prepared":
            return rows
        rows, step = rows.astype(np.result_type(rows, np.float32), copy=False), -(-(2**22) // rows.shape[1])
        for first in range(0, len(rows), step):
            rows[first : first + step] = preparation.invert(rows[first : first + step])
        return rows

    @property
    def _n_features_out(self) -> int:
        self._require_fitted()
        return int(self._layers()[-1].weights.shape[1])


class OneLayerEncoder(Encoder):
    _layer: Layer

    @property
    def _progress(self) -> Layer:
        self._require_fitted()
        return self._layer

    def _layers(self) -> tuple[Layer, ...]:
        return (self._layer,)
