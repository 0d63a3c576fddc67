"""Any engine's session, spread over ranks: each takes its part of every batch, and all hold the same variables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from deeppre.engines.base import Job, Session, Steps
from deeppre.parallel.ranks import Ranks
from deeppre.plan.graph import ROWS
from deeppre.plan.phases import SHARED_AXES, WHOLE_ROWS, Phase, in_phases, shared_axis
from deeppre.plan.stages import Plan

CLOSING = "closing"
_NO_ROWS = np.zeros(1, np.int64)


@cache
def _cut_up(plan: Plan, name: str, is_main: bool) -> tuple[list[Phase], dict[tuple[int, str], Plan]]:
    """The phases, and their plans by number and axis. Only the main plan's rows can be kept from phase to phase."""
    phases, closing = in_phases(plan.program, name, keeps=is_main)
    plans = {(n, axis): plan.cut_alike(each) for n, phase in enumerate(phases) for axis, each in phase.programs.items()}
    return phases, plans | {(len(phases), CLOSING): plan.cut_alike(closing)}


@dataclass(frozen=True, kw_only=True)
class _PrecomputedStep(Steps):
    """One of the steps whose tables have been worked out together."""

    whole: tuple[np.ndarray, np.ndarray]
    number: int

    def tables(self, plan: Plan, n_rows: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        scalars, keys = (table[self.number : self.number + 1] for table in self.whole)
        return scalars, keys + self.first_row


class AllreduceBuffer:
    """A phase's sums in one block. Each rank has places of its own for its peaks, so that a sum carries those too."""

    def __init__(self, phase: Phase, session: Session, ranks: Ranks) -> None:
        shapes = {node.attr: session.shape_of(node.attr) for node in phase.sums}
        ends = np.cumsum([0, *map(math.prod, shapes.values())])
        self.block = np.zeros(ends[-1] + len(phase.peaks) * ranks.size, session.dtype)
        self.sums = {name: self.block[slice(*ends[n : n + 2])].reshape(s) for n, (name, s) in enumerate(shapes.items())}
        self.peaks = dict(
            zip((n.attr for n in phase.peaks), self.block[ends[-1] :].reshape(-1, ranks.size), strict=True)
        )
        self.axes = {target.attr: axis for axis, program in phase.programs.items() for target in program}
        self.session, self.ranks = session, ranks

    def exchange(self, idle: set[str]) -> None:
        """This rank had no part of the axes `idle`."""
        for name, values in self.sums.items():
            if self.axes[name] in idle:
                values[...] = 0
            else:
                self.session.read(name, values)
        for name, places in self.peaks.items():
            places[...] = 0
            places[self.ranks.rank] = 0 if self.axes[name] in idle else self.session.read(name)
        self.ranks.allreduce(self.block)
        for name, values in self.sums.items():
            self.session.write(name, values)
        for name, places in self.peaks.items():
            self.session.write(name, places.max())


class DistributedSession(Session):
    """All ranks make the same calls of `run`, and of `read` for chains. Only this rank's part of `order` counts."""

    def __init__(self, engine: type[Session], job: Job, ranks: Ranks) -> None:
        super().__init__(job)
        self.ranks, self.name, main = ranks, engine.name, next(iter(job.plans))  # type: ignore[misc]
        self.parts = {axis: ranks.part.of(size) for axis, size in job.sizes.items() if axis in SHARED_AXES}
        sizes = {**job.sizes, **{axis: max(1, part.stop - part.start) for axis, part in self.parts.items()}}
        sizes[ROWS] = -(-job.batch_sizes[main] // ranks.size)
        pieces = {name: _cut_up(plan, name, name == main) for name, plan in job.plans.items()}
        plans, batch_sizes = {}, {}
        for name, (_, own) in pieces.items():
            for (number, axis), plan in own.items():
                plans[key := _key(name, number, axis)] = plan
                batch_sizes[key] = -(-job.batch_sizes[name] // ranks.size) if axis == ROWS else 1
        self.own = engine(replace(job, plans=plans, batch_sizes=batch_sizes, sizes=sizes))
        self.keys = {name: [_key(name, *piece) for piece in own] for name, (_, own) in pieces.items()}
        self.phases = {
            name: [(phase, AllreduceBuffer(phase, self.own, ranks)) for phase in phases]
            for name, (phases, _) in pieces.items()
        }
        self.threads = min(ranks.allgather(self.own.threads))  # slices of steps are measured by it, and must agree

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        raise TypeError("ask the engine whose session is shared")

    def write(self, name: str, value: np.ndarray | float) -> None:
        if axis := shared_axis(self.variables[name]):
            first = self.parts[axis].start
            value = np.broadcast_to(value, self.shape_of(name))[first : first + self.own.job.sizes[axis]]
        self.own.write(name, value)

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        if axis := shared_axis(self.variables[name]):
            own = self.own.read(name)[: self.parts[axis].stop - self.parts[axis].start]
            return np.concatenate(self.ranks.allgather(own), out=out)
        return self.own.read(name, out)

    def share(self, name: str) -> np.ndarray:
        return self.read(name) if shared_axis(self.variables[name]) else self.own.share(name)

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        order = np.arange(len(next(iter(arrays.values())))) if order is None else order
        size = self.job.batch_sizes[plan]
        batches = np.split(order, range(size, len(order), size))
        steps = replace(steps, settings={**steps.settings, WHOLE_ROWS.attr: np.array(list(map(len, batches)))})
        tables = {key: steps.tables(self.own.job.plans[key], len(batches), 1) for key in self.keys[plan]}
        for n, batch in enumerate(batches):
            self._step(
                plan, arrays, batch, {key: _PrecomputedStep(whole=whole, number=n) for key, whole in tables.items()}
            )

    def keep(self, rows: np.ndarray) -> None:
        self.own.keep(rows)

    def close(self) -> None:
        self.own.close()
        self.wait_seconds = self.own.wait_seconds

    def _step(self, plan: str, arrays: Mapping[str, np.ndarray], batch: np.ndarray, steps: dict[str, Steps]) -> None:
        parts = {**self.parts, ROWS: self.ranks.part.of(len(batch))}
        idle = {axis for axis, part in parts.items() if part.start == part.stop}
        for number, (phase, message) in enumerate(self.phases[plan]):
            for axis in (axis for axis in phase.programs if axis not in idle):
                inputs, rows = (arrays, batch[parts[ROWS]]) if axis == ROWS else ({}, _NO_ROWS)
                key = _key(plan, number, axis)
                self.own.run(key, inputs, rows, replace(steps[key], first_row=parts[axis].start))
            message.exchange(idle)
        key = _key(plan, len(self.phases[plan]), CLOSING)
        self.own.run(key, {}, _NO_ROWS, steps[key])


def _key(plan: str, phase: int, axis: str) -> str:
    return f"{plan}.{phase}.{axis}"
