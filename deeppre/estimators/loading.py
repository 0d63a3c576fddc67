"""`deeppre.load`."""

import os
from typing import Any

import deeppre
from deeppre.core.loading import load_model


def public_class(name: str) -> Any:
    return getattr(deeppre, name)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` or a command wrote. No code in the file can run."""
    return load_model(path, public_class)
