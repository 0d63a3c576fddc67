"""The defaults that models share: the size of a batch, and the length of training."""

import math

from deeppre.models.optimizers import optimizer_of
from deeppre.options import TrainingOptions

MIN_BATCH_SIZE, MAX_BATCH_SIZE = 16, 256
BATCHES_PER_EPOCH = 32  # what small data is cut into
MIN_STEPS, MAX_EPOCHS = 4000, 200  # of a layer
ITERATIONS = 200  # of lbfgs and cg
SGD_RATE = 0.1
FAINTEST = 1e-6  # a deviation below this is rounding noise, or that of a single row


def default_batch_size(n_rows: int, largest: int = MAX_BATCH_SIZE) -> int:
    power_of_two = 2 ** int(math.log2(max(1, n_rows // BATCHES_PER_EPOCH)))
    return min(max(power_of_two, MIN_BATCH_SIZE), largest)


def total_steps(options: TrainingOptions, steps_per_epoch: int, min_steps: int, max_epochs: int = MAX_EPOCHS) -> int:
    """By default, whole epochs until there have been `min_steps` updates or `max_epochs` passes."""
    is_full_batch = optimizer_of(options).is_full_batch
    limits = []
    if options.n_iter:
        limits.append(options.n_iter if is_full_batch else int(options.n_iter) * steps_per_epoch)
    if options.max_steps:
        limits.append(options.max_steps)
    if limits:
        return int(min(limits))
    if is_full_batch:
        return ITERATIONS
    return steps_per_epoch * min(max_epochs, math.ceil(min_steps / steps_per_epoch))
