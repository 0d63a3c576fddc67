"""A layer as it is before its first step."""

import math
from typing import Any

import numpy as np

from deeppre.data import Scaling, Statistics
from deeppre.options import CommonOptions, LayerOptions, options_of
from deeppre.training import defaults
from deeppre.training.layer import Layer
from deeppre.training.threads import map_blocks, thread_count
from deeppre.training.variants import hidden_units

RANDOM_STATE = options_of(CommonOptions)["random_state"]
GLOROT_SHARE = 0.2  # small first weights leave no noise in the filters for training to remove
RBM_ACTIVATION = 0.1  # units that start mostly off add less noise to the first reconstructions
LOGIT_MARGIN = 1e-3  # keeps the logit of an empty column finite


def draw_seed(random_state: Any) -> int:
    """A seed from the `random_state` option. NumPy's global generator is neither read nor moved."""
    RANDOM_STATE.require(random_state, "random_state")
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(4), "little")


def first_layer(
    options: LayerOptions, visible_units: str, scaling: Scaling, statistics: Statistics, depth: int, seed: int
) -> Layer:
    """Small random weights, with biases that give the target activation and the data's mean."""
    settings = defaults.tune(options, statistics, depth, visible_units=visible_units)
    visible, hidden, threads = len(statistics.mean), int(options.n_components), thread_count(options.n_jobs)
    random = np.random.default_rng(seed)
    of_visible, of_hidden = (random.integers(-(2**31), 2**31, n, np.int32) | 1 for n in (visible, hidden))
    limit = GLOROT_SHARE * math.sqrt(6 / (visible + hidden))
    activation = np.full(hidden, settings.get("sparsity_target", RBM_ACTIVATION))
    variables = {
        "weights": _uniform(of_visible, of_hidden, limit * settings["pace.weights"], threads),
        "hidden_bias": logit(activation) * (hidden_units(options) == "sigmoid"),
        "visible_bias": logit(statistics.mean) if visible_units == "sigmoid" else statistics.mean.copy(),
    }
    if not getattr(options, "tied", True):
        variables["decoder"] = _uniform(of_hidden, of_visible, limit * settings["pace.decoder"], threads)
    dtype = np.float64 if options.precision == "float64" else np.float32
    variables = {name: value.astype(dtype, copy=False) for name, value in variables.items()}
    centre = statistics.mean * defaults.centres(options)
    return Layer(
        model=options.model,
        scaling=scaling,
        statistics=statistics,
        centre=centre.astype(dtype),
        variables=variables,
        seed=seed,
        depth=depth,
        hidden_units=hidden_units(options),
        visible_units=visible_units,
        top_k=int(getattr(options, "top_k", 0) or 0),
    )


def _uniform(of_rows: np.ndarray, of_columns: np.ndarray, limit: float, threads: int) -> np.ndarray:
    """Uniform values within `limit`: the products, wrapped to 32 bits, of a random odd number a row and one a column.

    That is several times faster than a generator, and swapping the two gives the transpose with no transposing.
    """
    values = np.empty((len(of_rows), len(of_columns)), np.float32)

    def fill(block: slice) -> None:
        values[block] = of_rows[block, None] * of_columns
        values[block] *= np.float32(limit / 2**31)

    map_blocks(fill, values.shape, threads)
    return values


def logit(mean: np.ndarray) -> np.ndarray:
    mean = mean.clip(LOGIT_MARGIN, 1 - LOGIT_MARGIN)
    return np.log(mean / (1 - mean))
