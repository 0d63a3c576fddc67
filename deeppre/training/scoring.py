"""Pass rows through trained layers to one number each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deeppre.models.scores import energy_plan, error_plan
from deeppre.options import TrainingOptions
from deeppre.plan.stages import Plan
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.links import links_down, links_up


class RowScores(Chain):
    """Its results have one column. `kind` is "error", or for one RBM "free_energy" or "pseudo_likelihood"."""

    def __init__(self, kind: str, layers: Sequence[Layer], options: TrainingOptions) -> None:
        links = [*links_up(layers), *(links_down(layers) if kind == "error" else ())]
        super().__init__(links, layers[0].scaling, False, options.engine, options.n_jobs, options._buffer_bytes)
        self.kind, self.layer = kind, layers[0]
        self.widths.append(1)
        if kind == "pseudo_likelihood":
            random = np.random.default_rng(layers[0].seed)
            flipping = {"width": self.widths[0], "shift": random.random()}
            self.steps = replace(self.steps, settings={**self.steps.settings, **flipping})
            self.projection = random.uniform(-1, 1, self.widths[0])

    def _plan(self) -> tuple[Plan, dict[str, np.ndarray | float]]:
        layer = self.layer
        if self.kind == "error":
            return error_plan(tuple(link.units for link in self.links), tuple(self.top_k), self.precision), {}
        values: dict[str, np.ndarray | float] = {"visible_bias": layer.variables["visible_bias"]}
        if self.kind == "pseudo_likelihood":
            values |= {"projection": self.projection, "numbers": np.arange(self.widths[0])}
        return energy_plan(self.kind, layer.visible_units, layer.hidden_units, self.precision), values
