"""The log of an RBM's partition function: summed over all states of a small layer, or estimated by annealing."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from deeppre.errors import UsageError
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.numeric import on_arrays
from deeppre.inference.rounded_rbm import rounded_rbm
from deeppre.inference.sampling import base_bias, run_chains
from deeppre.inference.scores import FreeEnergy
from deeppre.models.units import SIGMOID
from deeppre.options import COUNT, TrainingOptions

EXACT_UNITS, MAX_EXACT_UNITS = 20, 30  # by default, and on request
MIN_TEMPERATURES = 100
STATES_AT_ONCE = 2**16


def summed_units(layer: TrainedLayer) -> float:
    """How many binary units the smaller of the layers that can be summed over has."""
    sides = zip(layer.weights.shape, (layer.model.visible_units, layer.model.hidden_units), strict=True)
    return min((size for size, units in sides if units == SIGMOID), default=math.inf)


def exact_log_partition(layer: TrainedLayer, options: TrainingOptions) -> float:
    if summed_units(layer) > MAX_EXACT_UNITS:
        raise UsageError(f"An exact sum needs a binary layer of at most {MAX_EXACT_UNITS} units. Use annealing.")
    width, parts = int(summed_units(layer)), []
    if len(layer.weights) == width and layer.model.visible_units == SIGMOID:
        free_energy = FreeEnergy(layer.encoder, layer.decoder, options)
    else:
        free_energy = _free_energy_of_hidden(layer, layer.weights, options)
    for first in range(0, 2**width, STATES_AT_ONCE):
        numbers = np.arange(first, min(2**width, first + STATES_AT_ONCE), dtype="<u4")
        states = np.unpackbits(numbers.view(np.uint8).reshape(-1, 4), axis=1, count=width, bitorder="little")
        parts.append(logsumexp(-free_energy.on_rows(states).astype(np.float64)))
    return float(logsumexp(parts)) - _energy_at_zero(layer)


def annealed_log_partition(
    layer: TrainedLayer, options: TrainingOptions, n_chains: int, n_temperatures: int, seed: int
) -> tuple[float, float]:
    """The estimate, and its standard error from the spread of the chains' weights."""
    COUNT.require(n_chains, "n_chains")
    COUNT.require(n_temperatures, "n_temperatures")
    if n_chains < 2 or n_temperatures < MIN_TEMPERATURES:
        raise UsageError(f"Annealing needs at least 2 chains and {MIN_TEMPERATURES} temperatures. Give more.")
    betas = np.arange(1, n_temperatures + 1) / n_temperatures
    rounded = rounded_rbm(layer, options, n_chains)
    states, log_weights = run_chains(layer, options, n_chains, betas, True, seed, rounded)
    if rounded:  # one more step of importance sampling, to the true weights
        log_weights += _free_energy_of_hidden(layer, rounded.weights, options).on_rows(states)[:, 0]
        log_weights -= _free_energy_of_hidden(layer, layer.weights, options).on_rows(states)[:, 0]
    log_mean = float(logsumexp(log_weights)) - math.log(n_chains)
    error = float(np.exp(log_weights - log_mean).std(ddof=1)) / math.sqrt(n_chains)

    of_visible = on_arrays(layer.model.visible_units.log_partition, base_bias(layer)).sum()
    of_hidden = on_arrays(layer.model.hidden_units.log_partition, np.zeros(layer.weights.shape[1])).sum()
    return log_mean + float(of_visible + of_hidden) - _energy_at_zero(layer), error


def _energy_at_zero(layer: TrainedLayer) -> float:
    """The part of the visible units' energy that depends on no state, which `Unit.log_partition` leaves out."""
    decoder = layer.decoder
    return float(on_arrays(decoder.units.energy, np.zeros_like(decoder.bias), decoder.bias).sum())


def _free_energy_of_hidden(layer: TrainedLayer, weights: np.ndarray, options: TrainingOptions) -> FreeEnergy:
    """That of the same RBM upside down, with these weights."""
    return FreeEnergy(replace(layer.decoder, weights=weights.T), layer.encoder.recentred(0), options)
