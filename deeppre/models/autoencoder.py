"""The sparse autoencoder: squared error, weight decay, and a KL penalty on each unit's mean activation."""

from deeppre.models.layer import (
    HIDDEN,
    VISIBLE,
    Lesson,
    encode,
    encoder_input,
    hidden_bias,
    scaled_data,
    visible_bias,
    weights,
)
from deeppre.plan.graph import BATCH_ROWS, Node, log, setting, sigmoid, variable
from deeppre.plan.precision import Probe

SMALL_BATCH = 16  # fewer rows cannot estimate a unit's mean activation
RUNNING_ROWS = 256  # about how many rows the running average that stands in for it spans
MEAN_MARGIN = 1e-6  # means are kept this far from 0 and 1, where the penalty is infinite

decoder = variable("decoder", (HIDDEN, VISIBLE))
mean_activation = variable("mean_activation", (None, HIDDEN))
low, high = variable("low", (None, VISIBLE)), variable("high", (None, VISIBLE))  # each column's range


def sparsity_penalty(mean: Node) -> Node:
    """`beta * KL(rho || mean)`."""
    rho, mean = setting("sparsity_target"), mean.clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    return setting("sparsity_weight") * (rho * log(rho / mean) + (1 - rho) * log((1 - rho) / (1 - mean)))


def sparsity_pull(mean: Node) -> Node:
    """The derivative of `beta * KL(rho || mean)`."""
    rho, mean = setting("sparsity_target"), mean.clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    return setting("sparsity_weight") * ((1 - rho) / (1 - mean) - rho / mean)


def autoencoder_lesson(centred: bool, whole: bool = False) -> Lesson:
    """A batch that is the `whole` data needs no running average."""
    x = scaled_data()
    u = encoder_input(x, low, high, centred)
    h = encode(u)
    z = sigmoid(h @ decoder + visible_bias)
    keep = (SMALL_BATCH * (not whole) > BATCH_ROWS) * (1 - BATCH_ROWS / RUNNING_ROWS)
    mean = mean_activation * keep + h.mean() * (1 - keep)
    output_error = (z - x) * (z - z * z)
    hidden_error = (output_error @ decoder.T + sparsity_pull(mean)) * (h - h * h)
    decay = setting("weight_decay")
    gradients = {
        weights: u.T @ hidden_error / BATCH_ROWS + decay * weights,
        decoder: h.T @ output_error / BATCH_ROWS + decay * decoder,
        hidden_bias: hidden_error.mean(),
        visible_bias: output_error.mean(),
    }
    squares = ((each * each).sum(0) * (decay / 2) for each in (weights, decoder))
    costs = ((z - x) * (z - x) / 2).mean(), sparsity_penalty(mean), *squares
    return Lesson(gradients, z - x, Probe(x, z), {mean_activation: mean}, costs)
