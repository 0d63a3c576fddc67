"""From a model file back to the estimator that saved it."""

import os
from typing import Any

import numpy as np

import deeppre
from deeppre.errors import UsageError
from deeppre.models import MODELS
from deeppre.options import options_of
from deeppre.store.model_file import LaterReleaseError, damaged, read_model


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` or a command wrote. No code in the file can run."""
    try:
        saved = read_model(path)
        try:
            estimator = build(saved.description)
            estimator._restore(saved)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(path, error) from error
    except LaterReleaseError as error:
        raise UsageError(f"{path} uses {error}, which this release does not have. Upgrade deeppre.") from error
    estimator._set_schema(saved.schema)
    if saved.feature_names is not None:
        estimator.feature_names_in_ = np.array(saved.feature_names, object)
    return estimator


def build(description: Any) -> Any:
    """The unfitted estimator of a description, or those of a list. Any other value stays as it is."""
    if isinstance(description, list):
        return [build(each) for each in description]
    if not isinstance(description, dict):
        return description
    name, options = description["class"], description["options"]
    if name not in deeppre.ESTIMATORS:
        raise LaterReleaseError(name)
    estimator_class = getattr(deeppre, name)
    if unknown := options.keys() - options_of(estimator_class):
        raise LaterReleaseError(", ".join(sorted(unknown)))
    estimator = estimator_class(**{name: build(value) for name, value in options.items()})
    estimator.check_options()
    return estimator


def estimator_class_of(kind: str) -> Any:
    """The public class of a key of `MODELS`."""
    classes = (getattr(deeppre, name) for name in deeppre.ESTIMATORS)
    return next(each for each in classes if getattr(each, "_model_class", None) is MODELS[kind])
