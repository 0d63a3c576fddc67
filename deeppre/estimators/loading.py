"""From a model file back to the estimator that saved it."""

import os
from typing import Any

import numpy as np

from deeppre.errors import UsageError
from deeppre.estimators.base import Encoder
from deeppre.estimators.stack import KINDS, Stack
from deeppre.options import options_of
from deeppre.store.model_file import damaged, read_model

CLASSES: dict[str, type[Encoder]] = {"Stack": Stack, **{kind.__name__: kind for kind in KINDS.values()}}


class UnknownOptionError(Exception):
    """The file is whole, but a later release wrote it."""


def load(path: str | os.PathLike[str]) -> Any:
    """The `Stack`, `SparseAutoencoder` or `RBM` that `save` or `deeppre pretrain` wrote. No code in it can run."""
    saved = read_model(path)
    try:
        model = _build(saved.description)
        parts = [model]
        if isinstance(model, Stack):
            parts = model.layers_ = [_build(part) for part in saved.description["fitted_layers"]]
        for part, layer in zip(parts, saved.layers, strict=True):
            if part.model != layer.model:
                raise ValueError("its layers are not of the kinds that it describes")
            part._adopt(layer)
    except UnknownOptionError as error:
        raise UsageError(f"{path} uses {error}, which this release does not have. Upgrade deeppre.") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    model._fitted()
    model._remember(saved.intake)
    if saved.feature_names is not None:
        model.feature_names_in_ = np.array(saved.feature_names, object)
    return model


def _build(description: dict[str, Any]) -> Any:
    name, options = description["class"], dict(description["options"])
    if unknown := options.keys() - options_of(CLASSES[name]) if name in CLASSES else {name}:
        raise UnknownOptionError(", ".join(sorted(unknown)))
    if "layers" in options:
        options["layers"] = [_build(entry) if isinstance(entry, dict) else entry for entry in options["layers"]]
    estimator = CLASSES[name](**options)
    estimator.check_options()
    return estimator
