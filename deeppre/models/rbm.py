"""The restricted Boltzmann machine, trained by contrastive divergence from the data or from persistent chains."""

from deeppre.models.layer import (
    HIDDEN,
    Lesson,
    encoder_input,
    hidden_bias,
    high,
    low,
    mean_activation,
    recent_mean,
    scaled_data,
    sparsity_pull,
    visible_bias,
    weights,
)
from deeppre.models.units import UNITS, sample, through
from deeppre.plan.graph import BATCH_ROWS, Node, Program, setting, variable
from deeppre.plan.precision import Probe

CHAINS = "chains"  # an axis, and the setting that gives its size
OFFSET_RATE = 0.01  # how fast the hidden offsets follow the data's activations, as in Melchior et al.
NOISE_REACH = 4  # how far beyond the data's range a Gaussian unit's draws may go, in deviations

chains = variable("chains", (CHAINS, HIDDEN))  # the hidden units' states
hidden_offset = variable("hidden_offset", (None, HIDDEN))


def rbm_lesson(
    centred: bool,
    visible: str = "sigmoid",
    hidden: str = "sigmoid",
    gibbs_steps: int = 1,
    persistent: bool = False,
    offsets: bool = False,
    sparse: bool = False,
) -> Lesson:
    """`visible` and `hidden` are keys of UNITS. With `offsets` the hidden units are centred too.

    Every half step draws, but for the last visible one of a chain that began at the data, which takes the mean.
    """
    reach = NOISE_REACH if persistent or gibbs_steps > 1 else 1
    bounds = UNITS[visible].bounds or (low - reach, high + reach)

    def up(values: Node) -> tuple[Node, Node]:
        """The left operand, and the hidden units' input."""
        operand = encoder_input(values, bounds[0], bounds[1], centred)
        return operand, operand @ weights + hidden_bias

    def down(values: Node) -> Node:
        return values @ weights.T + visible_bias

    x = scaled_data()
    u0, inputs = up(x)
    h0 = UNITS[hidden].activate(inputs)
    rebuilt = UNITS[visible].activate(down(h0))
    kept = chains.within(0, 1) if hidden == "sigmoid" else chains
    states = kept if persistent else sample(hidden, inputs, stream=0)
    for step in range(1, gibbs_steps + 1):
        means = UNITS[visible].activate(down(states))
        if step == 1:
            residual = (rebuilt if persistent else means) - x
        v1 = sample(visible, down(states), 2 * step - 1) if persistent or step < gibbs_steps else means
        if visible == "linear" and v1 is not means:  # with no bounds on either layer, a chain could run away
            v1 = v1.clip(*bounds)
        u1, inputs = up(v1)
        states = sample(hidden, inputs, 2 * step)
    h1 = UNITS[hidden].activate(inputs)

    state, raised = {chains: states} if persistent else {}, h0  # the data's phase raises these activations
    if sparse:
        state[mean_activation] = recent_mean(h0)
        raised = h0 - through(sparsity_pull(state[mean_activation]), hidden, h0)
    if persistent:
        of_weights, of_visible = u1.T @ h1 / setting(CHAINS) - u0.T @ raised / BATCH_ROWS, v1.mean() - x.mean()
    else:
        of_weights, of_visible = (u1.T @ h1 - u0.T @ raised) / BATCH_ROWS, (v1 - x).mean()
    if offsets:  # taken off both phases' activations, they leave this outer product
        state[hidden_offset] = hidden_offset + OFFSET_RATE * (h0.mean() - hidden_offset)
        of_weights -= of_visible.T * state[hidden_offset]
    gradients = {
        weights: of_weights + setting("weight_decay") * weights,
        hidden_bias: h1.mean() + (-raised).mean(),
        visible_bias: of_visible,
    }
    probe = Probe(x, rebuilt, subtracted=(u0,))
    return Lesson(gradients, residual, probe, state, amend=_keep_bias_plain if offsets else dict)


def _keep_bias_plain(step: Program) -> dict[Node, Node]:
    """The optimizer has moved the bias that goes with `hidden - offset`. The one that is kept goes with `hidden`."""
    return {**step, visible_bias: step[visible_bias] - ((step[weights] - weights) * step[hidden_offset]).sum(1)}
