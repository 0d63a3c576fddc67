"""The sparse autoencoder: a loss, weight decay, and a KL penalty on mean activations or a limit on active units."""

from deeppre.models.layer import (
    HIDDEN,
    VISIBLE,
    Lesson,
    encoder_input,
    hidden_bias,
    high,
    low,
    mean_activation,
    recent_mean,
    scaled_data,
    sparsity_penalty,
    sparsity_pull,
    visible_bias,
    weights,
)
from deeppre.models.units import UNITS, judge, keep_largest, through
from deeppre.plan.graph import BATCH_ROWS, Node, Program, setting, uniform, variable
from deeppre.plan.precision import Probe

decoder = variable("decoder", (HIDDEN, VISIBLE))
blank = variable("blank", (None, VISIBLE))  # what a corrupted value becomes
silence = variable("silence", (None, HIDDEN))  # for how many rows each unit has been off


def autoencoder_lesson(
    centred: bool,
    whole: bool = False,
    visible: str = "sigmoid",
    loss: str = "squared",
    tied: bool = False,
    corrupts: bool = False,
    top_k: bool = False,
    revives: bool = False,
) -> Lesson:
    """`visible` is a key of UNITS. With `top_k` the hidden units are rectified, and there is no KL penalty."""
    x, hidden = scaled_data(), "relu" if top_k else "sigmoid"
    back = weights.T if tied else decoder

    def forward(values: Node) -> tuple[Node, Node, Node]:
        """The encoder's left operand, the codes, and the visible units' input."""
        u = encoder_input(values, low, high, centred)
        h = UNITS[hidden].activate(u @ weights + hidden_bias)
        h = keep_largest(h, setting("top_k")) if top_k else h
        return u, h, h @ back + visible_bias

    u, h, inputs = forward(x + (uniform(x, stream=0) < setting("corruption")) * (blank - x) if corrupts else x)
    cost, output_error = judge(loss, visible, inputs, x)
    mean, decay = recent_mean(h, whole), setting("weight_decay")
    hidden_error = through(output_error @ back.T + (0 if top_k else sparsity_pull(mean)), hidden, h)
    if tied:
        sums = {weights: u.T @ hidden_error + output_error.T @ h}
    else:
        sums = {weights: u.T @ hidden_error, decoder: h.T @ output_error}
    gradients = {each: total / BATCH_ROWS + decay * each for each, total in sums.items()}
    gradients |= {hidden_bias: hidden_error.mean(), visible_bias: output_error.mean()}
    state = {} if top_k else {mean_activation: mean}
    costs = cost.mean(), *map(sparsity_penalty, state.values()), *((w * w).sum(0) * (decay / 2) for w in sums)
    if revives:
        state[silence] = (silence + BATCH_ROWS) * (h.mean() < setting("silent_below"))
    residual, rebuilt = UNITS[visible].activate(inputs) - x, UNITS[visible].activate(forward(x)[2])
    return Lesson(gradients, residual, Probe(x, rebuilt), state, costs, _revive if revives else dict)


def _revive(step: Program) -> dict[Node, Node]:
    """A dead unit's bias rises until it takes some rows, whose errors then teach it."""
    dead = setting("revive_after") < step[silence]
    return {**step, hidden_bias: step[hidden_bias] + dead * setting("revival")}
