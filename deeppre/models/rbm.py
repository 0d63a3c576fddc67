"""The restricted Boltzmann machine with binary units, trained by one step of contrastive divergence."""

from deeppre.models.layer import Lesson, encode, encoder_input, hidden_bias, scaled_data, visible_bias, weights
from deeppre.plan.graph import BATCH_ROWS, Node, setting, sigmoid, uniform
from deeppre.plan.precision import Probe


def _visible_given(hidden: Node) -> Node:
    return sigmoid(hidden @ weights.T + visible_bias)


def rbm_lesson(centred: bool) -> Lesson:
    x = scaled_data()
    u0 = encoder_input(x, 0, 1, centred)
    h0 = encode(u0)
    v1 = _visible_given(uniform(h0, stream=0) < h0)
    u1 = encoder_input(v1, 0, 1, centred)
    h1 = encode(u1)
    gradients = {
        weights: (u1.T @ h1 - u0.T @ h0) / BATCH_ROWS + setting("weight_decay") * weights,
        hidden_bias: h1.mean() + (-h0).mean(),
        visible_bias: (v1 - x).mean(),
    }
    return Lesson(gradients, v1 - x, Probe(x, _visible_given(h0), subtracted=(u0,)))
