"""The log of an RBM's partition function: summed over all states of a small layer, or estimated by annealing."""

import math

import numpy as np
from scipy.special import logsumexp

from deeppre.errors import UsageError
from deeppre.inference.annealing import anneal, energy_at_zero, find_path
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.scores import FreeEnergy, free_energy_of_hidden
from deeppre.models.units import SIGMOID, Categorical, Unit
from deeppre.options import COUNT, TrainingOptions

EXACT_BITS, MAX_EXACT_BITS = 20, 30  # of a layer's number of states: by default, and on request
MIN_TEMPERATURES = 100
STATES_AT_ONCE = 2**16


def summed_bits(layer: TrainedLayer) -> float:
    """The base-2 logarithm of the number of states, in the layer that has fewer."""
    return min(map(_bits, (layer.model.visible_units, layer.model.hidden_units), layer.weights.shape))


def _bits(units: Unit, width: int) -> float:
    if isinstance(units, Categorical):
        return float(np.log2(units.n_states).sum())
    return width if units == SIGMOID else math.inf


def exact_log_partition(layer: TrainedLayer, options: TrainingOptions) -> float:
    if (bits := summed_bits(layer)) > MAX_EXACT_BITS:
        raise UsageError(
            f"An exact sum needs a binary layer of at most {MAX_EXACT_BITS} units, or softmax units with as few "
            "states together. Use annealing."
        )
    if _bits(layer.model.visible_units, len(layer.weights)) == bits:
        units, free_energy = layer.model.visible_units, FreeEnergy(layer.encoder, layer.decoder, options)
    else:
        units, free_energy = layer.model.hidden_units, free_energy_of_hidden(layer, layer.weights, options)
    count, parts = round(2**bits), []
    for first in range(0, count, STATES_AT_ONCE):
        states = _numbered_states(units, free_energy.widths[0], np.arange(first, min(count, first + STATES_AT_ONCE)))
        parts.append(logsumexp(-free_energy.on_rows(states).astype(np.float64)))
    return float(logsumexp(parts)) - energy_at_zero(layer)


def _numbered_states(units: Unit, width: int, numbers: np.ndarray) -> np.ndarray:
    """(numbers, width), as bytes."""
    if not isinstance(units, Categorical):
        as_bytes = numbers.astype("<u4").view(np.uint8).reshape(-1, 4)
        return np.unpackbits(as_bytes, axis=1, count=width, bitorder="little")
    states, start = np.zeros((len(numbers), width), np.uint8), 0
    for size in units.n_states:
        numbers, digits = np.divmod(numbers, size)
        states[np.arange(len(states)), start + digits] = 1
        start += size
    return states


def annealed_log_partition(
    layer: TrainedLayer, options: TrainingOptions, n_chains: int, n_temperatures: int, seed: int
) -> tuple[float, float]:
    """The estimate and its standard error, which also counts any disagreement with the shorter trials."""
    COUNT.require(n_chains, "n_chains")
    COUNT.require(n_temperatures, "n_temperatures")
    if n_chains < 2 or n_temperatures < MIN_TEMPERATURES:
        raise UsageError(f"Annealing needs at least 2 chains and {MIN_TEMPERATURES} temperatures. Give more.")
    path, trials = find_path(layer, options, n_chains, n_temperatures, seed)
    run = anneal(layer, options, path, n_chains, n_temperatures, seed)
    drift = abs(run.log_partition - trials[-1].log_partition) / 2
    return run.log_partition, math.hypot(run.error_beside(trials), drift)
