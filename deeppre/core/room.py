"""Refuse a network that cannot fit in memory, before any of it is allocated."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from deeppre.data.memory import available_memory, fits_in_memory
from deeppre.errors import UsageError
from deeppre.options import FULL_BATCH
from deeppre.training import defaults
from deeppre.training.layer import Layer

# The values that an optimizer keeps for each weight, itself included. SciPy's are float64: L-BFGS has 25 such vectors.
STATE = {"sgd": 1, "momentum": 2, "adam": 3, "cg": 10, "lbfgs": 50}


def require_room(model: Any, shape: tuple[int, int], start: Sequence[Layer] = ()) -> None:
    """Of `model` on data of this shape: from new weights, or as one network of the layers `start`."""
    if not fits_in_memory(needed := bytes_needed(model, shape, start)):
        free = available_memory()
        raise UsageError(
            f"This network needs at least {_amount(needed)} of memory to train, and {_amount(free)} is available. "
            "Use narrower layers, smaller batches or the optimizer sgd, or a machine or job with more memory."
        )


def bytes_needed(model: Any, shape: tuple[int, int], start: Sequence[Layer] = ()) -> int:
    """A lower bound, so that nothing which would fit is refused. Layers that are finished keep their state."""
    n_rows, width = shape
    if start:
        if getattr(model, "freeze", False):
            return 0
        widths = [width, *(layer.weights.shape[1] for layer in start)]
        tasks = [(model, widths if hasattr(model, "predict") else widths + widths[-2::-1])]
    else:
        tasks = []
        for options, hidden in _parts(model):
            untied = getattr(options, "model", "") == "autoencoder" and not getattr(options, "tied", False)
            tasks.append((options, [width, hidden, width] if untied else [width, hidden]))
            width = hidden
    finished = most = 0
    for options, widths in tasks:
        is_open = options.optimizer == "auto" and options.learning_rate is None and hasattr(model, "layers")
        optimizer = defaults.optimizer(model if is_open else options)
        size = 8 if options.precision == "float64" else 4
        weights = sum(above * below for above, below in pairwise(widths))
        kept = weights * size * (1 if optimizer in FULL_BATCH else STATE[optimizer])  # the copy that is handed out
        working = weights * (4 if optimizer in FULL_BATCH else size) * STATE[optimizer]
        working += size * defaults.batch_size(options, n_rows) * max(widths[1:]) * (optimizer not in FULL_BATCH)
        on_device = options.engine == "cuda" and optimizer not in FULL_BATCH
        most, finished = max(most, finished + kept + working * (not on_device)), finished + kept
    return most


def _parts(model: Any) -> list[tuple[Any, int]]:
    """The options and the hidden width of each layer that `model` trains from new weights."""
    if hasattr(model, "stack"):
        return [] if model.stack is None or model._fitted_stack else _parts(model.stack)
    if hasattr(model, "layers"):
        parts = [part for layer in model.layers for part in _parts(layer)]
        return parts or [(model, int(width)) for width in model.layers[1:]]
    widths: Any = getattr(model, "n_components", None) or getattr(model, "n_hidden", None) or ()
    return [(model, int(width)) for width in (widths if hasattr(widths, "__iter__") else [widths])]


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
