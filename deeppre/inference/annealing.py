"""A good path from independent units to an RBM, found from its weights alone by short trials of annealing.

Most RBMs change phase in a narrow range of temperatures, where evenly spaced steps leave the chains behind. Each trial
moves the steps to where its log weights spread, and the independent units to the means of its samples.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp, softmax

from deeppre.inference.chains import Chains
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.numeric import on_arrays
from deeppre.inference.rounded_rbm import rounded_rbm
from deeppre.inference.scores import free_energy_of_hidden
from deeppre.options import TrainingOptions

SEGMENTS = 32
TRIAL_SHARES = 1 / 32, 1 / 16, 1 / 8, 1 / 4  # of the steps of the run that they prepare
EVEN_SHARE = 0.02  # of the steps are spaced evenly in any case


@dataclass(frozen=True)
class Path:
    base_bias: np.ndarray  # of the independent visible units
    edges: np.ndarray  # inverse temperatures from 0 to 1, with equally many steps between neighbours

    def betas(self, n_steps: int) -> np.ndarray:
        """One more than there are steps."""
        return np.interp(np.linspace(0, 1, n_steps + 1), np.linspace(0, 1, len(self.edges)), self.edges)

    def mean(self, layer: TrainedLayer) -> np.ndarray:
        """Of the independent visible units."""
        return on_arrays(layer.model.visible_units.activation, self.base_bias[None])[0]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Annealing:
    """Annealed importance sampling, as it has run."""

    states: np.ndarray  # (chains, hidden)
    log_weights: np.ndarray  # each is an estimate of the log partition function
    ends: np.ndarray  # of the segments, from 0 to 1
    spreads: np.ndarray  # the deviation of what the log weights gained in each

    @property
    def log_partition(self) -> float:
        return float(logsumexp(self.log_weights)) - math.log(len(self.log_weights))


def anneal(
    layer: TrainedLayer, options: TrainingOptions, path: Path, n_chains: int, n_steps: int, seed: int
) -> Annealing:
    visible, hidden = layer.model.visible_units, layer.model.hidden_units
    rounded = rounded_rbm(layer, options, n_chains, path.mean(layer))
    betas, cuts = path.betas(n_steps), np.unique(np.arange(SEGMENTS + 1) * n_steps // SEGMENTS)
    with Chains(layer, options, path.base_bias, n_chains, "weighted", seed, rounded) as chains:
        gains = np.array([chains.anneal(betas[first : last + 1]) for first, last in pairwise(cuts)])
        states = chains.states

    log_weights = gains.sum(0) + on_arrays(visible.log_partition, path.base_bias[None]).sum() - energy_at_zero(layer)
    log_weights += on_arrays(hidden.log_partition, np.zeros(states.shape[1])).sum()
    if rounded:  # one more step of importance sampling, to the true weights
        log_weights += free_energy_of_hidden(layer, rounded.weights, options).on_rows(states)[:, 0]
        log_weights -= free_energy_of_hidden(layer, layer.weights, options).on_rows(states)[:, 0]
    return Annealing(states, log_weights, betas[cuts], gains.std(1) * np.sqrt(np.diff(cuts)))


def find_path(
    layer: TrainedLayer, options: TrainingOptions, n_chains: int, n_steps: int, seed: int
) -> tuple[Path, Annealing]:
    """For a run of `n_steps`; and the last trial."""
    path = Path(layer.decoder.bias.astype(float), np.array([0.0, 1.0]))
    decoding = ForwardPass([layer.decoder], options)
    seeds = np.random.default_rng(seed).integers(2**32, size=len(TRIAL_SHARES)).tolist()
    for share, own_seed in zip(TRIAL_SHARES, seeds, strict=True):
        trial = anneal(layer, options, path, n_chains, math.ceil(share * n_steps), own_seed)
        # The roots of the weights lean towards the true means, and yet no one chain decides them.
        mean = np.einsum("c,cv->v", softmax(trial.log_weights / 2), decoding.on_rows(trial.states))
        lengths = np.append(0, trial.spreads.cumsum()) + trial.ends * (EVEN_SHARE * trial.spreads.sum() or 1)
        edges = np.interp(np.linspace(0, lengths[-1], SEGMENTS + 1), lengths, trial.ends)
        path = Path(layer.model.visible_units.bias_for(mean), edges)
    return path, trial


def energy_at_zero(layer: TrainedLayer) -> float:
    """The part of the visible units' energy that depends on no state, which `Unit.log_partition` leaves out."""
    decoder = layer.decoder
    return float(on_arrays(decoder.units.energy, np.zeros_like(decoder.bias), decoder.bias).sum())
