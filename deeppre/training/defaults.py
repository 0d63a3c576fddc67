"""The values of the options that the user leaves open. They follow the data, so that faint and bold data both learn."""

import math
from dataclasses import dataclass

import numpy as np

from deeppre.data import Statistics
from deeppre.options import LayerOptions

BATCH_SIZES = 16, 256  # the smallest and the largest
BATCHES_PER_EPOCH = 32  # what small data is cut into
STEPS = 4000  # training goes on for whole epochs until it has made this many updates,
MOST_EPOCHS = 200  # or this many passes
SGD_RATE = 0.1
ADAM_RATES = {"autoencoder": (0.005), "rbm": (0.01)}
RATE_HALVING_STEPS = 1500
FAINTEST = 1e-6  # a spread below this is rounding noise, or that of a single row


def batch_size(options: LayerOptions, n_rows: int) -> int:
    fitting = 2 ** int(math.log2(max(1, n_rows // BATCHES_PER_EPOCH)))
    return min(n_rows, int(options.batch_size or np.clip(fitting, *BATCH_SIZES)))


def total_steps(options: LayerOptions, steps_per_epoch: int) -> int:
    if options.n_iter is None:
        return int(options.max_steps or steps_per_epoch * min(MOST_EPOCHS, -(-STEPS // steps_per_epoch)))
    return int(min(options.n_iter * steps_per_epoch, options.max_steps or math.inf))


def optimizer(options: LayerOptions) -> str:
    """A key of `OPTIMIZERS`."""
    if options.optimizer == "adam" or (options.optimizer == "auto" and options.learning_rate is None):
        return "adam"
    return "momentum" if options.momentum else "sgd"


@dataclass(frozen=True)
class Tuning:
    """The numbers that a layer's steps take."""

    settings: dict[str, float]
    rate_decays: bool
    input_gain: float  # Adam trains as if the layer's input were multiplied by this

    def settings_at(self, steps: np.ndarray) -> dict[str, float | np.ndarray]:
        """The rate depends on the step's number alone, so that `partial_fit` follows the same course as `fit`."""
        rate = self.settings["learning_rate"]
        return {
            **self.settings,
            "learning_rate": rate / np.hypot(1, steps / RATE_HALVING_STEPS) if self.rate_decays else rate,
        }


def tune(options: LayerOptions, statistics: Statistics, depth: int) -> Tuning:
    """`statistics` are those of the scaled input, and `depth` is the number of layers below."""
    adam = optimizer(options) == "adam"
    variance, spread = float(statistics.variance.sum()), math.sqrt(statistics.variance.mean())
    gain = (0.25) / spread if adam and spread > FAINTEST else 1.0
    chosen = {"learning_rate": ADAM_RATES[options.model] if adam else SGD_RATE, "momentum": 0.0}
    if options.model == "autoencoder":
        chosen["sparsity_target"] = (0.2) if depth else min(0.3, max(0.02, (10) / options.n_components))
        chosen["sparsity_weight"] = (3 if not depth else 0.3) * variance / options.n_components
        chosen["weight_decay"] = (1e-5 if not depth else 1e-6) * variance
    else:
        chosen["weight_decay"] = (1e-6) * variance
    given = {name: float(value) for name in chosen if (value := getattr(options, name)) is not None}
    paces = {"pace.weights": gain, "pace.decoder": (1.0), "pace.hidden_bias": (1.0), "pace.visible_bias": 1.0}
    return Tuning(chosen | given | paces, adam and options.learning_rate is None, gain)
