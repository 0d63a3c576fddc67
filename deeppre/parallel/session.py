"""Any engine's session, spread over ranks: each takes its part of every batch, and all hold the same weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from deeppre.engines.base import Job, Session, Steps
from deeppre.parallel.exchanges import Allreduce, start_allgather, start_reduce_scatter
from deeppre.parallel.ranks import Ranks
from deeppre.parts import Part
from deeppre.plan.graph import ROWS
from deeppre.plan.phases import SHARED_AXES, WHOLE_ROWS, Phase, in_phases, shared_axis
from deeppre.plan.shards import ShardedUpdate, sharded_update
from deeppre.plan.stages import Plan

SHARDED_VALUES = 2**15  # smaller matrices are updated faster than two more messages are sent
_NO_ROWS = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class _Pieces:
    """A plan, cut at its exchanges."""

    name: str
    phases: list[Phase]
    update: ShardedUpdate | None
    plans: dict[str, Plan]

    def key(self, piece: int | str, axis: str = "") -> str:
        """The name of a plan: that of a phase's number, of "update" or of "closing"."""
        return f"{self.name}.{piece}.{axis}"


@cache
def _cut_up(plan: Plan, name: str, is_main: bool, may_shard: bool) -> _Pieces:
    """Only the main plan's rows can be kept from phase to phase."""
    phases, closing = in_phases(plan.program, name, keeps=is_main)
    update = sharded_update(phases, closing, name) if may_shard else None
    pieces = _Pieces(name, phases, update, {})
    programs = {pieces.key(n, axis): each for n, phase in enumerate(phases) for axis, each in phase.programs.items()}
    if update:
        programs |= {pieces.key("update", axis): each for axis, each in update.updates.items()}
    programs[pieces.key("closing")] = update.closing if update else closing
    return replace(pieces, plans={key: plan.cut_alike(program) for key, program in programs.items()})


@dataclass(frozen=True, kw_only=True)
class _PrecomputedStep(Steps):
    """One of the steps whose tables have been worked out together."""

    whole: tuple[np.ndarray, np.ndarray]
    number: int

    def tables(self, plan: Plan, n_rows: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        scalars, keys = (table[self.number : self.number + 1] for table in self.whole)
        return scalars, keys + self.first_row


class DistributedSession(Session):
    """Only this rank's part of `order` counts.

    All ranks make the same calls of `run`, and of `read` for chains and for the optimizer's state.
    """

    def __init__(self, engine: type[Session], job: Job, ranks: Ranks) -> None:
        super().__init__(job)
        self.ranks, self.name, main = ranks, engine.name, next(iter(job.plans))  # type: ignore[misc]
        self.parts = {axis: ranks.part.of(size) for axis, size in job.sizes.items() if axis in SHARED_AXES}
        sizes = {**job.sizes, **{axis: max(1, part.stop - part.start) for axis, part in self.parts.items()}}
        sizes[ROWS] = -(-job.batch_sizes[main] // ranks.size)
        may_shard = self._may_shard(engine.panel_width(sizes[ROWS]))
        self.pieces = {name: _cut_up(plan, name, name == main, may_shard) for name, plan in job.plans.items()}
        self.own = engine(self._own_job(sizes))
        self.allreduces = {name: self._allreduces(pieces) for name, pieces in self.pieces.items()}
        self.sharded: dict[str, str] = {}  # variables that are current in own columns only, and the plan that set them
        self.threads = min(ranks.allgather(self.own.threads))  # slices of steps are measured by it, and must agree

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        raise TypeError("ask the engine whose session is shared")

    def write(self, name: str, value: np.ndarray | float) -> None:
        if axis := shared_axis(self.variables[name]):
            first = self.parts[axis].start
            value = np.broadcast_to(value, self.shape_of(name))[first : first + self.own.job.sizes[axis]]
        self.sharded.pop(name, None)
        self.own.write(name, value)

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        if axis := shared_axis(self.variables[name]):
            own = self.own.read(name)[: self.parts[axis].stop - self.parts[axis].start]
            return np.concatenate(self.ranks.allgather(own), out=out)
        self._make_whole(name)
        return self.own.read(name, out)

    def share(self, name: str) -> np.ndarray:
        self._make_whole(name)
        return self.read(name) if shared_axis(self.variables[name]) else self.own.share(name)

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        for node in self.job.plans[plan].arrays:
            if node.op == "variable" and self.sharded.get(node.attr) != plan:
                self._make_whole(node.attr)
        order = np.arange(len(next(iter(arrays.values())))) if order is None else order
        size, pieces = self.job.batch_sizes[plan], self.pieces[plan]
        batches = np.split(order, range(size, len(order), size))
        steps = replace(steps, settings={**steps.settings, WHOLE_ROWS.attr: np.array(list(map(len, batches)))})
        tables = {key: steps.tables(each, len(batches), 1) for key, each in pieces.plans.items()}
        for n, batch in enumerate(batches):
            this_step = {key: _PrecomputedStep(whole=whole, number=n) for key, whole in tables.items()}
            self._step(pieces, arrays, batch, this_step)

    def keep(self, rows: np.ndarray) -> None:
        self.own.keep(rows)

    def close(self) -> None:
        self.own.close()
        self.wait_seconds = self.own.wait_seconds

    def _may_shard(self, panel_width: int) -> bool:
        matrices = (node for node in self.variables.values() if node.is_matrix and not shared_axis(node))
        largest = max((math.prod(self.shape_of(node.attr)) for node in matrices), default=0)
        return self.ranks.all_have(panel_width) and panel_width > 0 and largest >= SHARDED_VALUES

    def _own_job(self, sizes: Mapping[str, int]) -> Job:
        plans: dict[str, Plan] = {}
        batch_sizes: dict[str, int] = {}
        column_parts: dict[str, Part] = {}
        for name, pieces in self.pieces.items():
            plans |= pieces.plans
            batch_sizes |= dict.fromkeys(pieces.plans, 1)
            own_rows = -(-self.job.batch_sizes[name] // self.ranks.size)
            batch_sizes |= {pieces.key(n, ROWS): own_rows for n in range(len(pieces.phases))}
            if pieces.update:
                column_parts |= {pieces.key("update", axis): self.ranks.part for axis in pieces.update.updates}
        return replace(self.job, plans=plans, batch_sizes=batch_sizes, sizes=sizes, column_parts=column_parts)

    def _allreduces(self, pieces: _Pieces) -> list[Allreduce]:
        scattered = pieces.update.reduced if pieces.update else {}
        return [
            Allreduce(phase, [total for total in phase.sums if total not in scattered], self.own, self.ranks)
            for phase in pieces.phases
        ]

    def _step(
        self, pieces: _Pieces, arrays: Mapping[str, np.ndarray], batch: np.ndarray, steps: Mapping[str, Steps]
    ) -> None:
        parts = {**self.parts, ROWS: self.ranks.part.of(len(batch))}
        idle = {axis for axis, part in parts.items() if part.start == part.stop}
        for number, (phase, allreduce) in enumerate(zip(pieces.phases, self.allreduces[pieces.name], strict=True)):
            for axis in (axis for axis in phase.programs if axis not in idle):
                inputs, rows = (arrays, batch[parts[ROWS]]) if axis == ROWS else ({}, _NO_ROWS)
                key = pieces.key(number, axis)
                self.own.run(key, inputs, rows, replace(steps[key], first_row=parts[axis].start))
            allreduce.exchange(idle)
        if pieces.update:
            self._update_own_columns(pieces, pieces.update, idle, steps)
        self.own.run(pieces.key("closing"), {}, _NO_ROWS, steps[pieces.key("closing")])

    def _update_own_columns(
        self, pieces: _Pieces, update: ShardedUpdate, idle: set[str], steps: Mapping[str, Steps]
    ) -> None:
        """One matrix is updated while the others are on their way, if the MPI library moves them meanwhile."""
        summed_axes = self.allreduces[pieces.name][-1].axes
        arriving = {
            total: start_reduce_scatter(self.own, self.ranks, total, reduced, summed_axes[total.attr] in idle)
            for total, reduced in update.reduced.items()
        }
        leaving = []
        for axis, program in update.updates.items():
            self.ranks.wait([request for total, request in arriving.items() if total.axes[1] == axis])
            panels = self.own.column_panels(next(iter(program)).attr)
            if panels[self.ranks.part.of(len(panels))].size:
                self.own.run(key := pieces.key("update", axis), {}, _NO_ROWS, steps[key])
            leaving += start_allgather(self.own, self.ranks, [new.attr for new in update.gathered if new in program])
        self.ranks.wait(leaving)
        self.sharded |= {node.attr: pieces.name for node in update.private}

    def _make_whole(self, name: str) -> None:
        if self.sharded.pop(name, None):
            self.ranks.wait(start_allgather(self.own, self.ranks, [name]))
