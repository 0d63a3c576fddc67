"""Train a whole stack on one contender, and judge what it learned by one measure that no contender computes."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from deeppre.experiments.trial import Contender, Trial
from deeppre.experiments.workload import Rows, Start, Workload
from deeppre.models.layer import UNTIED

BLOCK_ROWS = 2048

Variables = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Outcome:
    layer_seconds: list[float]
    cost: float  # half the squared error of a held-out row, rebuilt from its top codes through every layer

    @property
    def seconds(self) -> float:
        return sum(self.layer_seconds)


def train_stack(workload: Workload, contender: Contender | None, rows: Rows, held_out: np.ndarray) -> Outcome:
    """Each layer learns from the codes of the contender's own layer below. With no contender nothing is trained."""
    seconds, target = [], rows.scaling.apply(held_out)
    layers: list[Variables] = []
    for depth in range(len(workload.layers) - 1):
        rows = Rows.of(_encode(layers[-1], rows.values)) if layers else rows
        start = Start(workload, depth, rows)
        learned = dict(start.variables)
        if contender:
            with closing(Trial(contender, start)) as trial:
                seconds.append(trial.seconds_for(workload.steps))
                learned |= {name: trial.session.read(name) for name in UNTIED if name in learned}
        layers.append(learned)
    return Outcome(seconds, float(np.square(_rebuilt(layers, held_out) - target).sum() / 2 / len(held_out)))


def _rebuilt(layers: list[Variables], values: np.ndarray) -> np.ndarray:
    for layer in layers:
        values = _encode(layer, values)
    for layer in reversed(layers):
        values = _through(values, 1.0, 0.0, layer.get("decoder", layer["weights"].T), layer["visible_bias"])
    return values


def _encode(layer: Variables, values: np.ndarray) -> np.ndarray:
    return _through(values, layer["factor"], layer["offset"] - layer["centre"], layer["weights"], layer["hidden_bias"])


def _through(
    values: np.ndarray, factor: np.ndarray | float, shift: np.ndarray | float, weights: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """`sigmoid((values * factor + shift) @ weights + bias)`, in float32."""
    factor, shift, bias = (np.asarray(vector, np.float32) for vector in (factor, shift, bias))
    result = np.empty((len(values), len(bias)), np.float32)
    with threadpool_limits(1, "blas"):  # whose threads would still be spinning when the next clock starts
        for first in range(0, len(values), BLOCK_ROWS):
            block = slice(first, first + BLOCK_ROWS)
            expit((values[block] * factor + shift) @ weights + bias, out=result[block])
    return result
