"""What every model has: it takes data in any form, remembers that form, and can be saved."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np

from deeppre.core import core_class
from deeppre.data import Dataset, InputSchema, PatchPreparation, TableEncoding, as_dataset
from deeppre.data.inputs import conform
from deeppre.data.order import window_rows
from deeppre.data.sets import is_paths
from deeppre.data.unpacking import unpacked_if_it_pays
from deeppre.options import CommonOptions, options_of
from deeppre.store.model_file import SavedModel, write_model
from deeppre.training.layer import Layer
from deeppre.training.ranks import Ranks
from deeppre.training.threads import thread_count

logger = logging.getLogger("deeppre")
PATCH_INPUT = options_of(CommonOptions)["patch_input"]


class Derived(dict[Any, Any]):
    """What has been worked out from the fitted weights. It is never pickled, and training replaces it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class Model(CommonOptions):
    n_features_in_: int
    _derived: Derived
    _schema: InputSchema

    # `estimators.protocol.Estimator` answers these five as scikit-learn would.

    _class_named = staticmethod(core_class)  # for the models that this one makes

    def _require_fitted(self) -> None:
        if not self._is_fitted:
            raise AttributeError(f"This {type(self).__name__} is not fitted.")

    def _unfitted(self) -> Self:
        """A new model with the same options."""
        return replace(self)

    def _column_names(self, frame: Any) -> np.ndarray | None:
        return None

    def _require_column_names(self, frame: Any) -> None:
        """That they are those of training. No command gives a model a frame."""

    @property
    def _is_fitted(self) -> bool:
        return "_derived" in self.__dict__

    def _offers(self, method: str) -> bool:
        """Whether the model has this method: as it was trained, or else with its present options."""
        return hasattr(type(self), method)

    def _set(self, **options: Any) -> Self:
        self.__dict__.update(options)
        return self

    @property
    def sample_shape_(self) -> tuple[int, ...]:
        """The shape of a training sample before it was flattened."""
        self._require_fitted()
        return self._schema.sample_shape

    @property
    def encoding_(self) -> TableEncoding | None:
        """How the training table's columns became features."""
        self._require_fitted()
        return self._schema.encoding

    @property
    def preparation_(self) -> PatchPreparation | None:
        """What had been done to the training patches."""
        self._require_fitted()
        return self._schema.preparation

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one HDF5 file, which `deeppre.load` reads. A file at `path` is replaced, atomically."""
        write_model(path, self._saved())

    def export(self, path: str | os.PathLike[str], dtype: str | None = None) -> dict[str, Any]:
        """Write the model as .onnx, .safetensors, .npz or .mat, by the ending of `path`. A file there is replaced.

        The export gives the codes or the class chances of flat rows in the user's units. Patches are raw unless
        `patch_input` is "prepared". `dtype` is "float32" or "float64"; by default it is one that keeps the result.
        Returns what the file takes and gives; for .safetensors, "torch" is the code that builds its `Sequential`.
        """
        from deeppre.store.export import export_model

        return export_model(path, self._saved(), self.patch_input, dtype)

    def _saved(self) -> SavedModel:
        self._require_fitted()
        self.check_options()
        names = getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names)
        return SavedModel(self._description(), self._layers(), names, self._schema, *self._extras())

    def _layers(self) -> tuple[Layer, ...]:
        """The trained layers, bottom first."""
        return ()

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What else a model file must hold: plain values, and arrays."""
        return {}, {}

    def _restore(self, saved: SavedModel) -> None:
        """Take the layers and the extras of a model file, and call `_fitted`."""
        raise NotImplementedError

    def _description(self) -> dict[str, Any]:
        """The class and its options, as plain values. A generator given as `random_state` becomes None."""
        lasting = (name for name, option in options_of(self).items() if option.lasting != "call")
        options = {name: _plain(getattr(self, name)) for name in lasting}
        if not isinstance(options["random_state"], int | None):
            options["random_state"] = None
        public = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("deeppre."))
        return {"class": public.__name__, "options": options}

    @contextmanager
    def _fitting(self, X: Any, fresh: bool, seed: int = 0) -> Iterator[Dataset]:
        """The data to train on. If the block calls `_fitted`, however it ends, a `fresh` model remembers its form."""
        self.check_options()
        before = self.__dict__.get("_derived")
        with (
            Ranks(self.comm).together(),
            self._training_data(X, seed) if fresh else self._checked(X) as given,
            self._unpacked(given) as dataset,
        ):
            names = self._column_names(X) if fresh and hasattr(X, "columns") else None
            try:
                yield dataset
            finally:
                if self.__dict__.get("_derived") is not before:
                    if fresh:
                        self.__dict__.pop("feature_names_in_", None)
                        if names is not None:
                            self.feature_names_in_ = names
                    self._remember(self._schema_of(dataset) if fresh else self._schema)

    def _unpacked(self, dataset: Dataset) -> AbstractContextManager[Dataset]:
        """One copy serves the statistics, the epochs and the codes. Ranks leave it to the loader, for their share."""
        streams = len(dataset) > window_rows(dataset.shape[1])
        if streams and Ranks(self.comm).size == 1:
            return unpacked_if_it_pays(dataset, self._buffer_bytes)
        return nullcontext(dataset)

    def _training_data(self, X: Any, seed: int) -> Dataset:
        """`seed` is for data that has to be made, as patches are."""
        dataset = as_dataset(X)
        self._announce(X, dataset)
        return dataset

    def _announce(self, X: Any, dataset: Dataset) -> None:
        if dataset.notes or is_paths(X):
            logger.log(logging.WARNING if dataset.notes or self.verbose else logging.INFO, "%s", dataset.summary())

    def _schema_of(self, dataset: Dataset) -> InputSchema:
        return InputSchema.of(dataset)

    def _remember(self, schema: InputSchema) -> None:
        self._schema, self.n_features_in_ = schema, math.prod(schema.sample_shape)

    def _fitted(self) -> None:
        """The weights have changed."""
        self._derived = Derived()

    @contextmanager
    def _checked(self, X: Any) -> Iterator[Dataset]:
        """`X` as a dataset in the form of the training data."""
        self._require_fitted()
        schema = self._schema
        # A frame of numbers alone is held to scikit-learn's rule: the same columns in the same order.
        by_encoding = schema.encoding and not (schema.encoding.changes_nothing and hasattr(self, "feature_names_in_"))
        if hasattr(X, "columns") and not (by_encoding and hasattr(X, "iloc")):
            self._require_column_names(X)
        PATCH_INPUT.require(self.patch_input, "patch_input")
        threads = thread_count(self.n_jobs)
        with conform(X, schema, type(self).__name__, patch_input=self.patch_input, threads=threads) as dataset:
            if not isinstance(X, Dataset):  # whose owner has its notes
                self._announce(X, dataset)
            yield layers[0].cut(dataset) if (layers := self._layers()) else dataset

    def __getstate__(self) -> dict[str, Any]:
        """A communicator means nothing in another process."""
        return {**self.__dict__, "comm": None}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin


def _plain(value: Any) -> Any:
    """An estimator within an option is given by its description."""
    if hasattr(value, "_description"):
        return value._description()
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    return value.item() if isinstance(value, np.generic) else value
