"""A binary RBM with weights of whole numbers, in which narrow products are exact.

Annealing may go to this model instead of the true one, and take one last step of importance sampling between them.
The estimate stays unbiased, and the rounding only adds a little to its standard error.
"""

from dataclasses import dataclass

import numpy as np

from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.options import TrainingOptions
from deeppre.plan.precision import EXACT

LEVELS = 127  # fits bfloat16, and either operand of any CPU's 8-bit product
MAX_VARIANCE = 0.25  # that the last step may add to the log weights: a standard error of 0.05 with 128 chains


@dataclass(frozen=True)
class RoundedRBM:
    """A unit that is on enters a product as its level, which so scales its row or column of the weights."""

    precision: str
    whole_weights: np.ndarray
    visible_levels: np.ndarray
    hidden_levels: np.ndarray
    spacing: float

    @property
    def weights(self) -> np.ndarray:
        return self.whole_weights * np.outer(self.visible_levels * self.spacing, self.hidden_levels)

    @property
    def variables(self) -> dict[str, np.ndarray]:
        levels = {"visible": self.visible_levels, "hidden": self.hidden_levels}
        named = {f"{side}_levels": each for side, each in levels.items()}
        named |= {f"{side}_spacing": each * self.spacing for side, each in levels.items()}
        return {"weights": self.whole_weights, **named}


def rounded_rbm(
    layer: TrainedLayer, options: TrainingOptions, n_chains: int, mean: np.ndarray | float
) -> RoundedRBM | None:
    """If the options allow it, the engine would be faster, and the weights can bear it at this visible `mean`."""
    encoding, weights = ForwardPass.encoding([layer], options), layer.weights
    precision = encoding.engine_class.ladder(dict(zip(("visible", "hidden"), weights.shape, strict=True)), n_chains)[0]
    binary = layer.model.visible_units.is_discrete and layer.model.hidden_units.is_discrete
    if not binary or options.precision in EXACT or precision in EXACT or encoding.precision == "float64":
        return None
    if not 0 < (largest := float(np.abs(weights).max())) < np.inf:
        return None
    visible_levels = _levels(np.abs(weights).max(1) / largest)
    peaks = np.abs(weights / visible_levels[:, None]).max(0)
    hidden_levels, spacing = _levels(peaks / peaks.max()), float(peaks.max()) / LEVELS**2
    whole = np.rint(weights / np.outer(visible_levels * spacing, hidden_levels))
    rounded = RoundedRBM(precision, whole, visible_levels, hidden_levels, spacing)
    # Each weight's error counts when both of its units are on, and a hidden state's variance is at most a quarter.
    variance = (mean * ((rounded.weights - weights) ** 2).sum(1)).sum() / 4
    return rounded if variance <= MAX_VARIANCE else None


def _levels(shares: np.ndarray) -> np.ndarray:
    return np.ceil(shares * LEVELS).clip(1, LEVELS)  # type: ignore[no-any-return]
