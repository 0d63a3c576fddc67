"""Whether a finished task's result is of any use. The history clears most; the rest are tried on a few rows."""

import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import cast

import numpy as np

from deeppre.data import Scaling, as_dataset, measure
from deeppre.errors import HealthWarning
from deeppre.inference.activity import UnitActivity
from deeppre.inference.forward import IN_NUMPY, ForwardPass, forward_in_numpy
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.sampling import SamplingPass
from deeppre.inference.state import TrainingState
from deeppre.inference.unrolled import unrolled
from deeppre.models.defaults import FAINTEST
from deeppre.models.optimizers import ignored_options
from deeppre.models.rbm import CHAINS
from deeppre.options import TrainingOptions
from deeppre.training.network import NetworkState
from deeppre.training.quality import dead_units
from deeppre.training.task import Task, TrainingSet

SAMPLE_ROWS = 32, 256  # the fewest, which large models get, and the most
SAMPLE_PRODUCTS = 2**26
CLEARED = 0.8  # a last record with less than this share of the mean's error settles it
LEAST_KEPT = 0.01  # of the variance; less where the codes are a tiny share of the input's width
CONSTANT = 1e-4  # of the input's range: outputs that vary less count as constant
WORSE = 1.1  # times the error before fine-tuning
MISMATCH = 1.5  # times the recorded error; a sample of rows does not differ from the whole by so much
MOSTLY = 0.75  # of the units
TURNS = 8  # that the average top-k unit gets in the rows on which units are judged
TRAINING_ROWS_PER_CHECKED = 20
REVIVALS = 20  # that the advice leaves time for
TRIED_CHAINS, GIBBS_STEPS = 64, 100  # at most
UPDATES_PER_GIBBS_STEP = 40  # keeps the check's share of a short fit as small as that of a long one
DRIFT = 7  # times the squared distance from the data's mean at which the mean of so many true samples lies
STALLED_ITERATIONS = 10  # in which the cost did not fall
PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def warn_if_useless(task: Task, result: TrainingState, data: TrainingSet, options: TrainingOptions) -> None:
    """Warn of a result that nobody would want."""
    fault = None
    if isinstance(result, TrainedLayer):
        fault = _of_layer(task, result, data) or _of_units(task, result, data, options) or _of_chains(task, result)
    elif isinstance(result, NetworkState) and data.labels is not None:
        fault = _of_classifier(task, result, data.labelled())
    elif isinstance(result, NetworkState) and isinstance(task.start, NetworkState):
        fault = _of_autoencoder(task, task.start, result, data)
    if fault:
        warnings.warn(f"{task.title} {fault}", HealthWarning, stacklevel=_users_level())


def matches_its_history(task: Task, state: TrainingState, data: TrainingSet) -> bool:
    """Whether weights from a checkpoint have about the error that was last recorded for them, or a lower one."""
    if not state.history:
        return True
    sample = _sample(task, data.labelled())
    layers = state.layers if isinstance(state, NetworkState) else unrolled([cast(TrainedLayer, state)])
    target = sample["labels"] == np.arange(data.n_classes) if data.n_classes else sample["data"]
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


def _of_units(task: Task, layer: TrainedLayer, data: TrainingSet, options: TrainingOptions) -> str | None:
    """Judged on enough rows for a living unit to show itself, where those cost little beside the training."""
    n_units = layer.weights.shape[1]
    count = max(SAMPLE_ROWS[1], TURNS * n_units // int(layer.encoder.top_k or n_units))
    if count > len(data.dataset) or count * TRAINING_ROWS_PER_CHECKED > layer.steps * task.batch_size:
        return None
    if count * layer.weights.size <= SAMPLE_PRODUCTS:
        options = IN_NUMPY
    sample = data.sample(count, layer.seed)["data"]
    encoding = ForwardPass.encoding([layer], options)
    if layer.encoder.top_k:
        dead = UnitActivity.of(encoding.stream_sparse(as_dataset(sample)), n_units, strongest=0).dead_units
    else:
        dead = dead_units(measure(as_dataset(encoding(as_dataset(sample)))))
    if dead <= MOSTLY * n_units:
        return None
    remedy = "Try a lower " + _listed(task, "learning_rate", "weight_decay", "sparsity_weight")
    soon = layer.steps * task.batch_size // REVIVALS
    if layer.encoder.top_k and "revive_after" in task.settings and not task.step.optimizer.is_full_batch:
        remedy = remedy if 0 < task.settings["revive_after"] <= soon else f"Try revive_after={soon}"
    return f"has {dead} dead units of {n_units}: their codes are the same for every row. {remedy}, or fewer units."


def _of_chains(task: Task, layer: TrainedLayer) -> str | None:
    """Updates keep pushing persistent chains apart, so even a collapsed model's look like the data when training ends.

    Once the weights stand still they drain into the modes that are too likely, and their mean leaves the data's.
    """
    is_discrete = layer.model.visible_units.is_discrete and layer.model.hidden_units.is_discrete
    if not getattr(layer.model, "is_persistent", False) or not is_discrete:
        return None
    states = layer.variables[CHAINS.attr][:TRIED_CHAINS]
    gibbs_step = SamplingPass([layer.decoder, layer.encoder], IN_NUMPY, None, Scaling.identity(states.shape[1]))
    for step in range(min(GIBBS_STEPS, layer.steps // UPDATES_PER_GIBBS_STEP)):
        states = gibbs_step.on_rows(states, seed=step)
    mean = layer.statistics.mean
    drift = forward_in_numpy([layer.decoder], states).mean(0) - mean
    if (drift**2).sum() <= DRIFT * (mean * (1 - mean)).sum() / len(states):
        return None
    return (
        "has collapsed chains: its samples cover only part of the data, and its likelihoods are poor. "
        "Leave the optimizer, the learning rate, its schedule and the batch size at their defaults, "
        f"or take the linear schedule and a lower {_listed(task, 'learning_rate')}."
    )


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
    penalties = _listed(task, "weight_decay", "sparsity_weight")
    remedy = f"Try more steps (now {result.steps})"
    if not task.step.optimizer.is_full_batch:
        remedy += f", another learning rate (now {task.settings['learning_rate']:g})"
    elif _has_stalled(task, result):
        remedy = f"Its line search failed by iteration {result.steps}, so more will not help. Try adam"
    return f"{remedy}, or a lower {penalties}." if penalties else f"{remedy}."


def _has_stalled(task: Task, result: TrainingState) -> bool:
    costs = [record["cost"] for record in result.history if "cost" in record]
    is_level = len(costs) > STALLED_ITERATIONS and costs[-1] >= costs[-1 - STALLED_ITERATIONS]
    return is_level or (result.steps < task.start.steps + task.n_steps and "validation_error" not in result.history[-1])


def _listed(task: Task, *names: str) -> str:
    """Those of these settings that are at work, with their values."""
    used = (name for name in names if task.settings.get(name) and name not in ignored_options(task.step.optimizer))
    return " or ".join(f"{name.replace('_', ' ')} (now {task.settings[name]:.3g})" for name in used)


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
