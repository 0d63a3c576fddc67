"""From a model file back to the estimator that saved it."""

import os
from typing import Any

import numpy as np

from deeppre.estimators.base import Encoder
from deeppre.estimators.stack import KINDS, Stack
from deeppre.store.model_file import damaged, read_model

CLASSES: dict[str, type[Encoder]] = {cls.__name__: cls for cls in (Stack, *KINDS.values())}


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
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    model._fitted()
    if saved.feature_names is not None:
        model.feature_names_in_ = np.array(saved.feature_names, object)
    return model


def _build(description: dict[str, Any]) -> Any:
    options = dict(description["options"])
    if "layers" in options:
        options["layers"] = [_build(entry) if isinstance(entry, dict) else entry for entry in options["layers"]]
    estimator = CLASSES[description["class"]](**options)
    estimator.check_options()
    return estimator
