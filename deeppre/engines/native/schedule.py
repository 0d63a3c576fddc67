"""Which thread does which rectangle of which stage, and where the barriers stand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from deeppre.engines.base import shape_of
from deeppre.engines.native.blocking import CHUNK, LEFT_BYTES, LONGEST_TASK, Blocking, Shares, blocking_of, over_batch
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import ceil_div
from deeppre.plan.graph import ROWS, Axes, Node
from deeppre.plan.stages import Memory, Plan, Stage

# Costs are counted in vector instructions, of which a core does about seven a nanosecond.
WORK_PER_ROUND = 6_000  # the least, of an average matrix stage, that a thread must have for each round of a barrier
FETCH_COST = 4  # of bringing one vector of an operand from another core or from memory
VECTORS_PER_THREAD = 16  # the least of a vector stage that is worth a thread
PLANNED_THREADS = 256  # partial sums are cut finely enough for this many
CELLS_PER_THREAD = 8
BLOCKS_PER_THREAD = 8  # of a batch whose blocks may move to other threads
SHORTEST_BLOCK = 256  # rows; every block reads all the weights again
SHARES_PER_THREAD = 4  # at most, of a product that is split along the batch
SHORTEST_SHARE = 64  # lanes of the summed axis
FEWEST_SHARES = 8


Cells = tuple[np.ndarray, np.ndarray]


class StageTask(NamedTuple):
    stage: Stage
    top: int
    bottom: int
    left: int
    right: int


Block = list[StageTask]  # run in turn by one thread; the blocks of a phase are independent of each other


class RowGroups(NamedTuple):
    """The runs of rows, in powers of two, that have sums of their own. They follow from a full batch's shapes."""

    partial_rows: tuple[tuple[Stage, int], ...]  # for each stage's column sums
    share_rows: int  # for products over the batch; 0 if they are not split


@dataclass(frozen=True)
class ThreadSchedule:
    phases: list[list[list[Block]]]  # [phase][thread]; a barrier stands between phases
    closing_barrier: bool  # whether one is needed before the next step
    movable: bool  # whether a block may be run by another thread than its own
    blockings: dict[Stage, Blocking]
    cost: float  # of a step, if each phase lasts as long as its busiest thread


def _work(isa: InstructionSet, blocking: Blocking) -> int:
    return blocking.height * ceil_div(blocking.width, isa.lanes) * blocking.cost


def _column_granule(isa: InstructionSet, stage: Stage) -> int:
    """The columns that stay together: sums along a row are partial by panel; otherwise any vector may be the first."""
    return isa.panel if stage.is_matrix and any(node.attr == 1 for node in stage.reductions) else isa.lanes


def useful_threads(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int]) -> int:
    """More threads than this would spend longer at barriers than they save."""
    works = [_work(isa, blocking_of(isa, stage, sizes)) for stage in plan.stages if stage.is_matrix]
    rounds = sum(works) // (WORK_PER_ROUND * max(1, len(works)))
    return max(1, *(min(2**n, rounds // n) for n in range(1, 16)))


def _share_rows(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int], threads: int) -> int:
    """Products over the batch are split if all are so small that shares take far less room than operands."""
    products = [product for stage in plan.stages for product in over_batch(stage)]
    if not products or any(isa.multipliers[product.attr].by_library for product in products):
        return 0
    shapes = [(*shape_of(product.axes, sizes), isa.multipliers[product.attr].group) for product in products]
    least = max(group * max(SHORTEST_SHARE, 2 * height * width // (height + width)) for height, width, group in shapes)
    rows = 1 << (max(least, sizes[ROWS] // (SHARES_PER_THREAD * threads)) - 1).bit_length()
    cached = all(4 * (height + width) * min(rows // group, CHUNK) <= 2 * LEFT_BYTES for height, width, group in shapes)
    return rows if cached and ceil_div(sizes[ROWS], rows) >= max(FEWEST_SHARES, 2 * threads) else 0


def row_groups_of(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int]) -> RowGroups:
    """The longest runs of rows that still leave work to share out evenly. Stages over the same rows agree."""
    threads = min(PLANNED_THREADS, useful_threads(isa, plan, sizes))
    wanted, share_rows = CELLS_PER_THREAD * threads, _share_rows(isa, plan, sizes, threads)
    shortest: dict[str | None, int] = {}
    for stage in plan.stages:
        blocking = blocking_of(isa, stage, sizes)
        # A batch is seldom cut any narrower than a panel.
        granule = isa.panel if stage.axes[0] == ROWS else _column_granule(isa, stage)
        rows = min(128, max(isa.lanes, blocking.height * ceil_div(blocking.width, granule) // wanted))
        shortest[stage.axes[0]] = min(shortest.get(stage.axes[0], rows), rows)
    if share_rows:
        shortest[ROWS] = share_rows
    partial_rows = tuple((stage, 1 << (shortest[stage.axes[0]].bit_length() - 1)) for stage in plan.stages)
    return RowGroups(partial_rows, share_rows)


def _cells(isa: InstructionSet, stage: Stage, blocking: Blocking, unit: int, groups: int) -> Cells:
    """The edges of rows and of columns along which a stage may be cut, with its columns in so many groups."""
    granule = _column_granule(isa, stage)
    granules = ceil_div(blocking.width, granule)
    groups = min(groups, granules)
    columns = np.minimum((np.arange(groups + 1) * granules + groups // 2) // groups * granule, blocking.width)
    return np.append(np.arange(0, blocking.height, unit), blocking.height), columns


def _distribute(
    isa: InstructionSet, stage: Stage, rows: np.ndarray, columns: np.ndarray, quotas: np.ndarray
) -> list[list[StageTask]]:
    """Give each thread its share of the cells, as a run down one group of columns after another."""
    areas = np.outer(-(-np.diff(columns) // isa.lanes), np.diff(rows)).ravel()
    middles = np.cumsum(areas) - areas / 2
    ends = np.searchsorted(middles, np.cumsum(quotas) * (areas.sum() / quotas.sum())).tolist()
    count, row_edges, column_edges = len(rows) - 1, rows.tolist(), columns.tolist()

    def tasks(first: int, end: int) -> Iterator[StageTask]:
        """Those that cover the cells from `first` to `end`: one in each group of columns that they reach."""
        for group in range(first // count, ceil_div(end, count)):
            top = row_edges[max(first - group * count, 0)]
            bottom = row_edges[min(end - group * count, count)]
            yield StageTask(stage, top, bottom, column_edges[group], column_edges[group + 1])

    return [list(tasks(first, end)) if end > first else [] for first, end in pairwise([0, *ends])]


def task_cost(isa: InstructionSet, blocking: Blocking, task: StageTask, fetch_cost: float = 0) -> float:
    rows, vectors = task.bottom - task.top, ceil_div(task.right - task.left, isa.lanes)
    # The left operand is read for each task; a tile of one vector also loads as often as it multiplies.
    narrow = 0.5 * rows * blocking.depth if fetch_cost and vectors == 1 else 0
    return rows * vectors * blocking.cost + (rows / isa.lanes + vectors) * blocking.depth * fetch_cost + narrow


def _share(
    isa: InstructionSet, stage: Stage, blocking: Blocking, unit: int, loads: np.ndarray
) -> list[list[StageTask]]:
    """The best of a few ways to cut a stage, on top of what the threads already have to do in its phase."""
    threads = len(loads)
    if threads == 1:
        return [[StageTask(stage, 0, blocking.height, 0, blocking.width)]]
    if not stage.is_matrix:
        groups = min(threads, ceil_div(blocking.width, isa.lanes * (1 if stage.selections else VECTORS_PER_THREAD)))
        return _distribute(isa, stage, *_cells(isa, stage, blocking, unit, groups), np.ones(threads))
    quotas = np.maximum((loads.sum() + _work(isa, blocking)) / threads - loads, 0)

    def finish(tasks: list[list[StageTask]]) -> float:
        return max(
            load + sum(task_cost(isa, blocking, t, FETCH_COST) for t in own)
            for load, own in zip(loads, tasks, strict=True)
        )

    ways = {threads, ceil_div(blocking.width, isa.panel), *(1 << n for n in range(threads.bit_length()))}
    candidates = (
        _distribute(isa, stage, *_cells(isa, stage, blocking, unit, n), quotas)
        for n in sorted(ways, reverse=True)
        if n <= threads
    )
    return min(candidates, key=finish)


def _follows_rows(axes: Axes) -> bool:
    return axes[0] == ROWS or axes == (None, ROWS)


def _needs_barrier(first: Stage, second: Stage, by_rows: set[Stage]) -> bool:
    """Whether one writes what the other uses, other than in rows that belong to the same thread in both."""

    def reads(stage: Stage) -> set[Memory]:
        return stage.reads | {(product, "partial") for product in stage.products}

    shared = first.writes & (reads(second) | second.writes) | reads(first) & second.writes
    if first in by_rows and second in by_rows:
        return not all(_follows_rows((memory if isinstance(memory, Node) else memory[0]).axes) for memory in shared)
    return bool(shared)


def _cut_rows(top: int, bottom: int, most: int, unit: int) -> list[tuple[int, int]]:
    """Nearly equal runs of whole units, each of about `most` rows or fewer."""
    units = ceil_div(bottom - top, unit)
    count = min(units, ceil_div(bottom - top, most))
    return list(pairwise(min(top + n * units // max(1, count) * unit, bottom) for n in range(count + 1)))


def _cut_columns(isa: InstructionSet, blocking: Blocking, task: StageTask) -> list[StageTask]:
    """Strips of whole blocks, if the task would take too long in one piece."""
    strips = ceil_div(int(task_cost(isa, blocking, task)) + 1, LONGEST_TASK)
    width = ceil_div(task.right - task.left, strips * blocking.block_columns) * blocking.block_columns
    return [
        task._replace(left=left, right=min(left + width, task.right)) for left in range(task.left, task.right, width)
    ]


def make_schedule(
    isa: InstructionSet,
    plan: Plan,
    sizes: Mapping[str, int],
    threads: int,
    row_groups: RowGroups,
    movable: bool = False,
) -> ThreadSchedule:
    """In large batches a thread keeps its own rows, and takes a block of them through several stages with no barrier.
    Everything else is cut along both axes, by columns where it can be, so that a thread keeps its own weights.

    `movable` asks that the blocks of a large batch be small, and fit to be run by any thread.
    """
    units = dict(row_groups.partial_rows)
    stages: list[Stage] = []
    for stage in plan.stages:
        if row_groups.share_rows:
            stages += map(Shares, over_batch(stage))
        stages.append(stage)
    blockings = {stage: blocking_of(isa, stage, sizes, row_groups.share_rows) for stage in stages}
    batch_units = [rows for stage, rows in units.items() if stage.axes[0] == ROWS]
    unit = max(batch_units, default=row_groups.share_rows or isa.lanes)
    rows = _own_rows(sizes.get(ROWS, 0), unit, threads, always=bool(row_groups.share_rows))
    by_rows = {stage for stage in stages if rows and _follows_rows(stage.axes)}
    movable = movable and threads > 1 and bool(by_rows)

    groups = _phase_groups(stages, by_rows)

    def chain_blocks(chain: list[Stage], top: int, bottom: int) -> list[Block]:
        most = min((blockings[stage].task_rows for stage in chain if stage.is_matrix), default=sizes[ROWS])
        if row_groups.share_rows:  # a share's operands should still be in L2
            most = min(most, 1 + LEFT_BYTES // (4 * max(1, sum(blockings[s].width for s in chain if s.is_matrix))))
        if movable:
            most = min(most, max(row_groups.share_rows or SHORTEST_BLOCK, sizes[ROWS] // (threads * BLOCKS_PER_THREAD)))
        return [
            [StageTask(s, *run, 0, blockings[s].width) if s.is_matrix else StageTask(s, 0, 1, *run) for s in chain]
            for run in _cut_rows(top, bottom, most, unit)
        ]

    def own_blocks(task: StageTask) -> list[Block]:
        # Tasks that add to one partial sum stay together and in order.
        blocks: list[Block] = []
        for top, bottom in _cut_rows(task.top, task.bottom, blockings[task.stage].task_rows, isa.lanes):
            if not (task.stage.reductions and top % units[task.stage]):
                blocks.append([])
            blocks[-1].append(task._replace(top=top, bottom=bottom))
        return blocks

    def loads_in(phase: list[list[Block]]) -> np.ndarray:
        return np.array([sum(task_cost(isa, blockings[t.stage], t) for b in own for t in b) for own in phase])

    phases = []
    for group in groups:
        chain = [stage for stage in group if stage in by_rows]
        phase = [chain_blocks(chain, *rows[n]) if chain else [] for n in range(threads)]
        for stage in sorted((s for s in group if s not in by_rows), key=lambda stage: stage.is_matrix):
            loads = loads_in(phase)
            for own, more in zip(phase, _share(isa, stage, blockings[stage], units[stage], loads), strict=True):
                own += [block for task in more for block in own_blocks(task)]
        for block in (block for own in phase for block in own):
            block[:] = [strip for task in block for strip in _cut_columns(isa, blockings[task.stage], task)]
        phases.append(phase)
    closing = movable or any(_needs_barrier(last, first, by_rows) for last in groups[-1] for first in groups[0])
    return ThreadSchedule(phases, closing, movable, blockings, float(sum(loads_in(phase).max() for phase in phases)))


def _phase_groups(stages: list[Stage], by_rows: set[Stage]) -> list[list[Stage]]:
    """The stages of each phase. A stage runs in the first phase that the earlier ones allow."""
    phase_of: dict[Stage, int] = {}
    for stage in stages:
        phase = 0
        for earlier, its_phase in phase_of.items():
            if _needs_barrier(earlier, stage, by_rows):
                phase = max(phase, its_phase + 1)
            elif _needs_barrier(earlier, stage, set()):  # it depends on that one only in a thread's own rows
                phase = max(phase, its_phase)
        phase_of[stage] = phase
    return [[stage for stage in stages if phase_of[stage] == n] for n in range(max(phase_of.values()) + 1)]


def _own_rows(batch_size: int, unit: int, threads: int, always: bool) -> list[tuple[int, int]]:
    """Each thread's rows, if the batch gives all of them many and nearly as many."""
    units = ceil_div(batch_size, unit)
    rows = list(pairwise(min((n * units + threads // 2) // threads * unit, batch_size) for n in range(threads + 1)))
    even = max(bottom - top for top, bottom in rows) <= 1.05 * batch_size / threads
    plenty = even and batch_size >= 128 * threads
    if batch_size and (always or threads == 1 or plenty):
        return rows
    return []
