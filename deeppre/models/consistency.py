"""Fine-tuning on rows of which only some have a label, by virtual adversarial training (Miyato et al.).

An unlabelled row is moved a little way in the direction that most weakens the network's own guess, and must then still
give the probabilities that it had before. That pushes the borders between classes out of dense regions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from deeppre.models.dense import Activations, Dense
from deeppre.models.finetuning import SoftmaxOnStack
from deeppre.models.graph import Gradients, data_bounds, row_values
from deeppre.plan.graph import STEP, Node, exp, inverse_sqrt, setting, variable

SUPERVISED_STEPS = 300  # in which only the labels count, since the first guesses are worth nothing
RAMP_STEPS = 1000  # over which the weight of the unlabelled rows then rises
SHARE_RATE = 0.05  # of the running means of the guesses
TINY, RARE, FAR_BELOW = 1e-20, 1e-6, 1e4


@dataclass(frozen=True)
class PartlyLabelled(SoftmaxOnStack):
    """A row without a label has the class -1."""

    radius: float = 0.0  # the length of a move

    @property
    def settings(self) -> dict[str, float]:
        return super().settings | {"radius": self.radius, "consistency": self.consistency}

    def _gradients(self, layers: Sequence[Dense], x: Node, target: Node, weight: Node | float = 1.0) -> Gradients:
        lacks_label = (row_values() < -0.5).T  # (rows, 1)
        results, masks = self._forward(layers, x, dropping=False)
        direction = self._errors(layers, results, masks, _doubt(results[-1]))[0] @ layers[0].weights.T
        length = setting("radius") * inverse_sqrt((direction * direction).sum(1) + TINY)
        moved = (x + direction * (length.T * lacks_label)).clip(*data_bounds(str(x.axes[1])))

        guess, state = _in_first_shares(results[-1].output, lacks_label)
        ramp = ((STEP - SUPERVISED_STEPS) / RAMP_STEPS).clip(0, 1)
        weight = 1 + lacks_label * (setting("consistency") * ramp - 1)
        return replace(super()._gradients(layers, moved, target + guess * lacks_label, weight), state=state)


def _doubt(softmax: Activations) -> Node:
    """The gradient of the best guess's cross-entropy by the scores, over its size, which may be minute."""
    scores = softmax.preactivation
    is_best = 1 - (scores < scores.max(1).T)
    others = scores - is_best * FAR_BELOW
    rivals = exp(others - others.max(1).T)
    return rivals * (1 / rivals.sum(1)).T - is_best


def _in_first_shares(guess: Node, lacks_label: Node) -> tuple[Node, dict[Node, Node]]:
    """The guesses, tilted towards the classes' shares as the labels alone taught them, and the state that this needs.

    Left to itself, one class may take over all the others. The labels' own shares are no guide, since people often
    label as many rows of a rare class as of a common one.
    """
    share, first = (variable(name, (None, guess.axes[1])) for name in ("class_share", "first_class_share"))
    mean = (guess * lacks_label).mean()
    state = {
        share: share + SHARE_RATE * (mean - share),
        first: first + (STEP < SUPERVISED_STEPS) * SHARE_RATE * (mean - first),
    }
    lack = (first + RARE) / (share + RARE)
    tilted = guess * (lack * lack * lack)
    return tilted * (1 / tilted.sum(1)).T, state
