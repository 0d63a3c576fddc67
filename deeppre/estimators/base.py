"""What a single layer and a stack have in common: taking data, encoding, decoding, scoring and saving."""

import inspect
import logging
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from deeppre.data import Dataset, Intake, PatchPreparation, TableEncoding, as_dataset
from deeppre.data.intake import CUT_RAW
from deeppre.data.patches.for_layer import needs_cutting, patches_for_layer
from deeppre.data.sets import is_paths
from deeppre.engines.base import INPUT_TYPES
from deeppre.errors import UsageError
from deeppre.options import TrainingOptions, options_of
from deeppre.store.model_file import SavedModel, write_model
from deeppre.training.evaluation import variance_kept
from deeppre.training.inference import Chain, came_from_finite_rows
from deeppre.training.initial import draw_seed
from deeppre.training.layer import Layer
from deeppre.training.threads import thread_count

logger = logging.getLogger("deeppre")
UNIT_CHECK_VALUES = 2**16
PATCH_INPUT = options_of(TrainingOptions)["patch_input"]


class Chains(dict[bool, tuple[tuple[Any, ...], Chain]]):
    """For each direction, the chain last used and what it was made from. Never pickled."""

    def __init__(self) -> None:
        self.types_seen: set[np.dtype] = set()  # Small arrays have no time for a check of their units on every call.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class Encoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TrainingOptions, BaseEstimator):
    n_features_in_: int
    _chains: Chains
    _intake: Intake

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Put the declared options where a docstring says `{options}`."""
        super().__init_subclass__(**keywords)
        entries = (
            f"{name} : default={option.default!r}\n"
            + textwrap.indent(textwrap.fill(f"{option.help} Takes {option.rule.wording}.", 100), "    ")
            for name, option in options_of(cls).items()
        )
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace("{options}", "\n".join(entries))

    @property
    def sample_shape_(self) -> tuple[int, ...]:
        """The shape of a training sample before it was flattened."""
        check_is_fitted(self)
        return self._intake.sample_shape

    @property
    def encoding_(self) -> TableEncoding | None:
        """How the training table's columns became features."""
        check_is_fitted(self)
        return self._intake.encoding

    @property
    def preparation_(self) -> PatchPreparation | None:
        """What had been done to the training patches."""
        check_is_fitted(self)
        return self._intake.preparation

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train from new weights on `X`: an array, memory map, DataFrame, sparse matrix, h5py dataset or path."""
        return self._fit(X, fresh=True, one_pass=False)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over `X`, in batches, from the present weights. The first call fixes the scaling."""
        return self._fit(X, fresh=not self.__sklearn_is_fitted__(), one_pass=True)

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
        up, down = self._chain(downwards=False), self._chain(downwards=True)
        with self._checked(X) as dataset:
            return variance_kept(up, down, dataset)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one HDF5 file, which `deeppre.load` reads. A file at `path` is replaced, atomically."""
        check_is_fitted(self)
        self.check_options()
        names = getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names)
        write_model(path, SavedModel(self._description(), self._layers(), names, self._intake))

    def _layers(self) -> tuple[Layer, ...]:
        """The trained layers, bottom first."""
        raise NotImplementedError

    def _train(self, dataset: Dataset, fresh: bool, one_pass: bool) -> None:
        """Change the layers only if training succeeds."""
        raise NotImplementedError

    def _description(self) -> dict[str, Any]:
        """The class and its options, as plain values. A generator given as `random_state` becomes None."""
        options = {name: np.asarray(value).tolist() for name, value in self.get_params(deep=False).items()}
        if not isinstance(options["random_state"], int | None):
            options["random_state"] = None
        public = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("deeppre."))
        return {"class": public.__name__, "options": options}

    def _fit(self, X: Any, fresh: bool, one_pass: bool) -> Self:
        self.check_options()
        columns = BaseEstimator()  # holds their names until training has succeeded
        with self._training_data(X) if fresh else self._checked(X) as dataset:
            if fresh and hasattr(X, "columns"):
                validate_data(columns, X, skip_check_array=True)
            self._train(dataset, fresh, one_pass)
        if fresh:
            self.__dict__.pop("feature_names_in_", None)
            self.__dict__.update(vars(columns))
        self._fitted()
        self._remember(Intake.of(dataset) if fresh else self._intake)
        return self

    @property
    def _input_width(self) -> int | None:
        """The width that the options ask of the training data, if they ask for one."""
        return None

    def _training_data(self, X: Any) -> Dataset:
        width = self._input_width
        if needs_cutting(X, width):
            dataset = patches_for_layer(X, width, draw_seed(self.random_state), thread_count(self.n_jobs))
        else:
            dataset = as_dataset(X, width=width)
        self._announce(X, dataset)
        return dataset

    def _announce(self, X: Any, dataset: Dataset) -> None:
        if dataset.notes or is_paths(X):
            logger.log(logging.WARNING if dataset.notes or self.verbose else logging.INFO, "%s", dataset.summary())

    def _remember(self, intake: Intake) -> None:
        self._intake = intake

    def _in_raw_units(self, rows: np.ndarray) -> np.ndarray:
        """Undo the patches' preparation, in place where the rows' type allows it."""
        if (preparation := self._intake.preparation) is None or self.patch_input == "prepared":
            return rows
        rows, step = rows.astype(np.result_type(rows, np.float32), copy=False), -(-(2**22) // rows.shape[1])
        for first in range(0, len(rows), step):
            rows[first : first + step] = preparation.invert(rows[first : first + step])
        return rows

    def _fitted(self) -> None:
        self.n_features_in_ = len(self._layers()[0].weights)
        self._chains = Chains()

    def _encode(self, X: Any) -> np.ndarray:
        chain = self._chain(downwards=False)
        if (  # a few rows take microseconds, so a plain array goes straight to the engine
            type(X) is np.ndarray
            and X.shape[1:] == (self.n_features_in_,)
            and X.dtype in INPUT_TYPES
            and 0 < X.size < 2**20
            and X.flags.c_contiguous
            and X.flags.aligned
            and "feature_names_in_" not in self.__dict__
            and (self._intake.preparation is None or self.patch_input == "prepared")
        ):
            codes = chain.fill(np.empty((len(X), chain.widths[-1]), chain.dtype), X)
            if came_from_finite_rows(codes):
                if X.dtype not in self._chains.types_seen:
                    self._chains.types_seen.add(X.dtype)
                    self._warn_of_other_units(as_dataset(X))
                return codes
        with self._checked(X) as dataset:
            self._warn_of_other_units(dataset)
            return chain(dataset)

    def _warn_of_other_units(self, dataset: Dataset) -> None:
        """Of data in the form of the training data, judged by its first rows."""
        rows = dataset.read(0, -(-UNIT_CHECK_VALUES // dataset.shape[1]))
        if doubt := self._layers()[0].scaling.doubt_about(rows):
            logger.warning("%s %s. Give it in the units of the training data.", dataset.name, doubt)

    def _chain(self, downwards: bool) -> Chain:
        if "_chains" not in self.__dict__:
            check_is_fitted(self)
        source = (self._layers(), downwards, self.engine, self.n_jobs, self.memory)
        cached = self._chains.get(downwards)
        if cached is None or cached[0] != source:
            self.check_options()
            cached = self._chains[downwards] = source, Chain(*source[:-1], self._buffer_bytes)
        return cached[1]

    @contextmanager
    def _checked(self, X: Any) -> Iterator[Dataset]:
        """`X` as a dataset in the form of the training data."""
        check_is_fitted(self)
        intake = self._intake
        # A frame of numbers alone is held to scikit-learn's rule: the same columns in the same order.
        by_encoding = intake.encoding and not (intake.encoding.changes_nothing and hasattr(self, "feature_names_in_"))
        if hasattr(X, "columns") and not (by_encoding and hasattr(X, "iloc")):
            validate_data(self, X, reset=False, skip_check_array=True)
        with as_dataset(X, intake.encoding, self.n_features_in_) as dataset:
            if not isinstance(X, Dataset):  # whose owner has its notes
                self._announce(X, dataset)
            if dataset.shape[1] != self.n_features_in_:
                remedy = "Give data like that which it was trained on."
                if intake.preparation:
                    remedy = f"Give patches of shape {intake.sample_shape}, such as those of {CUT_RAW}."
                raise UsageError(
                    f"{dataset.name} has {dataset.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input. {remedy}"
                )
            PATCH_INPUT.require(self.patch_input, "patch_input")
            yield intake.admit(dataset, self.patch_input, thread_count(self.n_jobs))

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return int(self._layers()[-1].weights.shape[1])

    def __sklearn_is_fitted__(self) -> bool:
        return "_chains" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64" if self.precision == "float64" else "float32"]
        return tags
