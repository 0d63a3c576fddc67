"""What every engine offers: sessions that hold variables and run plans on them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from deeppre.parts import Part
from deeppre.plan.evaluate import host_scalars
from deeppre.plan.graph import ROWS, Axes
from deeppre.plan.random_numbers import step_keys
from deeppre.plan.stages import Plan

INPUT_TYPES = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint8))


def shape_of(axes: Axes, sizes: Mapping[str, int]) -> tuple[int, int]:
    return sizes[axes[0]] if axes[0] else 1, sizes[axes[1]] if axes[1] else 1


@dataclass(frozen=True)
class Job:
    """Plans that share their variables, and the sizes to run them at."""

    plans: Mapping[str, Plan]
    batch_sizes: Mapping[str, int]  # of each plan
    sizes: Mapping[str, int]  # of each axis but the rows
    precision: str  # of the main plan's products; all else is float32, or float64 along with them
    threads: int  # the most that may be used
    exact_threads: bool = False  # the user asked for that many, so all run that the work can be cut for
    sharing: str = "auto"  # how threads share out a batch's rows: "auto", "static", "queue" or "steal"
    pinned: bool = False  # each thread stays on one core
    column_parts: Mapping[str, Part] = field(default_factory=dict)  # plans that set only this part of `column_panels`

    def sizes_in(self, plan: str) -> dict[str, int]:
        """The size of every axis, with this plan's rows."""
        return {**self.sizes, ROWS: self.batch_sizes[plan]}

    def shape(self, axes: Axes, plan: str | None = None) -> tuple[int, int]:
        """The size of an array with these axes; one with rows needs its plan."""
        return shape_of(axes, self.sizes if plan is None else self.sizes_in(plan))


@dataclass(frozen=True)
class Steps:
    """Which steps to run: their numbers and the seed fix the random numbers.

    A setting is one number, or one for each step.
    """

    first: int = 1
    seed: int = 0
    settings: Mapping[str, float | np.ndarray] = field(default_factory=dict)
    first_row: int = 0  # of these rows in the whole batch, so that a part of it gets the same random numbers

    def tables(self, plan: Plan, n_rows: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The plan's scalars (float64, steps x scalars) and the keys of its random numbers (uint32, one a step)."""
        starts = np.arange(0, n_rows, batch_size)
        numbers = np.arange(self.first, self.first + len(starts))
        rows = np.minimum(batch_size, n_rows - starts) if n_rows % batch_size else batch_size
        settings = {**self.settings, "step": numbers, "rows": rows}
        return host_scalars(plan.scalars, settings, len(starts)), step_keys(self.seed, numbers) + self.first_row


class Session(ABC):
    """A job's variables and temporaries, allocated once. One thread at a time may use it."""

    name: ClassVar[str]
    offloads: ClassVar[bool] = False  # a device does the work, and `run` returns before it is done
    is_sparse: ClassVar[bool] = False  # its plans are those of `plan/sparse.py`

    def __init__(self, job: Job) -> None:
        self.job = job
        self.threads = job.threads  # an engine that picks fewer says so here
        self.wait_seconds = 0.0  # that a device stood idle, waiting for transfers; complete after `close`
        self.variables = {a.attr: a for plan in job.plans.values() for a in plan.arrays if a.op == "variable"}
        self.dtype = np.dtype(np.float64 if job.precision == "float64" else np.float32)

    @classmethod
    @abstractmethod
    def precisions(cls) -> tuple[str, ...]:
        """The precisions that this engine has on this machine. Raises `UsageError`, saying why, if it cannot run."""

    @classmethod
    def ladder(cls, sizes: Mapping[str, int], batch_size: int) -> tuple[str, ...]:
        """The precisions that "auto" goes through for a job of this shape: the fastest first, float32 last."""
        return ("float32",)

    @classmethod
    def for_top_k(cls, units: int, k: int, batch_size: int) -> "type[Session]":
        """The session class for a top-k layer of this shape, whose program has a sparse plan."""
        return cls

    @classmethod
    def takes_unsigned_left(cls) -> bool:
        """Whether the left operand of an 8-bit product runs from 0 to 255, rather than from -128 to 127."""
        return True

    @classmethod
    def panel_width(cls, batch_size: int) -> int:
        """The columns in each of `column_panels` for a job with such batches, or 0 if it would have none."""
        return 0

    def shape_of(self, name: str) -> tuple[int, ...]:
        """A variable's shape as callers see it: vectors have one dimension and scalars none."""
        return tuple(self.job.sizes[axis] for axis in self.variables[name].axes if axis)

    @abstractmethod
    def write(self, name: str, value: np.ndarray | float) -> None:
        """Set a variable. The value is broadcast to its shape and copied."""

    @abstractmethod
    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        """A copy of a variable, in `out` (C-contiguous, of the session's type) if that is given."""

    def share(self, name: str) -> np.ndarray:
        """A variable for reading: if the engine can, its own memory, which later steps change. It outlives `close`."""
        return self.read(name)

    def column_panels(self, name: str) -> np.ndarray:
        """The engine's own memory of a matrix that no product reads, with a row for each panel. Valid until `run`."""
        raise NotImplementedError

    @abstractmethod
    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        """Run a plan on one batch after another; the last may be short.

        `arrays` holds each input (C-contiguous, of one of `INPUT_TYPES`, perhaps read-only) and each output
        (C-contiguous, of the session's type). Inputs are read at the rows `order` (int64), or all in turn if it is
        None; outputs are filled in turn.
        """

    def keep(self, rows: np.ndarray) -> None:  # noqa: B027  (engines on the CPU read rows where they lie)
        """A promise that this input will not change before the next `keep` or `close`, so it may stay on a device.

        It covers only calls of `run` that are given this very object.
        """

    def close(self) -> None:  # noqa: B027  (most engines hold nothing but memory)
        """Give up threads and devices. The session cannot run afterwards."""
