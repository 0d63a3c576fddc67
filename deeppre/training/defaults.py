"""The values of the options that the user leaves open. They follow the data, so that faint and bold data both learn."""

import math

import numpy as np

from deeppre.data import Statistics
from deeppre.options import FULL_BATCH, AutoencoderOptions, LayerOptions, RBMOptions, TrainingOptions, options_of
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
LINEAR_SPREAD = 0.25  # and a linear decoder as if its targets had this one
UNBOUNDED_SGD = 0.5, 3  # over a row's mean squared length, which bounds the curvature; more with sigmoid codes
RBM_SPARSITY = 0.1  # the target of an RBM that is given only a weight
SILENT_MEANS = 1e-3, 1e-12  # a sigmoid unit, and a rectified one, is off in a batch if its mean is below this
SILENT_TURNS = 200  # a top-k unit is dead after the rows in which the average unit is on this often
REVIVAL = 0.01  # what a dead unit's bias gains in a step
FAINTEST = 1e-6  # a spread below this is rounding noise, or that of a single row


def batch_size(options: TrainingOptions, n_rows: int) -> int:
    if isinstance(options, RBMOptions) and options.optimizer == "auto" and options.learning_rate is not None:
        return min(n_rows, int(options.batch_size or BERNOULLI_RBM_BATCH))
    fitting = 2 ** int(math.log2(max(1, n_rows // BATCHES_PER_EPOCH)))
    return min(n_rows, int(options.batch_size or np.clip(fitting, *BATCH_SIZES)))


def chains(options: TrainingOptions, n_rows: int) -> int:
    """As many as a batch has rows, or would have if there were more of them."""
    return batch_size(options, max(n_rows, BATCH_SIZES[1]))


def total_steps(
    options: TrainingOptions, steps_per_epoch: int, usual: int = STEPS, most_epochs: int = MOST_EPOCHS
) -> int:
    if options.optimizer in FULL_BATCH:
        return int(min(filter(None, (options.n_iter, options.max_steps)), default=ITERATIONS))
    if options.n_iter is None:
        return int(options.max_steps or steps_per_epoch * min(most_epochs, -(-usual // steps_per_epoch)))
    return int(min(options.n_iter * steps_per_epoch, options.max_steps or math.inf))


def optimizer(options: TrainingOptions) -> str:
    """A key of `OPTIMIZERS`, or one of `FULL_BATCH`."""
    if options.optimizer == "sgd" or (options.optimizer == "auto" and options.learning_rate is not None):
        return "momentum" if options.momentum or options.initial_momentum else "sgd"
    return "adam" if options.optimizer == "auto" else options.optimizer


def unused_options(options: TrainingOptions) -> list[str]:
    """Those that were given, and that the optimizer has no use for."""
    names = ["momentum", "initial_momentum"] * preconditions(options)
    names += ["learning_rate", "rate_schedule", "batch_size"] * (options.optimizer in FULL_BATCH)
    return [name for name in names if getattr(options, name) != options_of(options)[name].default]


def preconditions(options: TrainingOptions) -> bool:
    """Whether inputs are centred and weights paced. sgd makes the textbook's updates."""
    return optimizer(options) not in ("sgd", "momentum")


def centres(options: LayerOptions) -> bool:
    """Whether a layer's input is centred."""
    asked = getattr(options, "centered", None)
    return preconditions(options) if asked is None else bool(asked)


def asks_for_sparsity(options: LayerOptions) -> bool:
    return bool(options.sparsity_target if options.sparsity_weight is None else options.sparsity_weight)


def tune(
    options: LayerOptions, statistics: Statistics, depth: int, whitened: bool = False, visible_units: str = "sigmoid"
) -> dict[str, float]:
    """The numbers that a layer's steps take.

    `statistics` are those of the scaled input, and `depth` is the number of layers below.
    """
    width, spread = len(statistics.variance), math.sqrt(statistics.variance.mean())
    variance, linear = float(statistics.variance.sum()), visible_units == "linear"
    chosen = _sparsity(options, variance, width, depth)
    if linear:  # bolder data needs larger weights to rebuild it, which raises the penalty as it raises the error
        variance = min(variance, width * LINEAR_SPREAD**2)
    if whitened:  # every direction has an equal, small share, which a decay that follows the total would outweigh
        variance *= min(1, WHITENED_COLUMNS / width)
    rate = _rate(options, statistics, depth, linear)
    chosen |= {"learning_rate": rate, "momentum": 0, "weight_decay": WEIGHT_DECAY * variance}
    if isinstance(options, AutoencoderOptions):
        revives = options.top_k and options.optimizer not in FULL_BATCH
        patience = SILENT_TURNS * int(options.n_components) / options.top_k if options.top_k and revives else 0
        chosen |= {"corruption": 0, "revive_after": patience}
    given = {name: float(value) for name in chosen if (value := getattr(options, name)) is not None}
    fixed = {f"pace.{name}": 1.0 for name in PARAMETERS}
    if isinstance(options, AutoencoderOptions):
        fixed |= {"silent_below": SILENT_MEANS[bool(options.top_k)], "revival": REVIVAL}
        if preconditions(options) and spread > FAINTEST:
            fixed |= _paces(options, spread, linear)
    return chosen | given | fixed


def _sparsity(options: LayerOptions, variance: float, width: int, depth: int) -> dict[str, float]:
    hidden = int(options.n_components)
    if top_k := getattr(options, "top_k", None):
        return {"top_k": top_k}
    if options.model == "rbm":
        weight = 2 * width / hidden if preconditions(options) else 0.3  # sgd would swing under a stronger pull
        return {"sparsity_target": RBM_SPARSITY, "sparsity_weight": weight} if asks_for_sparsity(options) else {}
    # Strict sparsity is what makes filters local. Each sparse layer loses variance, so those above are looser.
    least, strength = (0.1, 1) if depth else (ACTIVE_SHARES[0], 10)
    target = float(np.clip(ACTIVE_UNITS / hidden, least, ACTIVE_SHARES[1]))
    return {"sparsity_target": target, "sparsity_weight": strength * variance / hidden}


def _rate(options: LayerOptions, statistics: Statistics, depth: int, linear: bool) -> float:
    bounded_hidden = getattr(options, "hidden", "bernoulli") == "bernoulli" and not getattr(options, "top_k", None)
    if optimizer(options) == "adam":
        if getattr(options, "persistent", False) and (linear or not bounded_hidden):
            return ADAM_RATE / 4  # such chains mix slowly, and must keep up with the weights
        return ADAM_RATE / 2 if depth and options.model == "autoencoder" else ADAM_RATE
    if bounded_hidden and not linear:
        return SGD_RATE
    length = float((statistics.variance + statistics.mean**2).sum()) + int(options.n_components) / 16
    return min(SGD_RATE, UNBOUNDED_SGD[bounded_hidden] / length) * (1 - options.momentum)


def _paces(options: AutoencoderOptions, spread: float, linear: bool) -> dict[str, float]:
    """Weights that also decode, as an RBM's do, cannot follow the input's spread."""
    paces = {} if options.tied else {"pace.weights": SPREAD / spread}
    if linear:
        paces |= dict.fromkeys(("pace.decoder", "pace.visible_bias"), spread / LINEAR_SPREAD)
    return paces
