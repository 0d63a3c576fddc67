"""The log of an RBM's partition function: summed over all states of a small layer, or estimated by annealing.

The energy of a Gaussian visible unit is `(v - b)^2 / 2`, and that of a Gaussian hidden one `h^2 / 2 - c h`.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from deeppre.data import Scaling, as_dataset
from deeppre.errors import UsageError
from deeppre.options import TrainingOptions
from deeppre.training.chains import base_bias, require_counts, run_chains
from deeppre.training.layer import Layer
from deeppre.training.rounded_rbm import rounded_rbm
from deeppre.training.scoring import RowScores

EXACT_UNITS, MOST_EXACT_UNITS = 20, 30  # by default, and on request
FEWEST_TEMPERATURES = 100
STATES_AT_ONCE = 2**16
GAUSSIAN_MASS = math.log(2 * math.pi) / 2


def summed_units(layer: Layer) -> float:
    """How many binary units the smaller of the layers that can be summed over has."""
    sides = zip(layer.weights.shape, (layer.visible_units, layer.hidden_units), strict=True)
    return min((size for size, units in sides if units == "sigmoid"), default=math.inf)


def _visible_constant(layer: Layer) -> float:
    """The part of Gaussian visible units' energy that depends on no state."""
    bias = layer.variables["visible_bias"].astype(np.float64)
    return float(bias @ bias) / 2 if layer.visible_units == "linear" else 0.0


def _energy_of_hidden(layer: Layer, weights: np.ndarray, options: TrainingOptions) -> RowScores:
    """The free energy of binary hidden states: that of the same RBM upside down, with these weights."""
    plain, width = layer.centred_on(0).variables, weights.shape[1]
    turned = replace(
        layer,
        variables={"weights": weights.T, "hidden_bias": plain["visible_bias"], "visible_bias": plain["hidden_bias"]},
        visible_units="sigmoid",
        hidden_units=layer.visible_units,
        scaling=Scaling.identity(width),
        centre=np.zeros(width),
    )
    return RowScores("free_energy", [turned], options)


def exact_log_partition(layer: Layer, options: TrainingOptions) -> float:
    if (units := summed_units(layer)) > MOST_EXACT_UNITS:
        raise UsageError(f"An exact sum needs a binary layer of at most {MOST_EXACT_UNITS} units. Use annealing.")
    width, parts = int(units), []
    if (len(layer.weights), layer.visible_units) == (width, "sigmoid"):
        free_energy = RowScores("free_energy", [replace(layer, scaling=Scaling.identity(width))], options)
    else:
        free_energy = _energy_of_hidden(layer, layer.weights, options)
    for first in range(0, 2**width, STATES_AT_ONCE):
        numbers = np.arange(first, min(2**width, first + STATES_AT_ONCE), dtype="<u4")
        states = np.unpackbits(numbers.view(np.uint8).reshape(-1, 4), axis=1, count=width, bitorder="little")
        parts.append(logsumexp(-free_energy(as_dataset(states)).astype(np.float64)))
    return float(logsumexp(parts)) - _visible_constant(layer)


def annealed_log_partition(
    layer: Layer, options: TrainingOptions, n_chains: int, n_temperatures: int, seed: int
) -> tuple[float, float]:
    """The estimate, and its standard error from the spread of the chains' weights."""
    require_counts(n_chains=n_chains, n_temperatures=n_temperatures)
    if n_chains < 2 or n_temperatures < FEWEST_TEMPERATURES:
        raise UsageError(f"Annealing needs at least 2 chains and {FEWEST_TEMPERATURES} temperatures. Give more.")
    coolness = np.arange(1, n_temperatures + 1) / n_temperatures
    rounded, base = rounded_rbm(layer, options, n_chains), base_bias(layer)
    states, log_weights = run_chains(layer, options, n_chains, coolness, True, seed, rounded)
    if rounded:
        energies = (_energy_of_hidden(layer, each.weights, options)(as_dataset(states)) for each in (rounded, layer))
        log_weights += np.subtract(*energies)[:, 0]
    of_visible = np.logaddexp(0, base) if layer.visible_units == "sigmoid" else base**2 / 2 + GAUSSIAN_MASS
    of_hidden = layer.weights.shape[1] * (math.log(2) if layer.hidden_units == "sigmoid" else GAUSSIAN_MASS)
    log_mean = float(logsumexp(log_weights)) - math.log(n_chains)
    error = float(np.exp(log_weights - log_mean).std(ddof=1)) / math.sqrt(n_chains)
    return log_mean + float(of_visible.sum()) + of_hidden - _visible_constant(layer), error
