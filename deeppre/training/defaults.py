"""The values of the options that the user leaves open. They follow the data, so that faint and bold data both learn."""

import math

import numpy as np

from deeppre.data import Statistics
from deeppre.options import FULL_BATCH, LayerOptions, RBMOptions, TrainingOptions
from deeppre.training.layer import PARAMETERS

BATCH_SIZES = 16, 256  # the smallest and the largest
BERNOULLI_RBM_BATCH = 10  # a rate given to an RBM with no optimizer was most likely tuned for scikit-learn's
BATCHES_PER_EPOCH = 32  # what small data is cut into
STEPS = 4000  # training goes on for whole epochs until it has made this many updates,
MOST_EPOCHS = 200  # or this many passes
ITERATIONS = 200  # of lbfgs and cg
SGD_RATE = 0.1
ADAM_RATE = 0.004
SPREAD = 0.125  # Adam trains as if the input's columns had this deviation, on average
WEIGHT_DECAY = 1e-5  # times the input's total variance
WHITENED_COLUMNS = 32  # or, of whitened input, the variance of this many columns
ACTIVE_UNITS = 16  # how many of a first layer's units are on at a time,
ACTIVE_SHARES = 0.02, 0.3  # within these shares of them
FAINTEST = 1e-6  # a spread below this is rounding noise, or that of a single row


def batch_size(options: TrainingOptions, n_rows: int) -> int:
    if isinstance(options, RBMOptions) and options.optimizer == "auto" and options.learning_rate is not None:
        return min(n_rows, int(options.batch_size or BERNOULLI_RBM_BATCH))
    fitting = 2 ** int(math.log2(max(1, n_rows // BATCHES_PER_EPOCH)))
    return min(n_rows, int(options.batch_size or np.clip(fitting, *BATCH_SIZES)))


def chains(options: TrainingOptions, n_rows: int) -> int:
    """As many as a batch has rows, or would have if there were more of them."""
    return batch_size(options, max(n_rows, BATCH_SIZES[1]))


def total_steps(options: TrainingOptions, steps_per_epoch: int, usual: int = STEPS) -> int:
    if options.optimizer in FULL_BATCH:
        return int(min(filter(None, (options.n_iter, options.max_steps)), default=ITERATIONS))
    if options.n_iter is None:
        return int(options.max_steps or steps_per_epoch * min(MOST_EPOCHS, -(-usual // steps_per_epoch)))
    return int(min(options.n_iter * steps_per_epoch, options.max_steps or math.inf))


def optimizer(options: TrainingOptions) -> str:
    """A key of `OPTIMIZERS`, or one of `FULL_BATCH`."""
    if options.optimizer == "sgd" or (options.optimizer == "auto" and options.learning_rate is not None):
        return "momentum" if options.momentum or options.initial_momentum else "sgd"
    return "adam" if options.optimizer == "auto" else options.optimizer


def preconditions(options: TrainingOptions) -> bool:
    """Whether inputs are centred and weights paced. sgd makes the textbook's updates."""
    return optimizer(options) not in ("sgd", "momentum")


def centres(options: LayerOptions) -> bool:
    """Whether a layer's input is centred."""
    asked = getattr(options, "centered", None)
    return preconditions(options) if asked is None else bool(asked)


def asks_for_sparsity(options: LayerOptions) -> bool:
    return bool(options.sparsity_target if options.sparsity_weight is None else options.sparsity_weight)


def tune(options: LayerOptions, statistics: Statistics, depth: int, whitened: bool = False) -> dict[str, float]:
    """The numbers that a layer's steps take.

    `statistics` are those of the scaled input, and `depth` is the number of layers below.
    """
    adam, hidden = optimizer(options) == "adam", int(options.n_components)
    variance, spread = float(statistics.variance.sum()), math.sqrt(statistics.variance.mean())
    rate, sparsity = ADAM_RATE, {}
    top_k = getattr(options, "top_k", None)
    if top_k:
        sparsity = {"top_k": top_k}
    elif options.model == "rbm" and asks_for_sparsity(options):
        sparsity = {"sparsity_target": 0.1, "sparsity_weight": 3}
    elif options.model == "autoencoder" and depth == 0:  # strict sparsity is what makes filters local
        target = float(np.clip(ACTIVE_UNITS / hidden, *ACTIVE_SHARES))
        sparsity = {"sparsity_target": target, "sparsity_weight": 10 * variance / hidden}
    elif options.model == "autoencoder":  # each sparse layer loses variance, so those above the first are looser
        target = float(np.clip(ACTIVE_UNITS / hidden, 0.1, ACTIVE_SHARES[1]))
        rate, sparsity = ADAM_RATE / 2, {"sparsity_target": target, "sparsity_weight": variance / hidden}
    if whitened:  # every direction has an equal, small share, which a decay that follows the total would outweigh
        variance *= min(1, WHITENED_COLUMNS / len(statistics.variance))
    chosen = {"learning_rate": rate if adam else SGD_RATE, "momentum": 0, "weight_decay": WEIGHT_DECAY * variance}
    fixed = {"silent_below": 1e-12 if top_k else 1e-3, "revival": 0.01}
    if options.model == "autoencoder":
        chosen |= {"corruption": 0, "revive_after": 10000 if top_k and options.optimizer not in FULL_BATCH else 0}
    given = {name: float(value) for name in chosen | sparsity if (value := getattr(options, name)) is not None}
    paces = {f"pace.{name}": 1.0 for name in PARAMETERS}
    if (
        preconditions(options) and spread > FAINTEST and options.model == "autoencoder"
    ):  # an RBM's weights also decode, unscaled
        paces["pace.weights"] = SPREAD / spread
    return chosen | sparsity | given | paces | fixed
