"""Which thread does which rectangle of which stage, and where the threads must meet."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from deeppre.engines.native.blocking import Blocking, blocking_of
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import pieces
from deeppre.plan.graph import ROWS, Node
from deeppre.plan.stages import Plan, Stage

# Costs are counted in vector instructions, of which a core does about seven a nanosecond.
WORK_PER_ROUND = 6_000  # the least, of an average matrix stage, that a thread must have for each round of a barrier
FETCH_COST = 4  # of bringing one vector of an operand from another core or from memory
VECTORS_PER_THREAD = 16  # the least of a vector stage that is worth a thread
PLANNED_THREADS = 256  # partial sums are cut finely enough for this many
CELLS_PER_THREAD = 8


Cells = tuple[np.ndarray, np.ndarray]


class Task(NamedTuple):
    stage: Stage
    top: int
    bottom: int
    left: int
    right: int


@dataclass(frozen=True)
class Schedule:
    phases: list[list[list[Task]]]  # [phase][thread]; a barrier stands between phases
    closing_barrier: bool  # whether one is needed before the next step
    blockings: dict[Stage, Blocking]
    partial_rows: dict[Stage, int]  # a power of two; each such run of rows has its own partial column sums


def _work(isa: InstructionSet, blocking: Blocking) -> int:
    return blocking.height * pieces(blocking.width, isa.lanes) * blocking.cost


def _grain(isa: InstructionSet, stage: Stage) -> int:
    """The columns that stay together: sums along a row are partial by panel; otherwise any vector may be the first."""
    return isa.panel if stage.is_matrix and any(node.attr == 1 for node in stage.reductions) else isa.lanes


def useful_threads(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int]) -> int:
    """More threads than this would spend longer meeting than they save."""
    works = [_work(isa, blocking_of(isa, stage, sizes)) for stage in plan.stages if stage.is_matrix]
    rounds = sum(works) // (WORK_PER_ROUND * max(1, len(works)))
    return max(1, *(min(2**n, rounds // n) for n in range(1, 16)))


def partial_rows(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int]) -> dict[Stage, int]:
    """The longest runs of rows that still leave work to share out evenly. Stages over the same rows agree."""
    wanted = CELLS_PER_THREAD * min(PLANNED_THREADS, useful_threads(isa, plan, sizes))
    shortest: dict[str | None, int] = {}
    for stage in plan.stages:
        blocking = blocking_of(isa, stage, sizes)
        grain = isa.panel if stage.axes[0] == ROWS else _grain(isa, stage)  # a batch is seldom cut any narrower
        rows = min(128, max(isa.lanes, blocking.height * pieces(blocking.width, grain) // wanted))
        shortest[stage.axes[0]] = min(shortest.get(stage.axes[0], rows), rows)
    return {stage: 1 << (shortest[stage.axes[0]].bit_length() - 1) for stage in plan.stages}


def _cells(isa: InstructionSet, stage: Stage, blocking: Blocking, unit: int, groups: int) -> Cells:
    """The edges of rows and of columns along which a stage may be cut, with its columns in so many groups."""
    grain = _grain(isa, stage)
    grains = pieces(blocking.width, grain)
    groups = min(groups, grains)
    columns = np.minimum((np.arange(groups + 1) * grains + groups // 2) // groups * grain, blocking.width)
    return np.append(np.arange(0, blocking.height, unit), blocking.height), columns


def _deal(
    isa: InstructionSet, stage: Stage, rows: np.ndarray, columns: np.ndarray, quotas: np.ndarray
) -> list[list[Task]]:
    """Give each thread its share of the cells, as a run down one group of columns after another."""
    areas = np.outer(-(-np.diff(columns) // isa.lanes), np.diff(rows)).ravel()
    middles = np.cumsum(areas) - areas / 2
    ends = np.searchsorted(middles, np.cumsum(quotas) * (areas.sum() / quotas.sum())).tolist()
    count, row_edges, column_edges = len(rows) - 1, rows.tolist(), columns.tolist()
    return [
        [
            Task(
                stage,
                row_edges[max(first - g * count, 0)],
                row_edges[min(end - g * count, count)],
                *column_edges[g : g + 2],
            )
            for g in range(first // count, pieces(end, count) if end > first else 0)
        ]
        for first, end in pairwise([0, *ends])
    ]


def task_cost(isa: InstructionSet, blocking: Blocking, task: Task, fetch_cost: float = 0) -> float:
    rows, vectors = task.bottom - task.top, pieces(task.right - task.left, isa.lanes)
    # The left operand is read for each task; a tile of one vector also loads as often as it multiplies.
    narrow = 0.5 * rows * blocking.depth if fetch_cost and vectors == 1 else 0
    return rows * vectors * blocking.cost + (rows / isa.lanes + vectors) * blocking.depth * fetch_cost + narrow


def _share(isa: InstructionSet, stage: Stage, blocking: Blocking, unit: int, loads: np.ndarray) -> list[list[Task]]:
    """The best of a few ways to cut a stage, on top of what the threads already have to do in its phase."""
    threads = len(loads)
    if threads == 1:
        return [[Task(stage, 0, blocking.height, 0, blocking.width)]]
    if not stage.is_matrix:
        groups = min(threads, pieces(blocking.width, isa.lanes * (1 if stage.selections else VECTORS_PER_THREAD)))
        return _deal(isa, stage, *_cells(isa, stage, blocking, unit, groups), np.ones(threads))
    quotas = np.maximum((loads.sum() + _work(isa, blocking)) / threads - loads, 0)

    def finish(tasks: list[list[Task]]) -> float:
        return max(
            load + sum(task_cost(isa, blocking, t, FETCH_COST) for t in own)
            for load, own in zip(loads, tasks, strict=True)
        )

    ways = {threads, pieces(blocking.width, isa.panel), *(1 << n for n in range(threads.bit_length()))}
    deals = (
        _deal(isa, stage, *_cells(isa, stage, blocking, unit, n), quotas)
        for n in sorted(ways, reverse=True)
        if n <= threads
    )
    return min(deals, key=finish)


def _must_meet(first: Stage, second: Stage, by_rows: set[Stage]) -> bool:
    """Whether one writes what the other uses, other than in rows that belong to the same thread in both."""
    shared = first.writes & (second.reads | second.writes) | first.reads & second.writes
    if first in by_rows and second in by_rows:
        return any(not (isinstance(memory, Node) and memory.axes[0] == ROWS) for memory in shared)
    return bool(shared)


def _cut_rows(task: Task, most: int, unit: int) -> list[Task]:
    """Nearly equal runs of whole units, each of about `most` rows or fewer."""
    units = pieces(task.bottom - task.top, unit)
    count = min(units, pieces(task.bottom - task.top, most))
    edges = [min(task.top + n * units // count * unit, task.bottom) for n in range(count + 1)]
    return [task._replace(top=top, bottom=bottom) for top, bottom in pairwise(edges)]


def make_schedule(
    isa: InstructionSet, plan: Plan, sizes: Mapping[str, int], threads: int, units: dict[Stage, int]
) -> Schedule:
    """In large batches a thread keeps its own rows, and takes a block of them through several stages with no barrier.
    Everything else is cut along both axes, by columns where it can be, so that a thread keeps its own weights."""
    blockings = {stage: blocking_of(isa, stage, sizes) for stage in plan.stages}
    by_rows = {stage for stage in plan.stages if stage.axes[0] == ROWS}
    unit = min((units[stage] for stage in by_rows), default=1)
    rows = _own_rows(sizes.get(ROWS, 0), unit, threads)
    by_rows = by_rows if rows else set()

    numbers: dict[Stage, int] = {}
    for stage in plan.stages:
        follows = (s for s in numbers if _must_meet(s, stage, set()))
        numbers[stage] = max((numbers[s] + _must_meet(s, stage, by_rows) for s in follows), default=0)
    groups = [[stage for stage in plan.stages if numbers[stage] == n] for n in range(max(numbers.values()) + 1)]

    phases = []
    for stages in groups:
        tasks: list[list[Task]] = [[] for _ in range(threads)]
        if chain := [stage for stage in stages if stage in by_rows]:
            most = min(blockings[stage].task_rows for stage in chain)
            for own, (top, bottom) in zip(tasks, rows, strict=True):
                for block in _cut_rows(Task(chain[0], top, bottom, 0, 0), most, unit):
                    own += [block._replace(stage=stage, right=blockings[stage].width) for stage in chain]
        for stage in sorted((s for s in stages if s not in by_rows), key=lambda stage: stage.is_matrix):
            loads = np.array([sum(task_cost(isa, blockings[t.stage], t) for t in own) for own in tasks])
            for own, more in zip(tasks, _share(isa, stage, blockings[stage], units[stage], loads), strict=True):
                own += [part for task in more for part in _cut_rows(task, blockings[stage].task_rows, isa.lanes)]
        phases.append(tasks)
    closing = any(_must_meet(last, first, by_rows) for last in groups[-1] for first in groups[0])
    return Schedule(phases, closing, blockings, units)


def _own_rows(batch_size: int, unit: int, threads: int) -> list[tuple[int, int]]:
    """Each thread's rows, if the batch gives all of them many and nearly as many."""
    units = pieces(batch_size, unit)
    rows = list(pairwise(min((n * units + threads // 2) // threads * unit, batch_size) for n in range(threads + 1)))
    even = max(bottom - top for top, bottom in rows) <= 1.05 * batch_size / threads
    return rows if batch_size and (threads == 1 or (even and batch_size >= 128 * threads)) else []
