"""What every estimator has: declared options, data in any form, a schema of that data, and a model file."""

import copy
import functools
import inspect
import logging
import os
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from deeppre.data import Dataset, InputSchema, PatchPreparation, TableEncoding, as_dataset
from deeppre.data.alignments import aligned_if_sequences
from deeppre.data.inputs import conform, first_rows
from deeppre.data.order import window_rows
from deeppre.data.patches.for_layer import default_count
from deeppre.data.sets import is_paths
from deeppre.data.spool import copied_if_it_pays
from deeppre.errors import UsageError
from deeppre.estimators.scale_check import doubt_about_scale
from deeppre.inference.layer import TrainedLayer
from deeppre.options import CommonOptions, buffer_bytes, options_of, require_known
from deeppre.options.rules import add_options, require_valid
from deeppre.parallel.ranks import Ranks
from deeppre.store.export import export_model
from deeppre.store.model_file import SavedModel, write_model
from deeppre.threads import thread_count

logger = logging.getLogger("deeppre")


class FittedCache(dict[Any, Any]):
    """What has been worked out from the fitted weights. It is never pickled, and training replaces it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class Estimator(CommonOptions, BaseEstimator):
    """`class Name(Base, model=Definition)` has the options of `Definition` as parameters, beside those of `Base`."""

    _model_class: ClassVar[Any]
    _cache: FittedCache
    _schema: InputSchema
    n_features_in_: int

    def __init_subclass__(cls, model: type | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        doc = inspect.cleandoc(cls.__doc__ or "")
        if model is not None:
            if hasattr(cls, "_model_class") and not issubclass(model, cls._model_class):
                raise TypeError(f"{cls.__name__} would inherit the options of another model, and ignore them")
            cls._model_class = model
            add_options(cls, model)
        if "{options}" in doc:
            cls.__doc__ = doc.replace("{options}", _options_as_text(cls))
        if "{options}" in doc or model is not None:
            cls.__init__ = _refusing_unknown(cls.__init__, cls)  # type: ignore[method-assign]

    # Options.

    def set_params(self, **params: Any) -> Self:
        """Set options, those of a model within this one as `stack__n_iter`. An unknown one gets the nearest."""
        known = self._get_param_names()  # a subclass may have more than are declared
        unknown = {name for name in params if name.partition("__")[0] not in known}
        require_known(unknown, options_of(self), type(self).__name__)
        return super().set_params(**params)  # type: ignore[no-any-return]

    def _with(self, **options: Any) -> Self:
        """As `set_params`, but also for the options that a subclass leaves out of its signature."""
        self.__dict__.update(options)
        return self

    def check_options(self) -> None:
        """Raise `UsageError` for the first option with a value that it does not take."""
        require_valid(self)

    @property
    def _model(self) -> Any:
        """The model's definition, with the present options."""
        return self._model_class(**{name: getattr(self, name) for name in options_of(self._model_class)})

    # Fitted state.

    @property
    def sample_shape_(self) -> tuple[int, ...]:
        """The shape of a training sample before it was flattened."""
        check_is_fitted(self)
        return self._schema.sample_shape

    @property
    def encoding_(self) -> TableEncoding | None:
        """How the training table's columns became features."""
        check_is_fitted(self)
        return self._schema.encoding

    @property
    def preparation_(self) -> PatchPreparation | None:
        """What had been done to the training patches."""
        check_is_fitted(self)
        return self._schema.preparation

    @property
    def _is_fitted(self) -> bool:
        return "_cache" in self.__dict__

    def _mark_fitted(self) -> None:
        """The weights have changed."""
        self._cache = FittedCache()

    def _set_schema(self, schema: InputSchema) -> None:
        self._schema, self.n_features_in_ = schema, schema.n_features

    def _layers(self) -> tuple[TrainedLayer, ...]:
        """Bottom first."""
        return ()

    # Data.

    @contextmanager
    def _fitting(self, X: Any, is_new: bool, seed: int = 0) -> Iterator[Dataset]:
        """The data to train on. If the block calls `_mark_fitted`, however it ends, a new model takes its schema."""
        self.check_options()
        cache_before, start = self.__dict__.get("_cache"), self._start if is_new else None
        with (
            Ranks(self.comm).together(),
            self._data_to_fit(X, is_new, seed, start) as given,
            self._copied(given) as dataset,
        ):
            names = _column_names(X) if is_new else None
            try:
                yield dataset
            finally:
                if is_new and self.__dict__.get("_cache") is not cache_before:
                    self._set_schema(_schema_after(start, dataset))
                    self.__dict__.pop("feature_names_in_", None)
                    if names is not None:
                        self.feature_names_in_ = names

    @property
    def _start(self) -> "Estimator | None":
        """The fitted model that `fit` begins from, if any. It has fixed the data's form."""
        return None

    def _data_to_fit(
        self, X: Any, is_new: bool, seed: int, start: "Estimator | None"
    ) -> AbstractContextManager[Dataset]:
        if start is None:
            return self._training_data(X, seed) if is_new else self._conformed(X)
        if self.patch_input != "auto":
            start = copy.copy(start)._with(patch_input=self.patch_input)
        return start._conformed(X, 0 if hasattr(self, "predict") else default_count(start._schema.n_features))

    def _training_data(self, X: Any, seed: int) -> Dataset:
        """`seed` is for data that has to be made, as patches are."""
        return self._announced(X, as_dataset(aligned_if_sequences(X)))

    def _copied(self, dataset: Dataset) -> AbstractContextManager[Dataset]:
        """One copy serves the statistics, the epochs and the codes. Ranks leave it to the loader, for their share."""
        streams = len(dataset) > window_rows(dataset.shape[1])
        if streams and Ranks(self.comm).size == 1:
            return copied_if_it_pays(dataset, buffer_bytes(self))
        return nullcontext(dataset)

    @contextmanager
    def _conformed(self, X: Any, random_patches: int = 0) -> Iterator[Dataset]:
        """`X` in the form of the training data. Every method of a fitted model reads its data through this."""
        check_is_fitted(self)
        self.check_options()
        if hasattr(X, "columns") and not self._finds_columns_by_name(X):
            _validate_names(self, X, reset=False)
        threads = thread_count(self.n_jobs)
        how: dict[str, Any] = {"patch_input": self.patch_input, "threads": threads, "random_patches": random_patches}
        with conform(X, self._schema, type(self).__name__, **how) as dataset:
            if not isinstance(X, Dataset):  # whose owner has its notes
                self._announced(X, dataset)
            self._warn_of_scale(first_rows(dataset), dataset.name)
            layers = self._layers()
            yield layers[0].binarized(dataset) if layers else dataset

    def _warn_of_scale(self, rows: np.ndarray, name: str) -> None:
        if doubt := self._doubt_about(rows):
            logger.warning("%s %s. Give it on the scale of the training data.", name, doubt)

    def _doubt_about(self, rows: np.ndarray) -> str | None:
        """Why `rows` seem to be on another scale than the training data, if they do."""
        bottom = self._layers()[0]
        return doubt_about_scale(rows, bottom.scaling, bottom.statistics.low, bottom.statistics.high)

    def _finds_columns_by_name(self, frame: Any) -> bool:
        """A model of a frame of numbers alone keeps to scikit-learn's rule: the same columns in the same order."""
        encoding = self._schema.encoding
        if encoding is None or not hasattr(frame, "iloc"):
            return False
        return not (encoding.changes_nothing and hasattr(self, "feature_names_in_"))

    def _announced(self, X: Any, dataset: Dataset) -> Dataset:
        if dataset.notes or is_paths(X):
            logger.log(logging.WARNING if dataset.notes or self.verbose else logging.INFO, "%s", dataset.summary())
        return dataset

    # Files.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one HDF5 file, which `deeppre.load` reads. A file at `path` is replaced, atomically."""
        write_model(path, self._saved())

    def export(
        self, path: str | os.PathLike[str], dtype: str | None = None, layout: str | None = None
    ) -> dict[str, Any]:
        """Write the model as .onnx, .safetensors, .npz or .mat, by the ending of `path`. A file there is replaced.

        The export gives the codes or the class probabilities of flat rows on the user's scale. Patches are raw unless
        `patch_input` is "prepared". `dtype` is "float32" or "float64"; by default it is one that keeps the result.
        Returns what the file takes and gives; for .safetensors, "torch" is the code that builds its `Sequential`.
        With `layout` "sae_lens" or "sparsify", a top-k layer is written as the folder that that library loads.
        """
        return export_model(path, self._exported(), self.patch_input, dtype, layout)

    def _saved(self) -> SavedModel:
        check_is_fitted(self)
        self.check_options()
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        return SavedModel(self._description(), self._layers(), names, self._schema, *self._extras())

    def _exported(self) -> SavedModel:
        return self._saved()

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What else a model file must hold: plain values, and arrays."""
        return {}, {}

    def _restore(self, saved: SavedModel) -> None:
        """Take the layers and the extras of a model file, and call `_mark_fitted`."""
        raise NotImplementedError

    def _description(self) -> dict[str, Any]:
        """The class and its options, as plain values. A generator given as `random_state` becomes None."""
        lasting = (name for name, option in options_of(self).items() if option.lasting != "call")
        options = {name: _plain(getattr(self, name)) for name in lasting}
        if not isinstance(options["random_state"], int | None):
            options["random_state"] = None
        public = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("deeppre."))
        return {"class": public.__name__, "options": options}

    # What scikit-learn, Jupyter, pickle and `copy` ask of it.

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """A clone shares the communicator, which cannot be copied."""
        original = copy.copy(self)
        original.comm = None
        twin: Self = BaseEstimator.__sklearn_clone__(original)
        twin.comm = self.comm
        return twin

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """In Jupyter a fitted model shows its summary and filters, and any other scikit-learn's diagram."""
        diagram = super()._repr_html_  # an AttributeError under set_config(display="text")
        return self._card if self._is_fitted else diagram

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self)} | ({"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {})

    def _card(self) -> str:
        from deeppre.visual.pages import card  # the one import from a folder above: Jupyter asks the model itself

        return card(self)

    def __getstate__(self) -> dict[str, Any]:
        """A communicator means nothing in another process."""
        return {**self.__dict__, "comm": None}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin


def unfrozen(model: Any) -> Any:
    """The model within scikit-learn's `FrozenEstimator`, or `model` itself."""
    return getattr(model, "estimator", model)


def _schema_after(start: Estimator | None, dataset: Dataset) -> InputSchema:
    """That of the model that training began from, but a table's encoding now knows the column of labels."""
    if start is None:
        return InputSchema.of(dataset)
    schema = start._schema
    return replace(schema, encoding=dataset.encoding) if schema.encoding and dataset.encoding else schema


def read_only(values: np.ndarray) -> np.ndarray:
    """A fitted array as users get it. Changing a copy would change nothing, and nothing would say so."""
    view = values.view()
    view.flags.writeable = False
    return view


def _options_as_text(estimator_class: type) -> str:
    entries = []
    for name, option in options_of(estimator_class).items():
        meaning = textwrap.fill(f"{option.help} Takes {option.rule.wording}.", 100)
        entries.append(f"{name} : default={option.default!r}\n{textwrap.indent(meaning, '    ')}")
    return "\n".join(entries)


def _refusing_unknown(init: Callable[..., None], estimator_class: type) -> Any:
    @functools.wraps(init)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        require_known(options, options_of(estimator_class), estimator_class.__name__)
        init(self, *arguments, **options)

    return __init__


def _column_names(X: Any) -> np.ndarray | None:
    holder = BaseEstimator()
    if hasattr(X, "columns"):
        _validate_names(holder, X, reset=True)
    return getattr(holder, "feature_names_in_", None)


def _validate_names(estimator: BaseEstimator, frame: Any, reset: bool) -> None:
    try:
        validate_data(estimator, frame, reset=reset, skip_check_array=True)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error


def _plain(value: Any) -> Any:
    """An estimator within an option is given by its description."""
    if hasattr(value, "_description"):
        return value._description()
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    return value.item() if isinstance(value, np.generic) else value
