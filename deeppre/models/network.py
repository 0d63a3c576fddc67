"""A feed-forward network trained by backpropagation: an unrolled autoencoder, or a classifier."""

from itertools import pairwise

from deeppre.models.layer import Lesson, scaled_data
from deeppre.models.units import UNITS, judge, keep_largest, through
from deeppre.plan.graph import BATCH_ROWS, Node, batch, setting, uniform, variable
from deeppre.plan.precision import Probe

LABEL = "label"  # the axis of the input "labels", which has one column: each row's class, counted from 0


def network_axes(depth: int, classifies: bool) -> list[str]:
    """Of the input and of each layer. A network that rebuilds its input ends on the axis where it began."""
    return [*(f"units{n}" for n in range(depth)), f"units{depth * classifies}"]


def _one_hot(axis: str) -> Node:
    """The variable "classes" counts from 0."""
    return abs(batch("labels", LABEL).sum(1).T - variable("classes", (None, axis))) < 0.5


def network_lesson(
    centred: bool,
    units: tuple[str, ...],
    loss: str,
    classifies: bool,
    top_k: tuple[int, ...] = (),
    biased: bool = True,
    drops: bool = False,
    skips: bool = False,
    paced: bool = False,
) -> Lesson:
    """Layer `n`, from 0, is `units[n]((x - centre<n>) @ weights<n> + bias<n>)`.

    The layers that `top_k` lists keep "top_k<n>" units a row. With `drops`, hidden units are silent with the chance
    "dropout". With `skips`, a classifier's row whose cost is below "skip_below" costs just that, and teaches nothing.
    `paced` gradients are multiplied by their parameters' paces, for optimizers that have none of their own.
    """
    axes = network_axes(len(units), classifies)
    weights = [variable(f"weights{n}", pair) for n, pair in enumerate(pairwise(axes))]
    biases = [variable(f"bias{n}", (None, axis)) for n, axis in enumerate(axes[1:])]
    x, boost = scaled_data(axes[0]), 1 / (1 - setting("dropout"))
    target = _one_hot(axes[-1]) if classifies else x

    def forward(dropping: bool) -> tuple[list[Node], list[tuple[Node, Node | float]], Node]:
        """Each product's left operand; each hidden layer's output and its dropout factor; the last units' input."""
        operands, hidden, value = [], [], x
        bounds: tuple[Node | float, ...] | None = tuple(variable(end, (None, axes[0])) for end in ("low", "high"))
        for n, kind in enumerate(units):
            centre = variable(f"centre{n}", (None, axes[n])) if centred else 0
            operand = value - centre
            if bounds and operand.op != "sigmoid":
                operand = operand.within(bounds[0] - centre, bounds[1] - centre)
            operands.append(operand)
            inputs = operand @ weights[n] + (biases[n] if biased else 0)
            output, bounds = UNITS[kind].activate(inputs), UNITS[kind].bounds
            output = keep_largest(output, setting(f"top_k{n}")) if n in top_k else output
            factor = (setting("dropout") < uniform(output, stream=n)) * boost if dropping else 1.0
            hidden.append((output, factor))
            value = output * factor
            if drops and bounds:
                bounds = boost * bounds[0], boost * bounds[1]
        return operands, hidden, inputs

    operands, hidden, inputs = forward(drops)
    cost, error = judge(loss, units[-1], inputs, target)
    if skips:
        learned = (cost.sum(1) < setting("skip_below")).T
        cost, error = cost * (1 - learned) + target * (learned * setting("skip_below")), error * (1 - learned)
    decay, gradients = setting("weight_decay"), {}
    for n in reversed(range(len(units))):
        gradients[weights[n]] = operands[n].T @ error / BATCH_ROWS + decay * weights[n]
        if biased:
            gradients[biases[n]] = error.mean()
        if n:
            output, factor = hidden[n - 1]
            error = through(error @ weights[n].T * factor, units[n - 1], output)
    if paced:
        gradients = {each: gradient * setting(f"pace.{each.attr}") for each, gradient in gradients.items()}
    costs = cost.mean(), *((each * each).sum(0) * (decay / 2) for each in weights)
    return Lesson(gradients, hidden[-1][0] - target, Probe(target, forward(False)[1][-1][0]), costs=costs)
