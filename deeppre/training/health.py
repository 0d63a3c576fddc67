"""Whether a finished task's result is of any use. The history clears most; the rest are tried on a few rows."""

import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deeppre.data import Scaling
from deeppre.errors import HealthWarning
from deeppre.options import FULL_BATCH
from deeppre.training.defaults import FAINTEST
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.learned import Learned
from deeppre.training.links import Link, links_down, links_up
from deeppre.training.network import Network
from deeppre.training.task import Examples, Task
from deeppre.training.trainer import Checked

SAMPLE_ROWS = 32, 256  # the fewest, which large models get, and the most
SAMPLE_PRODUCTS = 2**26
CLEARED = 0.8  # a last record with less than this share of the mean's error settles it
LEAST_KEPT = 0.01  # of the variance; less where the codes are a tiny share of the input's width
CONSTANT = 1e-4  # of the input's range: outputs that vary less count as constant
WORSE = 1.1  # times the error before fine-tuning
PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def review(task: Task, result: Learned, examples: Examples, checked: Checked | None) -> None:
    """Warn of a result that nobody would want. `checked` is of these very weights."""
    fault = None
    if isinstance(result, Layer):
        fault = _of_layer(task, result, examples, checked)
    elif isinstance(result, Network) and examples.labels is not None:
        fault = _of_classifier(task, result, examples)
    elif isinstance(result, Network) and isinstance(task.start, Network):
        fault = _of_autoencoder(task, task.start, result, examples)
    if fault:
        warnings.warn(f"{task.title} {fault}", HealthWarning, stacklevel=_users_level())


def _of_layer(task: Task, layer: Layer, examples: Examples, checked: Checked | None) -> str | None:
    variance = float(layer.statistics.variance.sum())
    if variance <= FAINTEST**2:
        return "learned nothing, because its input does not vary. Check the data, and any layer below."
    if _is_cleared(layer, variance):
        return None
    rows = task.scaling.apply(checked[0]) if checked else _sample(task, examples)["data"]
    if not (span := np.ptp(rows, axis=0).max()):  # nothing can be told from these
        return None
    if checked:  # which spares a large layer another pass over its weights
        error = checked[1] / len(rows)
    else:
        rebuilt = _through([*links_up([layer]), *links_down([layer])], rows)
        if np.ptp(rebuilt, axis=0).max() < CONSTANT * span:
            return f"learned nothing: what it rebuilds is the same for every row. {_remedy(task, layer)}"
        error = _error(rebuilt, rows)
    least = LEAST_KEPT * min(1, 10 * layer.weights.shape[1] / rows.shape[1])
    if error < (1 - least) * _error(layer.statistics.mean, rows):
        return None
    return f"learned nothing: it rebuilds its input no better than the mean does. {_remedy(task, layer)}"


def _of_classifier(task: Task, network: Network, examples: Examples) -> str | None:
    classes = np.arange(len(network.links[-1].bias))
    shares = np.bincount(np.asarray(examples.labels, int).ravel(), minlength=len(classes)) / len(examples.dataset)
    if len(shares) > len(classes) or shares.max() == 1 or _is_cleared(network, 1 - float((shares**2).sum())):
        return None
    sample = _sample(task, examples)
    wanted = sample["labels"] == classes
    outputs = _through(network.links, sample["data"])
    missed, missed_by_frequency = (
        (sample["labels"][:, 0] != best).mean() for best in (outputs.argmax(1), shares.argmax())
    )
    if missed < CLEARED * missed_by_frequency or _error(outputs, wanted) < (1 - LEAST_KEPT) * _error(shares, wanted):
        return None
    return f"learned nothing: it tells the classes no better than their frequencies do. {_remedy(task, network)}"


def _of_autoencoder(task: Task, start: Network, network: Network, examples: Examples) -> str | None:
    rows = _sample(task, examples)["data"]
    before, after = (_error(_through(each.links, rows), rows) for each in (start, network))
    if after > WORSE * before:
        return (
            f"made things worse: the squared error per row rose from {before:.3g} to {after:.3g}. "
            f"Go back to the model as it was, and lower the learning rate (now {task.settings['learning_rate']:g})."
        )
    if after >= _error(network.statistics.mean, rows) > 0:
        return f"learned nothing: it rebuilds its input no better than the mean does. {_remedy(task, network)}"
    return None


def _is_cleared(result: Learned, variance: float) -> bool:
    return bool(result.history) and 2 * result.history[-1]["error"] < CLEARED * variance


def _remedy(task: Task, result: Learned) -> str:
    given = {name.replace("_", " "): task.settings.get(name) for name in ("weight_decay", "sparsity_weight")}
    penalties = " or ".join(f"{name} (now {value:.3g})" for name, value in given.items() if value)
    rate = f", another learning rate (now {task.settings['learning_rate']:g})"
    rate *= task.recipe.optimizer not in FULL_BATCH
    return f"Try more steps (now {result.steps}){rate}" + (f", or a lower {penalties}." if penalties else ".")


def _sample(task: Task, examples: Examples) -> dict[str, np.ndarray]:
    """Scaled."""
    weights = sum(task.start.variables[name].size for name in task.parameters)
    sample = examples.sample(int(np.clip(SAMPLE_PRODUCTS // weights, *SAMPLE_ROWS)), task.start.seed)
    return sample | {"data": np.asarray(task.scaling.apply(sample["data"]), np.float64)}


def _through(links: Sequence[Link], rows: np.ndarray) -> np.ndarray:
    """On the engine that has nothing to compile."""
    chain = Chain(links, Scaling.identity(rows.shape[1]), False, "reference", 1)
    return chain.fill(np.empty((len(rows), chain.widths[-1])), rows)


def _error(guess: np.ndarray, truth: np.ndarray) -> float:
    return float(((guess - truth) ** 2).sum()) / len(truth)


def _users_level() -> int:
    """The `stacklevel` of the caller's line that called into this package."""
    frames = traceback.walk_stack(sys._getframe(1))
    return next((n for n, (frame, _) in enumerate(frames, 1) if not frame.f_code.co_filename.startswith(PACKAGE)), 1)
