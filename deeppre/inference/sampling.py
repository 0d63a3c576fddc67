"""Run Gibbs chains in a trained RBM, and bring their states down through the layers below."""

import math
from collections.abc import Sequence

import numpy as np

from deeppre.data import Scaling
from deeppre.errors import UsageError
from deeppre.inference.annealing import Path, find_path
from deeppre.inference.chains import CHAINS_AT_ONCE, Chains
from deeppre.inference.forward import ROWS_PER_THREAD, ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.rounded_rbm import rounded_rbm
from deeppre.inference.unrolled import decoders
from deeppre.models.dense import Dense
from deeppre.models.feedforward import forward_plan
from deeppre.models.rbm import require_energy
from deeppre.options import COUNT, TrainingOptions
from deeppre.plan.stages import Plan
from deeppre.seeds import choose_seed

TRIAL_CHAINS = 32, 128  # the fewest and the most that look for a path
EXACT_SHARE = 0.1  # of the steps, the last ones, use the true weights where the others use rounded ones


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
        return result.astype(bool) if self.layers[-1].units.is_discrete else result

    def _plan(self) -> Plan:
        return forward_plan(self.architecture, self.precision, len(self.layers) - 1 if self.means else len(self.layers))

    def _batch_size(self, n_rows: int) -> int:
        """Random numbers follow a row's place in its batch, which therefore must not depend on the threads."""
        return ROWS_PER_THREAD if n_rows <= ROWS_PER_THREAD else CHAINS_AT_ONCE


def require_rbms(layers: Sequence[TrainedLayer]) -> None:
    if any(layer.finetuned for layer in layers):
        raise UsageError("After fine-tuning the layers are no longer RBMs. Use the model as it was pretrained.")


def sample_rows(
    layers: Sequence[TrainedLayer],
    options: TrainingOptions,
    n_samples: int,
    n_steps: int,
    n_temperatures: int,
    means: bool,
    seed: int,
) -> np.ndarray:
    """From chains in the top RBM, each of which has `n_temperatures` replicas."""
    require_rbms(layers)
    for name, count in {"n_samples": n_samples, "n_steps": n_steps, "n_temperatures": n_temperatures}.items():
        COUNT.require(count, name)
    top = layers[-1]
    if n_temperatures > 1:
        require_energy(top.model.hidden_units)
    # Chains that cannot cross between modes keep the shares in which they entered them, so the data's means do best.
    of_data = top.model.visible_units.bias_for(top.statistics.mean) if top.statistics.count else None
    path, _ = find_path(top, options, int(np.clip(n_samples, *TRIAL_CHAINS)), 2 * n_steps, seed, of_data)
    at_once = max(1, CHAINS_AT_ONCE // n_temperatures)
    states = [
        _hidden_states(top, options, path, range(n_samples)[first : first + at_once], n_steps, n_temperatures, seed)
        for first in range(0, n_samples, at_once)
    ]
    descent = SamplingPass(decoders(layers), options, None, layers[0].scaling, means)
    return descent.sample(np.concatenate(states), choose_seed(np.random.default_rng([seed, 1])))


def _hidden_states(
    layer: TrainedLayer,
    options: TrainingOptions,
    path: Path,
    samples: range,
    n_steps: int,
    n_temperatures: int,
    seed: int,
) -> np.ndarray:
    """A plain chain is annealed over the first half of its steps, which spreads the chains over the modes."""
    count, first_row = len(samples) * n_temperatures, samples.start * n_temperatures
    rounded = rounded_rbm(layer, options, count, path.mean(layer))
    n_exact, coldest = math.ceil(EXACT_SHARE * n_steps), np.arange(count)
    kind = "plain" if n_temperatures == 1 else "replicas"
    with (
        Chains(layer, options, path.base_bias, count, kind, seed, rounded, first_row) as early,
        Chains(layer, options, path.base_bias, count, kind, seed, None, first_row) as late,
    ):
        if n_temperatures == 1:
            betas = np.append(path.betas(math.ceil(n_steps / 2)), np.ones(n_steps // 2))
            early.anneal(betas[:-n_exact])
            late.continue_from(early)
            late.anneal(betas[-n_exact - 1 :])
        else:
            early.session.write("betas", np.tile(path.betas(n_temperatures - 1)[::-1], len(samples)))
            early.temper(n_temperatures, n_steps - n_exact, adapts=True)
            late.continue_from(early)
            coldest = late.temper(n_temperatures, n_exact, adapts=False)
        return late.states[coldest]
