"""What scikit-learn and Jupyter ask of a model. A public class names one of these before its class from `core/`."""

import copy
import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from deeppre.core.classifier import Classifier
from deeppre.core.encoder import Encoder
from deeppre.core.model import Model
from deeppre.errors import UsageError
from deeppre.estimators.loading import public_class
from deeppre.options import options_of, require_known


class Estimator(Model, BaseEstimator):
    _class_named = staticmethod(public_class)

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Put the declared options where a docstring says `{options}`, and have the class explain unknown ones."""
        super().__init_subclass__(**keywords)
        if "{options}" not in (doc := inspect.cleandoc(cls.__doc__ or "")):
            return
        entries = (
            f"{name} : default={option.default!r}\n"
            + textwrap.indent(textwrap.fill(f"{option.help} Takes {option.rule.wording}.", 100), "    ")
            for name, option in options_of(cls).items()
        )
        cls.__doc__ = doc.replace("{options}", "\n".join(entries))
        cls.__init__ = _refusing_unknown(cls.__init__, cls)  # type: ignore[method-assign]

    def set_params(self, **params: Any) -> Self:
        """Set options, those of a model within this one as `stack__n_iter`. An unknown one gets the nearest."""
        known = self._get_param_names()  # a subclass may have more than are declared
        require_known(
            {name for name in params if name.partition("__")[0] not in known}, type(self), type(self).__name__
        )
        return super().set_params(**params)  # type: ignore[no-any-return]

    def _require_fitted(self) -> None:
        if not self._is_fitted:  # asking scikit-learn takes as long as encoding a row
            check_is_fitted(self)

    def _unfitted(self) -> Self:
        return clone(self)  # type: ignore[no-any-return]

    def _column_names(self, frame: Any) -> np.ndarray | None:
        _validate_names(holder := BaseEstimator(), frame, reset=True)
        return getattr(holder, "feature_names_in_", None)

    def _require_column_names(self, frame: Any) -> None:
        _validate_names(self, frame, reset=False)

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn would read the long signature anew for every `get_params`, `set_params` and `clone`."""
        return super()._get_param_names()  # type: ignore[no-any-return]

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

    def __sklearn_clone__(self) -> Self:
        """A clone shares the communicator, which cannot be copied."""
        twin: Self = BaseEstimator.__sklearn_clone__(copy.copy(self)._set(comm=None))
        return twin._set(comm=self.comm)

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class PublicEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, Encoder):
    transform = Encoder.transform  # `set_output` wraps only what a class itself defines

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The codes' names: the class's in lower case, and the unit's number."""
        is_encoded = self.encoding_ and not self.encoding_.changes_nothing  # then columns are not features, one for one
        return super().get_feature_names_out(None if is_encoded else input_features)  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64" if self.precision == "float64" else "float32"]
        return tags


class PublicClassifier(ClassifierMixin, Estimator, Classifier):
    score = Classifier.score  # and not the mixin's

    def _as_array(self, y: Any) -> np.ndarray:
        return column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)  # type: ignore[no-any-return]


def if_offered(method: Callable[..., Any]) -> Any:
    """A method that `hasattr` finds only under some options."""
    return available_if(lambda self: self._offers(method.__name__))(method)


def _validate_names(estimator: BaseEstimator, frame: Any, reset: bool) -> None:
    try:
        validate_data(estimator, frame, reset=reset, skip_check_array=True)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error


def _refusing_unknown(init: Callable[..., None], kind: type) -> Any:
    @functools.wraps(init)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        require_known(options, kind, kind.__name__)
        init(self, *arguments, **options)

    return __init__
