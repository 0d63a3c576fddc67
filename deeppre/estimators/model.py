"""What every estimator has: it takes data in any form, remembers that form, and can be saved."""

import copy
import inspect
import logging
import math
import os
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from deeppre.data import Dataset, Intake, PatchPreparation, TableEncoding, as_dataset
from deeppre.data.sets import is_paths
from deeppre.estimators.stored import admitted
from deeppre.options import CommonOptions, options_of
from deeppre.store.export import export_model
from deeppre.store.model_file import SavedModel, write_model
from deeppre.training.layer import Layer
from deeppre.training.ranks import Ranks

logger = logging.getLogger("deeppre")


class Derived(dict[Any, Any]):
    """What has been worked out from the fitted weights. It is never pickled, and training replaces it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class Model(CommonOptions, BaseEstimator):
    n_features_in_: int
    _derived: Derived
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one HDF5 file, which `deeppre.load` reads. A file at `path` is replaced, atomically."""
        write_model(path, self._saved())

    def export(self, path: str | os.PathLike[str], dtype: str | None = None) -> dict[str, Any]:
        """Write the model as .onnx, .safetensors, .npz or .mat, by the ending of `path`. A file there is replaced.

        The export gives the codes or the class chances of flat rows in the user's units. Patches are raw unless
        `patch_input` is "prepared". `dtype` is "float32" or "float64"; by default it is one that keeps the result.
        Returns what the file takes and gives; for .safetensors, "torch" is the code that builds its `Sequential`.
        """
        return export_model(path, self._saved(), self.patch_input, dtype)

    def _saved(self) -> SavedModel:
        check_is_fitted(self)
        self.check_options()
        names = getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names)
        return SavedModel(self._description(), self._layers(), names, self._intake, *self._extras())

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
        columns, before = BaseEstimator(), self.__dict__.get("_derived")  # the first holds the columns' names
        with Ranks(self.comm).together(), self._training_data(X, seed) if fresh else self._checked(X) as dataset:
            if fresh and hasattr(X, "columns"):
                validate_data(columns, X, skip_check_array=True)
            try:
                yield dataset
            finally:
                if self.__dict__.get("_derived") is not before:
                    if fresh:
                        self.__dict__.pop("feature_names_in_", None)
                        self.__dict__.update(vars(columns))
                    self._remember(self._intake_of(dataset) if fresh else self._intake)

    def _training_data(self, X: Any, seed: int) -> Dataset:
        """`seed` is for data that has to be made, as patches are."""
        dataset = as_dataset(X)
        self._announce(X, dataset)
        return dataset

    def _announce(self, X: Any, dataset: Dataset) -> None:
        if dataset.notes or is_paths(X):
            logger.log(logging.WARNING if dataset.notes or self.verbose else logging.INFO, "%s", dataset.summary())

    def _intake_of(self, dataset: Dataset) -> Intake:
        return Intake.of(dataset)

    def _remember(self, intake: Intake) -> None:
        self._intake, self.n_features_in_ = intake, math.prod(intake.sample_shape)

    def _fitted(self) -> None:
        """The weights have changed."""
        self._derived = Derived()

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
            yield admitted(self, type(self).__name__, dataset)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """In Jupyter a fitted model shows its summary and filters, and any other scikit-learn's diagram."""
        diagram = super()._repr_html_  # an AttributeError under set_config(display="text")
        return self._card if self.__sklearn_is_fitted__() else diagram

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self)} | ({"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {})

    def _card(self) -> str:
        from deeppre.visual.pages import card  # the one import from a folder above: Jupyter asks the model itself

        return card(self)

    def __getstate__(self) -> dict[str, Any]:
        """A communicator means nothing in another process."""
        return {**super().__getstate__(), "comm": None}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __sklearn_clone__(self) -> Self:
        """A clone shares the communicator, which cannot be copied."""
        alone = copy.copy(self)
        alone.comm = None
        twin: Self = BaseEstimator.__sklearn_clone__(alone)
        twin.comm = self.comm
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return "_derived" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _plain(value: Any) -> Any:
    """An estimator within an option is given by its description."""
    if hasattr(value, "_description"):
        return value._description()
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    return value.item() if isinstance(value, np.generic) else value
