"""From a model file back to the estimator that saved it."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from deeppre.core import HOMES, core_class
from deeppre.errors import UsageError
from deeppre.options import options_of
from deeppre.store.model_file import damaged, read_model


class UnknownOptionError(Exception):
    """The file is whole, but a later release wrote it."""


def load_model(path: str | os.PathLike[str], class_named: Callable[[str], Any] = core_class) -> Any:
    saved = read_model(path)
    try:
        model = build(saved.description, class_named)
        model._restore(saved)
    except UnknownOptionError as error:
        raise UsageError(f"{path} uses {error}, which this release does not have. Upgrade deeppre.") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    model._remember(saved.schema)
    if saved.feature_names is not None:
        model.feature_names_in_ = np.array(saved.feature_names, object)
    return model


def build(description: Any, class_named: Callable[[str], Any]) -> Any:
    """The unfitted estimator of a description. Any other value stays as it is."""
    if isinstance(description, list):
        return [build(each, class_named) for each in description]
    if not isinstance(description, dict):
        return description
    name, options = description["class"], description["options"]
    if name not in HOMES:
        raise UnknownOptionError(name)
    kind = class_named(name)
    if unknown := options.keys() - options_of(kind):
        raise UnknownOptionError(", ".join(sorted(unknown)))
    estimator = kind(**{name: build(value, class_named) for name, value in options.items()})
    estimator.check_options()
    return estimator
