"""Pretrain sparse autoencoders and RBMs, layer by layer."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `deeppre --help` does not wait for NumPy and scikit-learn.
_HOMES = {
    "BackpropClassifier": "estimators.companions",
    "DivergenceError": "errors",
    "GSNClassifier": "estimators.gsn",
    "HealthWarning": "errors",
    "RBM": "estimators.stacks",
    "RecirculationNetwork": "estimators.companions",
    "SparseAutoencoder": "estimators.stacks",
    "Stack": "estimators.stacks",
    "StackClassifier": "estimators.stacks",
    "UsageError": "errors",
    "load": "estimators.loading",
    "open_data": "data",
    "patches": "core.patches",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("experiments", "visual"):
        return import_module(f"deeppre.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'deeppre' has no attribute {name!r}")
    return getattr(import_module(f"deeppre.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
