"""Every model, without scikit-learn. Commands use these classes; `estimators/` has a public subclass of each."""

from importlib import import_module
from typing import Any

HOMES = {
    "BackpropClassifier": "backprop",
    "GSNClassifier": "gsn",
    "RBM": "rbm",
    "RecirculationNetwork": "recirculation",
    "SparseAutoencoder": "autoencoder",
    "Stack": "stack",
    "StackClassifier": "stack_classifier",
}


def core_class(name: str) -> Any:
    return getattr(import_module(f"{__name__}.{HOMES[name]}"), name)
