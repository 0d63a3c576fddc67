"""The recirculation network: a compressor of logistic units with no biases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from deeppre.models.dense import Dense
from deeppre.models.initialization import logit
from deeppre.models.network import LayerSpec, NetworkFromScratch, random_layer
from deeppre.models.optimizers import uses_adam
from deeppre.models.units import SIGMOID
from deeppre.options import TrainingOptions
from deeppre.options.rules import COUNT, SIZE, declare, number

if TYPE_CHECKING:
    from deeppre.data import Scaling, Statistics
    from deeppre.models.raw_input import RawInput

FIRST_WEIGHTS = 0.1
MAX_ADAM_BATCH = 2048  # Adam gains nothing from more rows
BRIGHTNESS = 5  # the sum of a row up to which the hidden layer takes the whole default rate
ROWS_PER_COLUMN, MIN_ROWS = 20, 400  # fewer rows for each column lower the rate, but no set counts as smaller


@dataclass(frozen=True)
class Recirculation(NetworkFromScratch):
    """Under Adam its hidden units would saturate, to act as a bias. Its first weights and rates prevent that."""

    has_biases = False
    loss_name = "squared"
    adam_rate = 0.2
    min_steps = 3000
    max_epochs = 3000
    structural_options = "n_components"

    n_components: int = declare(10, COUNT, "components", "The number of hidden units.")
    target_error: float = declare(
        0.0, SIZE, "target-error", "Stop after the first pass in which half the squared error per row is no larger."
    )
    output_rate_factor: float = declare(
        1.0,
        number("above 0", lambda v: 0 < v < math.inf),
        "output-rate-factor",
        "The output layer's learning rate, as a multiple of the hidden layer's.",
    )

    def layer_specs(self, n_features: int, n_classes: int) -> list[LayerSpec]:
        hidden = int(self.n_components)
        return [LayerSpec((n_features, hidden), SIGMOID), LayerSpec((hidden, n_features), SIGMOID)]

    def choose_scaling(self, data: RawInput) -> Scaling:
        return data.unit_interval()

    def initial_layers(
        self, specs: Sequence[LayerSpec], statistics: Statistics, options: TrainingOptions, seed: int
    ) -> list[Dense]:
        random = np.random.default_rng(seed)
        hidden, output = (random_layer(spec, FIRST_WEIGHTS, random) for spec in specs)
        if uses_adam(options):  # hidden units that are half on give the data's mean
            output = replace(output, weights=output.weights + 2 * logit(statistics.mean) / self.n_components)
        return [hidden, output]

    def default_batch_size(self, options: TrainingOptions, n_rows: int) -> int:
        """One update a pass, or for Adam as few as keep a batch to a size that it gains from."""
        if uses_adam(options):
            return math.ceil(n_rows / math.ceil(n_rows / MAX_ADAM_BATCH))
        return n_rows

    def learning_rate_scales(
        self, scales: Sequence[float], layers: Sequence[Dense], statistics: Statistics, options: TrainingOptions
    ) -> Sequence[float]:
        if not uses_adam(options):
            return 1.0, self.output_rate_factor
        # At the whole rate, few rows of many columns would be learned by heart.
        scale = min(1, max(MIN_ROWS, statistics.count) / len(statistics.mean) / ROWS_PER_COLUMN)
        # One of Adam's steps moves a hidden unit's input by the rate times the sum of a row.
        brightness = max(1, float(statistics.mean.sum()) / BRIGHTNESS)
        return scale / brightness, scale * self.output_rate_factor
