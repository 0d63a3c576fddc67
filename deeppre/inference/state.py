"""What training has made of any model so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NotRequired, Self, TypedDict

import numpy as np

MAX_RECORDS = 1000


class HistoryRecord(TypedDict):
    """A stretch of training that ends at `step`."""

    step: int
    error: float  # half the squared error per row: of the scaled reconstruction, or of the class probabilities
    precision: str
    note: str  # why the precision changed as the stretch began, or ""
    validation_error: NotRequired[float]  # the same of the held-out rows, at the stretch's end
    cost: NotRequired[float]  # what lbfgs or cg minimises, penalties and all


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingState:
    """Once training has handed it out, its arrays never change."""

    variables: Mapping[str, np.ndarray]  # the parameters, and any other state of the float32 plan
    seed: int
    engine: str = ""
    precision: str = ""
    steps: int = 0
    epochs: int = 0
    history: tuple[HistoryRecord, ...] = ()
    note: str = ""  # for the next record
    settings: dict[str, Any] = field(default_factory=dict)  # the options as the last call settled them
    optimizer: str = ""  # whose state `variables` holds
    optimizer_start: int = 0  # the step at which that state was zero

    @property
    def last_recorded_step(self) -> int:
        return self.history[-1]["step"] if self.history else 0

    def advanced_to(self, other: "TrainingState") -> Self:
        """This model, trained as far as `other`."""
        return replace(self, **{each.name: getattr(other, each.name) for each in fields(TrainingState)})

    def with_record(self, record: HistoryRecord) -> Self:
        """A history that has grown too long, as under `partial_fit`, loses every other plain record."""
        history = self.history
        if len(history) >= MAX_RECORDS:
            history = tuple(old for n, old in enumerate(history) if n % 2 == 0 or old["note"])
        return replace(self, history=(*history, record), note="")
