"""Pretrain sparse autoencoders and RBMs, layer by layer."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Each public name with its module. They are imported on first use, so that `--help` does not wait for scikit-learn.
ESTIMATORS = {
    "SparseAutoencoder": "estimators.autoencoder",
    "RBM": "estimators.rbm",
    "Stack": "estimators.stack",
    "StackClassifier": "estimators.stack_classifier",
    "PatchFeatures": "estimators.patch_features",
    "BackpropClassifier": "estimators.backprop",
    "RecirculationNetwork": "estimators.recirculation",
    "GSNClassifier": "estimators.gsn",
}
_PUBLIC = ESTIMATORS | {
    "load": "estimators.loading",
    "open_data": "data",
    "patches": "patching",
    "sequence_weights": "data.weights",
    "DivergenceError": "errors",
    "HealthWarning": "errors",
    "UsageError": "errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name in ("experiments", "visual"):
        return import_module(f"deeppre.{name}")
    if name not in _PUBLIC:
        raise AttributeError(f"module 'deeppre' has no attribute {name!r}")
    return getattr(import_module(f"deeppre.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_PUBLIC]
