"""Gibbs chains in a trained RBM, which start from independent units and are annealed or tempered."""

import math
from typing import Self

import numpy as np

from deeppre.engines.base import Job, Steps
from deeppre.errors import UsageError
from deeppre.inference.forward import ForwardPass
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.rounded_rbm import RoundedRBM
from deeppre.inference.sessions import SLICE_OPERATIONS, write_known
from deeppre.inference.tempering import exchange
from deeppre.models.gibbs import gibbs_plan
from deeppre.options import TrainingOptions

CHAINS_AT_ONCE = 4096
SLICE_STEPS = 1000  # after which the float32 log weights are moved into float64


class Chains:
    """`count` chains in one session, of a `kind` of `gibbs_plan`. They run in `rounded` form, if that is given.

    `first_row` keeps their random numbers apart from those of other chains with this seed.
    """

    def __init__(
        self,
        layer: TrainedLayer,
        options: TrainingOptions,
        base_bias: np.ndarray,
        count: int,
        kind: str,
        seed: int,
        rounded: RoundedRBM | None = None,
        first_row: int = 0,
    ) -> None:
        encoding, (visible, hidden) = ForwardPass.encoding([layer], options), layer.weights.shape
        precision = rounded.precision if rounded else encoding.precision
        plan = gibbs_plan(layer.model.visible_units, layer.model.hidden_units, kind, precision)
        sizes = {"visible": visible, "hidden": hidden, "rows": count}
        self.session = encoding.engine_class(Job({"gibbs": plan}, {"gibbs": count}, sizes, precision, encoding.threads))
        up = layer.encoder.recentred(0)
        variables = {"weights": up.weights, "hidden_bias": up.bias, "visible_bias": layer.decoder.bias}
        variables |= {"base_bias": base_bias}
        write_known(self.session, variables | (rounded.variables if rounded else {}))

        self.count, self.seed, self.first_row, self.steps = count, seed, first_row, 0
        self.levels = rounded.hidden_levels if rounded else np.ones(hidden)
        step_operations = 4 * visible * hidden * (count + 20)
        self.slice_steps = min(SLICE_STEPS, math.ceil(SLICE_OPERATIONS[precision] * encoding.threads / step_operations))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.session.close()

    @property
    def states(self) -> np.ndarray:
        """The hidden ones, (chains, hidden)."""
        return _bounded((self.session.read("states") / self.levels).astype(self.session.dtype))

    def continue_from(self, other: "Chains") -> None:
        self.steps = other.steps
        self.session.write("states", other.states * self.levels)
        if "betas" in self.session.variables:
            self.session.write("betas", other.session.read("betas"))

    def anneal(self, betas: np.ndarray) -> np.ndarray:
        """A step from each inverse temperature to the next. Gives what weighted chains' log weights gain."""
        log_weights = np.zeros(self.count)
        for first in range(0, len(betas) - 1, self.slice_steps):
            part = betas[first : first + self.slice_steps + 1]
            self._run(len(part) - 1, {"previous_beta": part[:-1], "beta": part[1:]})
            if "log_weights" in self.session.variables:
                log_weights += self.session.read("log_weights")
                self.session.write("log_weights", 0.0)
        return _bounded(log_weights)

    def temper(self, n_temperatures: int, n_steps: int, adapts: bool) -> np.ndarray:
        """Steps of replicas, each followed by an exchange. Gives the rows that the last of them left at 1."""
        coldest = np.zeros(0, int)
        for _ in range(n_steps):
            self._run(1, {})
            coldest = exchange(self.session, n_temperatures, self.steps, self.seed + self.first_row, adapts)
        return coldest

    def _run(self, n_steps: int, settings: dict[str, np.ndarray]) -> None:
        no_rows = np.zeros(n_steps * self.count, np.int64)  # its length gives the number of steps
        self.session.run("gibbs", {}, no_rows, Steps(self.steps + 1, self.seed, settings, self.first_row))
        self.steps += n_steps


def _bounded(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise UsageError(
            "This RBM's chains grow without bound, so it is no distribution. Train with more weight decay."
        )
    return values
