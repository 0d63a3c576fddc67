"""A good path from independent units to an RBM, found from its weights alone by short trials of annealing.

Most RBMs change phase in a narrow range of temperatures, where evenly spaced steps leave the chains behind. Each trial
moves the steps to where its log weights spread, and proposes independent units with the means of its samples.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.metrics import euclidean_distances

from deeppre.inference.chains import Chains
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.modes import heaviest_modes
from deeppre.inference.numeric import on_arrays
from deeppre.inference.rounded_rbm import rounded_rbm
from deeppre.inference.scores import free_energy_of_hidden
from deeppre.options import TrainingOptions
from deeppre.seeds import choose_seed

SEGMENTS = 32
MODES, ASCENTS_PER_CHAIN = 3, 64  # the first trials start at so many modes, and with none or half of the units on
TRIAL_SHARES = 1 / 32, 1 / 16, 1 / 8, 1 / 4  # the trials' lengths in each round, as shares of the run that they prepare
SURE = 2  # standard errors, which a trial's estimate is lowered by before it is believed
PREFERENCE = 3  # in nats
EFFECTIVE_CHAINS, MOST_TRIAL_CHAINS = 16, 256
COMPARED_CHAINS = 1024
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

    path: Path
    states: np.ndarray  # (chains, hidden)
    log_weights: np.ndarray  # each is an estimate of the log partition function
    ends: np.ndarray  # of the segments, from 0 to 1
    spreads: np.ndarray  # the deviation of what the log weights gained in each

    @property
    def log_partition(self) -> float:
        return float(logsumexp(self.log_weights)) - math.log(len(self.log_weights))

    @property
    def error(self) -> float:
        """The weights' own variance is too small whenever no chain drew one of the rare large ones.

        That of log-normal weights with the same spread is not, but it overshoots once one chain carries the estimate.
        """
        n_chains, spread = len(self.log_weights), float(self.log_weights.var(ddof=1))
        seen = float(np.exp(self.log_weights - self.log_partition).var(ddof=1)) / n_chains
        return math.sqrt(max(seen, min(math.expm1(min(spread, 100)) / n_chains, spread)))

    def error_beside(self, others: "list[Annealing]") -> float:
        """With what the estimate would gain from modes that another run has surely found, and no chain of this one."""
        states = self.states[:COMPARED_CHAINS]
        reach, gains = np.sort(euclidean_distances(states))[:, 1].max(), [0.0]
        for other in others:
            if (is_far := euclidean_distances(other.states, states).min(1) > reach).any():
                log_mass = logsumexp(other.log_weights[is_far]) - math.log(len(is_far)) - SURE * other.error
                gains.append(float(np.logaddexp(0, log_mass - self.log_partition)))
        return math.hypot(self.error, max(gains))

    def better_edges(self) -> np.ndarray:
        """Those between which the log weights would spread equally."""
        lengths = np.append(0, self.spreads.cumsum()) + self.ends * (EVEN_SHARE * self.spreads.sum() or 1)
        return np.interp(np.linspace(0, lengths[-1], SEGMENTS + 1), lengths, self.ends)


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
    return Annealing(path, states, log_weights, betas[cuts], gains.std(1) * np.sqrt(np.diff(cuts)))


def find_path(
    layer: TrainedLayer,
    options: TrainingOptions,
    n_chains: int,
    n_steps: int,
    seed: int,
    preferred: np.ndarray | None = None,
) -> tuple[Path, list[Annealing]]:
    """For a run of `n_steps`; and all the trials, of which the last is the longest on that path's base.

    In each round the best path so far competes with new ones. A higher estimate has missed fewer modes.
    A `preferred` base bias wins unless it is clearly worse.
    """
    random, decoder = np.random.default_rng(seed), layer.decoder
    decoding = ForwardPass([decoder], options)

    def fitted_base(runs: list[Annealing]) -> np.ndarray:
        shares = _evened(np.concatenate([run.log_weights for run in runs]))
        means = decoding.on_rows(np.concatenate([run.states for run in runs]))
        return layer.model.visible_units.bias_for(np.einsum("c,cv->v", shares, means))

    def merit(run: Annealing, others: list[Annealing]) -> float:
        return run.log_partition - SURE * run.error_beside(others) + PREFERENCE * (run.path.base_bias is preferred)

    starts = [np.zeros(len(decoder.weights))]  # hidden means
    if layer.model.hidden_units.is_discrete:
        n_ascents = min(ASCENTS_PER_CHAIN * n_chains, n_steps)
        starts += [starts[0] + 0.5, *heaviest_modes(layer, options, n_ascents, MODES, random)]
    bases = decoder.bias + np.einsum("sh,hv->sv", starts, decoder.weights)
    paths = [Path(base, np.array([0.0, 1.0])) for base in (*bases, preferred) if base is not None]
    trials: list[Annealing] = []
    n_chains = min(n_chains, MOST_TRIAL_CHAINS)
    for share in TRIAL_SHARES:
        length = math.ceil(share * n_steps)
        runs = [anneal(layer, options, path, n_chains, length, choose_seed(random)) for path in paths]
        runs.sort(key=partial(merit, others=trials + runs))
        pools = [runs] if trials else [runs, runs[-1:], runs[-2:-1] or runs]
        edges = runs[-1].better_edges()
        paths = [Path(base, edges) for base in (runs[-1].path.base_bias, *map(fitted_base, pools))]
        trials += runs
    return paths[0], trials


def _evened(log_weights: np.ndarray) -> np.ndarray:
    """Shares as near to the weights as they can be while no few chains decide a mean."""
    for power in 1, 0.75, 0.5, 0.25:
        if np.square(shares := softmax(power * log_weights)).sum() <= 1 / EFFECTIVE_CHAINS:
            break
    return np.asarray(shares)


def energy_at_zero(layer: TrainedLayer) -> float:
    """The part of the visible units' energy that depends on no state, which `Unit.log_partition` leaves out."""
    decoder = layer.decoder
    return float(on_arrays(decoder.units.energy, np.zeros_like(decoder.bias), decoder.bias).sum())
