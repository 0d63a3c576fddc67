"""Run Gibbs chains in a trained RBM, and bring their states down through the layers below."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from deeppre.data import as_dataset
from deeppre.engines.base import Job, Steps
from deeppre.errors import UsageError
from deeppre.models.gibbs import gibbs_plan
from deeppre.options import COUNT, TrainingOptions
from deeppre.training.inference import Chain
from deeppre.training.initial import logit
from deeppre.training.layer import Layer
from deeppre.training.rounded_rbm import RoundedRBM
from deeppre.training.sessions import SLICE_OPERATIONS
from deeppre.training.trainer import write_known

CHAINS_AT_ONCE = 4096
SLICE_STEPS = 1000  # after which the float32 log weights are moved into float64


def require_rbms(layers: Sequence[Layer]) -> None:
    if any(layer.finetuned for layer in layers):
        raise UsageError("After fine-tuning the layers are no longer RBMs. Use the model as it was pretrained.")


def require_counts(**counts: int) -> None:
    for name, count in counts.items():
        COUNT.require(count, name)


def base_bias(layer: Layer) -> np.ndarray:
    """Of independent visible units with the training data's means."""
    return logit(layer.statistics.mean) if layer.visible_units == "sigmoid" else layer.statistics.mean


def run_chains(
    layer: Layer,
    options: TrainingOptions,
    count: int,
    coolness: np.ndarray,
    weighs: bool,
    seed: int,
    rounded: RoundedRBM | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The last hidden states of `count` chains that take a step at each `coolness`, and their log weights.

    They run in the `rounded` form of the layer, if that is given.
    """
    chain, (visible, hidden) = Chain.of([layer], False, options), layer.weights.shape
    precision, rows, base = (rounded or chain).precision, min(count, CHAINS_AT_ONCE), base_bias(layer)
    plan = gibbs_plan(layer.visible_units, layer.hidden_units, weighs, precision)
    sizes = {"visible": visible, "hidden": hidden, "rows": rows}
    job = Job({"gibbs": plan}, {"gibbs": rows}, sizes, precision, chain.threads)
    step_operations = 4 * visible * hidden * (rows + 20)
    length = min(SLICE_STEPS, math.ceil(SLICE_OPERATIONS[precision] * chain.threads / step_operations))
    path, n_groups = np.concatenate([[0.0], coolness]), -(-count // rows)
    states, log_weights = np.empty((n_groups, rows, hidden), chain.precision), np.zeros((n_groups, rows))
    with closing(chain.engine_class(job)) as session:
        biases = {"base_bias": base, "excess_bias": layer.variables["visible_bias"] - base}
        write_known(session, {**layer.centred_on(0).parameters, **biases, **(rounded.variables if rounded else {})})
        for group in range(n_groups):
            for first in range(0, len(coolness), length):
                now = coolness[first : first + length]
                steps = Steps(first + 1, seed, {"before": path[first:][: len(now)], "coolness": now}, group * rows)
                session.run("gibbs", {}, np.zeros(len(now) * rows, np.int64), steps)
                if weighs:
                    log_weights[group] += session.read("log_weights")
                    session.write("log_weights", 0.0)
            session.read("states", states[group])
    if not np.isfinite(states).all() or not np.isfinite(log_weights).all():
        raise UsageError(
            "This RBM's chains grow without bound, so it is no distribution. Train with more weight decay."
        )
    if rounded:
        states /= rounded.hidden_levels
    return states.reshape(-1, hidden)[:count], log_weights.ravel()[:count]


def draw_states(units: str, means: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    """Booleans for binary units. A rectified unit's input is not known from its mean, so it takes none of the noise."""
    if units == "sigmoid":
        return random.random(means.shape, np.float32) < means
    return means + random.standard_normal(means.shape, np.float32) if units == "linear" else means


def visible_states(layer: Layer, down: Chain, hidden: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    """Drawn given the hidden states, in the units of the layer's input. `down` is the layer's chain."""
    scaling, means = layer.scaling, down(as_dataset(hidden))
    if scaling.is_identity:
        return draw_states(layer.visible_units, means, random)
    return scaling.invert(draw_states(layer.visible_units, scaling.apply(means), random))


def sample_rows(
    layers: Sequence[Layer], options: TrainingOptions, count: int, n_steps: int, means: bool, seed: int
) -> np.ndarray:
    """Chains in the top RBM cool over the first half of their steps, which spreads them over its modes."""
    require_rbms(layers)
    require_counts(n_samples=count, n_steps=n_steps)
    coolness = np.minimum(1, np.arange(1, n_steps + 1) / math.ceil(n_steps / 2))
    rows, random = run_chains(layers[-1], options, count, coolness, False, seed)[0], np.random.default_rng(seed)
    for layer in reversed(layers):
        down = Chain.of([layer], True, options)
        rows = down(as_dataset(rows)) if means and layer is layers[0] else visible_states(layer, down, rows, random)
    return rows
