"""A classifier with one hidden layer, trained by batch backpropagation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from deeppre.models.dense import Dense
from deeppre.models.initialization import glorot_limit
from deeppre.models.network import LayerSpec, NetworkFromScratch, random_layer
from deeppre.models.optimizers import uses_adam
from deeppre.models.units import UNITS
from deeppre.options import TrainingOptions
from deeppre.options.rules import COUNT, SIZE, declare, one_of

if TYPE_CHECKING:
    from deeppre.data import Scaling, Statistics
    from deeppre.models.raw_input import RawInput

# These are Adam's. The other optimizers take whole batches, with no decay.
BATCH_SIZE, MIN_BATCHES = 128, 4
DECAY_ROWS = 500  # the weight decay is 1 / rows, of at least this many
FULL_RATE_INPUTS = 25  # a step moves a unit by the sum of its weights' steps, so units with more inputs go slower


@dataclass(frozen=True)
class Backprop(NetworkFromScratch):
    adam_rate = 0.05
    min_steps = 3000
    max_epochs = 100
    structural_options = "n_hidden, activation or outputs"

    n_hidden: int = declare(100, COUNT, "hidden", "The number of hidden units.")
    activation: str = declare(
        "relu",
        one_of("rational", "logistic", "sigmoid", "tanh", "relu"),
        "activation",
        "The hidden units' activation. rational is t / (1 + |t|); logistic and sigmoid are the same.",
    )
    outputs: str = declare(
        "softmax",
        one_of("softmax", "linear"),
        "outputs",
        "softmax is trained on the cross-entropy. linear is trained on the squared error, and gives no probabilities.",
    )
    skip_below: float | None = declare(
        None, SIZE, "skip-below", "A row whose own cost is below this counts as learned, and adds nothing to a step."
    )

    @property
    def loss_name(self) -> str:
        return "cross_entropy" if self.outputs == "softmax" else "squared"

    def layer_specs(self, n_features: int, n_classes: int) -> list[LayerSpec]:
        hidden_units = UNITS["sigmoid" if self.activation == "logistic" else self.activation]
        return [
            LayerSpec((n_features, int(self.n_hidden)), hidden_units),
            LayerSpec((int(self.n_hidden), n_classes), UNITS[self.outputs]),
        ]

    def choose_scaling(self, data: RawInput) -> Scaling:
        """The input has no range to keep to. Pixels and fractions are scaled as elsewhere, and other columns alike."""
        return data.unit_interval() if data.mode == "auto" and data.has_one_scale else data.standardized()

    def initial_layers(
        self, specs: Sequence[LayerSpec], statistics: Statistics, options: TrainingOptions, seed: int
    ) -> list[Dense]:
        random = np.random.default_rng(seed)
        return [random_layer(spec, glorot_limit(spec.shape), random) for spec in specs]

    def default_batch_size(self, options: TrainingOptions, n_rows: int) -> int:
        if uses_adam(options):
            return min(BATCH_SIZE, math.ceil(n_rows / MIN_BATCHES))
        return n_rows

    def default_weight_decay(self, options: TrainingOptions, n_rows: int) -> float:
        return 1 / max(DECAY_ROWS, n_rows) if uses_adam(options) else 0.0

    def learning_rate_scales(
        self, scales: Sequence[float], layers: Sequence[Dense], statistics: Statistics, options: TrainingOptions
    ) -> Sequence[float]:
        if not uses_adam(options):
            return scales
        shares = [min(1, math.sqrt(FULL_RATE_INPUTS / len(layer.weights))) for layer in layers]
        return [scale * share for scale, share in zip(scales, shares, strict=True)]
