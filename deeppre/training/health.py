"""Whether a finished task's result is of any use. The history clears most; the rest are tried on a few rows."""

import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import cast

import numpy as np

from deeppre.errors import HealthWarning
from deeppre.inference.forward import forward_in_numpy
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.state import TrainingState
from deeppre.inference.unrolled import unrolled
from deeppre.models.defaults import FAINTEST
from deeppre.training.network import NetworkState
from deeppre.training.task import Task, TrainingSet

SAMPLE_ROWS = 32, 256  # the fewest, which large models get, and the most
SAMPLE_PRODUCTS = 2**26
CLEARED = 0.8  # a last record with less than this share of the mean's error settles it
LEAST_KEPT = 0.01  # of the variance; less where the codes are a tiny share of the input's width
CONSTANT = 1e-4  # of the input's range: outputs that vary less count as constant
WORSE = 1.1  # times the error before fine-tuning
MISMATCH = 1.5  # times the recorded error; a sample of rows does not differ from the whole by so much
PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def warn_if_useless(task: Task, result: TrainingState, data: TrainingSet) -> None:
    """Warn of a result that nobody would want."""
    fault = None
    if isinstance(result, TrainedLayer):
        fault = _of_layer(task, result, data)
    elif isinstance(result, NetworkState) and data.labels is not None:
        fault = _of_classifier(task, result, data)
    elif isinstance(result, NetworkState) and isinstance(task.start, NetworkState):
        fault = _of_autoencoder(task, task.start, result, data)
    if fault:
        warnings.warn(f"{task.title} {fault}", HealthWarning, stacklevel=_users_level())


def matches_its_history(task: Task, state: TrainingState, data: TrainingSet) -> bool:
    """Whether weights from a checkpoint have about the error that was last recorded for them, or a lower one."""
    if not state.history:
        return True
    sample = _sample(task, data)
    layers = state.layers if isinstance(state, NetworkState) else unrolled([cast(TrainedLayer, state)])
    target = sample["data"] if data.labels is None else sample["labels"] == np.arange(data.n_classes)
    return _error(forward_in_numpy(layers, sample["data"]), target) / 2 <= MISMATCH * state.history[-1]["error"]


def _of_layer(task: Task, layer: TrainedLayer, data: TrainingSet) -> str | None:
    variance = float(layer.statistics.variance.sum())
    if variance <= FAINTEST**2:
        return "learned nothing, because its input does not vary. Check the data, and any layer below."
    if _is_cleared(layer, variance):
        return None
    rows = _sample(task, data)["data"]
    if not (span := np.ptp(rows, axis=0).max()):  # nothing can be told from these
        return None
    reconstruction = forward_in_numpy(unrolled([layer]), rows)
    if np.ptp(reconstruction, axis=0).max() < CONSTANT * span:
        return f"learned nothing: what it reconstructs is the same for every row. {_remedy(task, layer)}"
    least = LEAST_KEPT * min(1, 10 * layer.weights.shape[1] / rows.shape[1])
    if _error(reconstruction, rows) < (1 - least) * _error(layer.statistics.mean, rows):
        return None
    return f"learned nothing: it reconstructs its input no better than the mean does. {_remedy(task, layer)}"


def _of_classifier(task: Task, network: NetworkState, data: TrainingSet) -> str | None:
    classes = np.arange(len(network.layers[-1].bias))
    shares = np.bincount(np.asarray(data.labels, int).ravel(), minlength=len(classes)) / len(data.dataset)
    if len(shares) > len(classes) or shares.max() == 1 or _is_cleared(network, 1 - float((shares**2).sum())):
        return None
    sample = _sample(task, data)
    wanted = sample["labels"] == classes
    outputs = forward_in_numpy(network.layers, sample["data"])
    missed, missed_by_frequency = (
        (sample["labels"][:, 0] != best).mean() for best in (outputs.argmax(1), shares.argmax())
    )
    if missed < CLEARED * missed_by_frequency or _error(outputs, wanted) < (1 - LEAST_KEPT) * _error(shares, wanted):
        return None
    return f"learned nothing: it tells the classes no better than their frequencies do. {_remedy(task, network)}"


def _of_autoencoder(task: Task, start: NetworkState, network: NetworkState, data: TrainingSet) -> str | None:
    rows = _sample(task, data)["data"]
    before, after = (_error(forward_in_numpy(each.layers, rows), rows) for each in (start, network))
    if after > WORSE * before:
        return (
            f"made things worse: the squared error per row rose from {before:.3g} to {after:.3g}. "
            f"Go back to the model as it was, and lower the learning rate (now {task.settings['learning_rate']:g})."
        )
    if after >= _error(network.statistics.mean, rows) > 0:
        return f"learned nothing: it reconstructs its input no better than the mean does. {_remedy(task, network)}"
    return None


def _is_cleared(result: TrainingState, variance: float) -> bool:
    return bool(result.history) and 2 * result.history[-1]["error"] < CLEARED * variance


def _remedy(task: Task, result: TrainingState) -> str:
    given = {name.replace("_", " "): task.settings.get(name) for name in ("weight_decay", "sparsity_weight")}
    penalties = " or ".join(f"{name} (now {value:.3g})" for name, value in given.items() if value)
    remedy = f"Try more steps (now {result.steps})"
    if not task.step.optimizer.is_full_batch:
        remedy += f", another learning rate (now {task.settings['learning_rate']:g})"
    return f"{remedy}, or a lower {penalties}." if penalties else f"{remedy}."


def _sample(task: Task, data: TrainingSet) -> dict[str, np.ndarray]:
    """Scaled."""
    weights = sum(task.start.variables[name].size for name in task.step.parameters)
    sample = data.sample(int(np.clip(SAMPLE_PRODUCTS // weights, *SAMPLE_ROWS)), task.start.seed)
    return sample | {"data": np.asarray(task.scaling.apply(sample["data"]), np.float64)}


def _error(guess: np.ndarray, truth: np.ndarray) -> float:
    return float(((guess - truth) ** 2).sum()) / len(truth)


def _users_level() -> int:
    """The `stacklevel` of the caller's line that called into this package."""
    frames = traceback.walk_stack(sys._getframe(1))
    return next((n for n, (frame, _) in enumerate(frames, 1) if not frame.f_code.co_filename.startswith(PACKAGE)), 1)
