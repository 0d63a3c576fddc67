"""What any model makes of one batch, as a graph of symbolic arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from deeppre.models.constraints import Constraint
from deeppre.models.dense import Bounds
from deeppre.plan.graph import Node, Program, batch, setting, variable
from deeppre.plan.precision import Probe

LABEL = "label"  # the axis of the input "labels", which has one column


def scaled_data(axis: str) -> Node:
    """The caller's rows, brought into the units' range."""
    return batch("data", axis) * variable("factor", (None, axis)) + variable("offset", (None, axis))


def row_values() -> Node:
    """The number that comes with each row of the batch, as a vector: its class, counted from 0, or its weight."""
    return batch("labels", LABEL).sum(1)


def data_bounds(axis: str) -> Bounds:
    """The range of each column of `scaled_data`."""
    return variable("low", (None, axis)), variable("high", (None, axis))


@dataclass(frozen=True)
class Gradients:
    """A model's backward pass. Weight decay is added to it afterwards."""

    of: Mapping[Node, Node]  # for each parameter, the gradient of the mean loss of a row
    residual: Node  # (rows, outputs); its squares are the error that training reports
    loss_terms: tuple[Node, ...] = ()  # vectors whose entries add up to that mean loss, if the model has one
    state: Mapping[Node, Node] = field(default_factory=dict)  # the new value of each other variable that it carries
    beside: Mapping[str, Program] = field(default_factory=dict)  # by name: what runs between updates, on no rows

    def with_weight_decay(self) -> Self:
        """On every matrix."""
        decay = setting("weight_decay")
        matrices = [parameter for parameter in self.of if parameter.is_matrix]
        gradients = {**self.of, **{weights: self.of[weights] + decay * weights for weights in matrices}}
        penalties = tuple((weights * weights).sum(0) * (decay / 2) for weights in matrices)
        return replace(self, of=gradients, loss_terms=self.loss_terms + penalties)


@dataclass(frozen=True)
class StepGraph:
    """All that an optimizer needs of a model."""

    gradients: Gradients
    probe: Probe  # the forward pass without noise, for validation and the precision check
    constraints: Mapping[Node, Constraint] = field(default_factory=dict)
    after_update: Callable[[Program], Program] = lambda updated: {}  # replaces some of the optimizer's new values
