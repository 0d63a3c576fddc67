"""The heaviest modes of an RBM with binary hidden units, as far as mean-field ascent from random states finds them.

Contrastive divergence often leaves a narrow mode far from the data that outweighs all of it. Annealing passes that by.
"""

import numpy as np
from scipy.special import entr

from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.scores import free_energy_of_hidden
from deeppre.options import TrainingOptions

ITERATIONS = 20
EXAGGERATIONS = 1, 1, 2, 4
APART = 0.05  # two modes differ by at least this mean squared difference of their hidden units


def heaviest_modes(
    layer: TrainedLayer, options: TrainingOptions, n_starts: int, count: int, random: np.random.Generator
) -> list[np.ndarray]:
    """The hidden means of up to `count`. The starts have every share of units on, from none to all."""
    shares = np.linspace(0, 1, n_starts)[:, None]
    means = (random.random((n_starts, layer.weights.shape[1])) < shares).astype(np.float32)
    # Beyond 0 and 1 they saturate the visible units, which reaches modes with narrow basins.
    means = 0.5 + (means - 0.5) * random.choice(EXAGGERATIONS, (n_starts, 1))
    down_and_up = ForwardPass([layer.decoder, layer.encoder], options)
    for _ in range(ITERATIONS):
        means = down_and_up.on_rows(means).clip(0, 1)
    # Each is a lower bound on the log partition function.
    bounds = (entr(means) + entr(1 - means)).sum(1) - free_energy_of_hidden(layer, layer.weights, options).on_rows(
        means
    )[:, 0]
    left = means[np.argsort(-bounds, kind="stable")]
    modes: list[np.ndarray] = []
    while len(left) and len(modes) < count:
        modes.append(left[0])
        left = left[np.square(left - left[0]).mean(1) > APART]
    return modes
