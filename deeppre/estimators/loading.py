"""From a model file back to the estimator that saved it."""

import os
from typing import Any

import numpy as np

import deeppre
from deeppre.errors import UsageError
from deeppre.options import options_of
from deeppre.store.model_file import SavedModel, damaged, read_model


class UnknownOptionError(Exception):
    """The file is whole, but a later release wrote it."""


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` or a command wrote. No code in the file can run."""
    return restored(path, read_model(path))


def restored(path: str | os.PathLike[str], saved: SavedModel) -> Any:
    try:
        model = build(saved.description)
        model._restore(saved)
    except UnknownOptionError as error:
        raise UsageError(f"{path} uses {error}, which this release does not have. Upgrade deeppre.") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    model._remember(saved.intake)
    if saved.feature_names is not None:
        model.feature_names_in_ = np.array(saved.feature_names, object)
    return model


def build(description: Any) -> Any:
    """The unfitted estimator of a description. Any other value stays as it is."""
    if isinstance(description, list):
        return [build(each) for each in description]
    if not isinstance(description, dict):
        return description
    name, options = description["class"], description["options"]
    kind = getattr(deeppre, name) if name in deeppre.__all__ else None
    if kind is None or not hasattr(kind, "_restore"):
        raise UnknownOptionError(name)
    if unknown := options.keys() - options_of(kind):
        raise UnknownOptionError(", ".join(sorted(unknown)))
    estimator = kind(**{name: build(value) for name, value in options.items()})
    estimator.check_options()
    return estimator
