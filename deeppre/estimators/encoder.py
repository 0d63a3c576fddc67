"""What a single layer and a stack have in common: fitting without labels, encoding, decoding and scoring."""

from contextlib import ExitStack, closing
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from deeppre.data import Dataset, as_dataset
from deeppre.data.categories import as_categories
from deeppre.data.dataset import SparseDataset
from deeppre.data.inputs import samples_or_patches
from deeppre.data.weights import with_weights
from deeppre.errors import UsageError
from deeppre.estimators.gradient import GradientEstimator
from deeppre.inference.activity import STRONGEST, UnitActivity
from deeppre.inference.forward import ForwardPass
from deeppre.inference.scores import AnomalyScore, ReconstructionError, variance_kept
from deeppre.inference.sparse_codes import SparseDecoding, joined
from deeppre.options.common import WarmStartOptions
from deeppre.options.rules import whole_between
from deeppre.threads import thread_count
from deeppre.training.task import FitCall, TrainingSet

INVERTED_VALUES = 2**22  # at a time
STRONGEST_COUNT = whole_between(0, 1000)


def no_top_k_error(asker: str) -> UsageError:
    return UsageError(f"{asker} is for the sparse codes of a top-k layer, and the top layer is none. Train with top_k.")


class Encoder(WarmStartOptions, ClassNamePrefixFeaturesOutMixin, TransformerMixin, GradientEstimator):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on `X`: an array, memory map, DataFrame, sparse matrix, h5py dataset or path."""
        return self._fit(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over `X`, in batches, from the present weights. The first call fixes the scaling."""
        return self._partial_fit(X)

    def _fit(self, X: Any, sample_weight: Any = None) -> Self:
        seed, start = self._choose_seed(), self._start
        layers = start._layers() if start else ()
        with self._fitting(X, True, seed) as given:
            dataset = with_weights(given, sample_weight)
            with self._fit_call(seed, TrainingSet(dataset), layers) as call:
                self._train(dataset, start is not self, call)
        return self

    def _partial_fit(self, X: Any, sample_weight: Any = None) -> Self:
        is_new = not self._is_fitted
        seed = self._choose_seed() if is_new else self.seed_
        with self._fitting(X, is_new, seed) as given:
            dataset = with_weights(given, sample_weight)
            self._train(dataset, is_new, self._partial_fit_call(seed, TrainingSet(dataset)))
        return self

    def transform(self, X: Any) -> np.ndarray | csr_array:
        """The codes of the rows of `X`: the activations of the top hidden units, shape (samples, units).

        With `sparse_output` they are a SciPy CSR array.
        """
        with self._conformed(X) as dataset:
            if not self._gives_sparse_codes:
                return self._encoding_pass()(dataset)
            with self._sparse_codes(dataset, "sparse_output") as pieces:
                return joined(pieces)

    def unit_activity(self, X: Any, strongest: int = STRONGEST) -> UnitActivity:
        """How often each unit of a top-k layer fires on `X`, and its `strongest` rows. No codes are kept."""
        STRONGEST_COUNT.require(strongest, "strongest")
        with self._conformed(X) as dataset, self._sparse_codes(dataset, "unit_activity") as pieces:
            return UnitActivity.of(pieces, self._n_features_out, strongest)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that dense or sparse codes stand for, on the user's scale. A patch's removed mean stays 0."""
        decoding = self._decoding_pass()
        with as_dataset(X) as codes:
            if codes.shape[1] != self._n_features_out:
                raise UsageError(
                    f"{codes.name} has {codes.shape[1]} columns, but this model's codes have {self._n_features_out}. "
                    "Give what `transform` returns."
                )
            if isinstance(codes, SparseDataset):
                return self._unprepared(self._cached_pass("sparse", lambda: SparseDecoding(decoding, self))(codes))
            return self._unprepared(decoding(codes))

    def score(self, X: Any, y: Any = None) -> float:
        """The share of the variance of `X`, after scaling, that is reconstructed from its codes. 1 is perfect."""
        with self._conformed(X) as dataset:
            return variance_kept(*self._error_pass().mean_and_variance(dataset))

    def reconstruction_error(self, X: Any, per_feature: bool = False) -> np.ndarray:
        """The squared reconstruction error of each row, measured after scaling: an anomaly score.

        With `per_feature` it has the shape (samples, features), and each row adds up to its score.
        """
        with self._conformed(X) as dataset:
            errors = self._anomaly_pass(bool(per_feature))(dataset)
        return errors if per_feature else errors[:, 0].astype(np.float64)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The codes' names: the class's in lower case, and the unit's number."""
        is_encoded = self.encoding_ and not self.encoding_.changes_nothing  # then columns are not features, one for one
        return super().get_feature_names_out(None if is_encoded else input_features)  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64" if self.precision == "float64" else "float32"]
        return tags

    def _train(self, dataset: Dataset, is_new: bool, call: FitCall) -> None:
        """Change the layers only if training succeeds, or Ctrl-C stops `fit`."""
        raise NotImplementedError

    @property
    def _start(self) -> "Encoder | None":
        return self if self.warm_start and self._is_fitted else None

    @property
    def _input_width(self) -> int | None:
        """The width that the options ask of the training data, if they ask for one."""
        return None

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return int(self._layers()[-1].weights.shape[1])

    @property
    def _gives_sparse_codes(self) -> bool:
        return bool(getattr(self, "sparse_output", False))

    @property
    def _top_k(self) -> int:
        """How many of a row's top codes are kept, or 0 for all."""
        return int(self._layers()[-1].encoder.top_k)

    def _sparse_codes(self, dataset: Dataset, asker: str) -> closing[Any]:
        """The pieces of `stream_sparse`."""
        if not self._top_k:
            raise no_top_k_error(asker)
        return closing(self._encoding_pass().stream_sparse(dataset))

    def _training_data(self, X: Any, seed: int) -> Dataset:
        dataset = samples_or_patches(X, self._input_width, seed, thread_count(self.n_jobs))
        return self._announced(X, self._with_categories(dataset))

    def _with_categories(self, dataset: Dataset) -> Dataset:
        """Softmax units take every column for a category, unless they are told that the data is one-hot."""
        bottom = self._bottom_options
        if getattr(bottom, "visible", None) != "softmax" or bottom.n_states is not None:
            return dataset
        with ExitStack() as on_failure:
            categories = as_categories(on_failure.enter_context(dataset))
            on_failure.pop_all()
        return categories

    @property
    def _bottom_options(self) -> Any:
        """What holds the options of the bottom layer."""
        return self

    def _decoding_pass(self) -> ForwardPass:
        return self._cached_pass("decoding", lambda: ForwardPass.decoding(self._layers(), self))

    def _error_pass(self) -> ReconstructionError:
        return self._cached_pass("errors", lambda: ReconstructionError(self._layers(), self))

    def _anomaly_pass(self, per_feature: bool = False) -> AnomalyScore:
        purpose = "feature scores" if per_feature else "scores"
        groups = self.encoding_.one_hot_groups if self.encoding_ else []
        return self._cached_pass(purpose, lambda: AnomalyScore(self._layers(), self, per_feature, groups))

    def _unprepared(self, rows: np.ndarray) -> np.ndarray:
        """Undo the patches' preparation, in place where the rows' type allows it."""
        if (preparation := self._schema.preparation) is None or self.patch_input == "prepared":
            return rows
        rows, step = rows.astype(np.result_type(rows, np.float32), copy=False), -(-INVERTED_VALUES // rows.shape[1])
        for first in range(0, len(rows), step):
            rows[first : first + step] = preparation.invert(rows[first : first + step])
        return rows
