"""Run Gibbs chains in a trained RBM, and bring their states down through the layers below."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from deeppre.data import Scaling
from deeppre.engines.base import Job, Steps
from deeppre.errors import UsageError
from deeppre.inference.forward import ROWS_PER_THREAD, ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.rounded_rbm import RoundedRBM
from deeppre.inference.sessions import SLICE_OPERATIONS, write_known
from deeppre.inference.unrolled import decoders
from deeppre.models.dense import Dense
from deeppre.models.feedforward import forward_plan
from deeppre.models.gibbs import gibbs_plan
from deeppre.models.initialization import logit
from deeppre.models.units import SIGMOID
from deeppre.options import COUNT, TrainingOptions
from deeppre.plan.stages import Plan

CHAINS_AT_ONCE = 4096
SLICE_STEPS = 1000  # after which the float32 log weights are moved into float64


class SamplingPass(ForwardPass):
    """Each layer gives random states, but with `means` the last one gives its means."""

    def __init__(
        self,
        layers: Sequence[Dense],
        options: TrainingOptions,
        input_scaling: Scaling | None,
        output_scaling: Scaling,
        means: bool = False,
    ) -> None:
        super().__init__(layers, options, input_scaling, output_scaling if means else None)
        self.means, self.state_scaling = means, output_scaling

    def sample(self, rows: np.ndarray, seed: int) -> np.ndarray:
        """On the user's scale. Binary states are booleans, or the ends of each column's range if it was scaled."""
        result = self.on_rows(rows, seed=seed)
        if self.means:
            return result
        if not self.state_scaling.is_identity:
            return self.state_scaling.invert(result)  # in float64, which hits those ends
        return result.astype(bool) if self.layers[-1].units == SIGMOID else result

    def _plan(self) -> Plan:
        return forward_plan(self.architecture, self.precision, len(self.layers) - 1 if self.means else len(self.layers))

    def _batch_size(self, n_rows: int) -> int:
        """Random numbers follow a row's place in its batch, which therefore must not depend on the threads."""
        return ROWS_PER_THREAD if n_rows <= ROWS_PER_THREAD else CHAINS_AT_ONCE


def require_rbms(layers: Sequence[TrainedLayer]) -> None:
    if any(layer.finetuned for layer in layers):
        raise UsageError("After fine-tuning the layers are no longer RBMs. Use the model as it was pretrained.")


def base_bias(layer: TrainedLayer) -> np.ndarray:
    """Of independent visible units with the training data's means."""
    return logit(layer.statistics.mean) if layer.model.visible_units == SIGMOID else layer.statistics.mean


def run_chains(
    layer: TrainedLayer,
    options: TrainingOptions,
    n_chains: int,
    betas: np.ndarray,
    weighted: bool,
    seed: int,
    rounded: RoundedRBM | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The last hidden states, and the log weights, of chains that take a step at each inverse temperature.

    They run in the `rounded` form of the layer, if that is given.
    """
    encoding, (visible, hidden) = ForwardPass.encoding([layer], options), layer.weights.shape
    precision = rounded.precision if rounded else encoding.precision
    batch_size = min(n_chains, CHAINS_AT_ONCE)
    plan = gibbs_plan(layer.model.visible_units, layer.model.hidden_units, weighted, precision)
    sizes = {"visible": visible, "hidden": hidden, "rows": batch_size}
    job = Job({"gibbs": plan}, {"gibbs": batch_size}, sizes, precision, encoding.threads)

    up, base = layer.encoder.recentred(0), base_bias(layer)
    variables = {"weights": up.weights, "hidden_bias": up.bias, "base_bias": base}
    variables["excess_bias"] = layer.decoder.bias - base
    if rounded:
        variables |= rounded.variables

    step_operations = 4 * visible * hidden * (batch_size + 20)
    slice_steps = min(SLICE_STEPS, math.ceil(SLICE_OPERATIONS[precision] * encoding.threads / step_operations))
    previous_betas, n_batches = np.concatenate([[0.0], betas[:-1]]), math.ceil(n_chains / batch_size)
    states = np.empty((n_batches, batch_size, hidden), encoding.precision)
    log_weights = np.zeros((n_batches, batch_size))
    with closing(encoding.engine_class(job)) as session:
        write_known(session, variables)
        for batch in range(n_batches):
            for first in range(0, len(betas), slice_steps):
                part = slice(first, first + slice_steps)
                settings = {"previous_beta": previous_betas[part], "beta": betas[part]}
                no_rows = np.zeros(len(betas[part]) * batch_size, np.int64)  # its length gives the number of steps
                session.run("gibbs", {}, no_rows, Steps(first + 1, seed, settings, batch * batch_size))
                if weighted:
                    log_weights[batch] += session.read("log_weights")
                    session.write("log_weights", 0.0)
            session.read("states", states[batch])
    if not np.isfinite(states).all() or not np.isfinite(log_weights).all():
        raise UsageError(
            "This RBM's chains grow without bound, so it is no distribution. Train with more weight decay."
        )
    if rounded:
        states /= rounded.hidden_levels
    return states.reshape(-1, hidden)[:n_chains], log_weights.ravel()[:n_chains]


def sample_rows(
    layers: Sequence[TrainedLayer], options: TrainingOptions, n_samples: int, n_steps: int, means: bool, seed: int
) -> np.ndarray:
    """Chains in the top RBM cool over the first half of their steps, which spreads them over its modes."""
    require_rbms(layers)
    COUNT.require(n_samples, "n_samples")
    COUNT.require(n_steps, "n_steps")
    betas = np.minimum(1, np.arange(1, n_steps + 1) / math.ceil(n_steps / 2))
    states, _ = run_chains(layers[-1], options, n_samples, betas, False, seed)
    descent = SamplingPass(decoders(layers), options, None, layers[0].scaling, means)
    return descent.sample(states, int(np.random.default_rng(seed).integers(2**32)))  # apart from the chains' numbers
