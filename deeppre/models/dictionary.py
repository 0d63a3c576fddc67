"""The defaults of a dictionary: a top-k autoencoder under Adam, whose linear decoder has rows of length 1.

They were tuned on a language model's activations; see docs/dictionaries.md.
"""

import math

import numpy as np

from deeppre.models.defaults import MAX_BATCH_SIZE, MIN_STEPS, default_batch_size
from deeppre.models.initialization import uniform_weights
from deeppre.models.layer import LayerContext
from deeppre.models.optimizers import LARGEST_ADAM_RATE

ADAM_DECAYS = 0.85, 0.99  # units change quickly, so old gradients mislead. At 0.6 wide layers oscillate
LEAST_GAIN = 0.4  # of the first encoder
ENCODER_SCALE, BIAS_SCALE = 0.35, 0.18  # of the rate; the second times sqrt(features), as codes grow with that
RATE_FACTOR, SHORTEST_RUN = 0.76, 200  # fewer steps than that get no higher rate
PICKS_PER_UNIT, LARGEST_BATCH = 8, 4096  # in a batch; with fewer picks, updating the weights takes most of a step
FEWEST_STEPS = 500


def batch_size(n_rows: int, units_per_pick: float) -> int:
    wanted = 2 ** int(math.log2(PICKS_PER_UNIT * units_per_pick))
    return default_batch_size(n_rows, min(max(wanted, MAX_BATCH_SIZE), LARGEST_BATCH))


def min_steps(batch_size: int) -> int:
    """Large batches see as many rows as the usual ones do."""
    return int(np.clip(MIN_STEPS * MAX_BATCH_SIZE // batch_size, FEWEST_STEPS, MIN_STEPS))


def learning_rate(context: LayerContext, units_per_pick: float) -> float:
    """A fit to the best rates found. A row of length 1 has entries of 1 / sqrt(features), and each step moves all."""
    picks = context.batch_size / units_per_pick  # of the average unit, in a step
    steps = max(context.n_steps, SHORTEST_RUN)
    rate = RATE_FACTOR * picks ** (1 / 4) / steps ** (1 / 3) / math.sqrt(context.n_features)
    return float(min(rate, LARGEST_ADAM_RATE))


def learning_rate_scales(context: LayerContext) -> dict[str, float]:
    """The weights have no physical unit, and the biases have the input's."""
    bias_scale = BIAS_SCALE * math.sqrt(context.total_variance)
    return {"weights": ENCODER_SCALE, "hidden_bias": bias_scale, "visible_bias": context.deviation}


def initial_parameters(context: LayerContext, n_units: int, k: int, seed: int) -> dict[str, np.ndarray]:
    """Random directions of about length 1, and the encoder along them.

    At a gain of 1, the `k` units that overlap a row would together overshoot it. At too low a gain, the first units to
    win grow and keep the others from ever winning.
    """
    decoder = uniform_weights((n_units, context.n_features), math.sqrt(3 / context.n_features), seed, context.threads)
    return {
        "weights": (decoder * max(LEAST_GAIN, k ** (-1 / 3))).T,
        "hidden_bias": np.zeros(n_units),
        "decoder": decoder,
        "visible_bias": context.statistics.mean.copy(),
    }
