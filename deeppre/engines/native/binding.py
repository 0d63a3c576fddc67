"""A plan bound to sizes, memory and threads: the table and the task lists that its kernels run from."""

import threading
from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from deeppre.engines.base import INPUT_TYPES, shape_of
from deeppre.engines.native import table
from deeppre.engines.native.blocking import Shares, chunk_of, depth_of, over_batch, summed_length
from deeppre.engines.native.codegen.driver import FLAG_LINES, LINE_WORDS
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import PLAIN, Layouts, buffer_bytes, ceil_div, operand_layout, panel_bytes
from deeppre.engines.native.memory import address, allocate
from deeppre.engines.native.routines import (
    affinity_functions,
    library_functions,
    product_routine,
    runtime,
    share_routines,
    stage_kernels,
)
from deeppre.engines.native.schedule import (
    RowGroups,
    StageTask,
    ThreadSchedule,
    make_schedule,
    row_groups_of,
    useful_threads,
)
from deeppre.engines.native.sharing import AUTOMATIC, SHARINGS, TaskLists
from deeppre.engines.native.team import cores_for, run_on_team, run_stoppably
from deeppre.engines.native.tuning import NO_DEADLINE, ThreadTuner
from deeppre.errors import UsageError
from deeppre.plan.graph import ROWS, Node
from deeppre.plan.stages import Plan, Stage

Buffers = Mapping[Any, np.ndarray]
KEPT_CALLS = 64  # inference meets many row counts
LONG_CALL = 2e9  # instructions for each thread: 0.3 s on a fast core
_STEPS, _STOP, _DEADLINE = map(table.CALL.index, ("steps", "stop", "deadline"))


def buffer_sizes(isa: InstructionSet, layouts: Layouts, sizes: Mapping[str, int]) -> dict[Hashable, int]:
    return {
        (node, layout): buffer_bytes(isa, layout, shape_of(node.axes, sizes), node.is_matrix)
        for node, kept in layouts.items()
        for layout in kept
    }


def rows_record(array: np.ndarray, order: np.ndarray | None) -> dict[str, int]:
    """The caller's array, by the names in `table.ROWS`."""
    return {
        "address": address(array),
        "order": 0 if order is None else address(order),
        "count": len(array if order is None else order),
        "type": INPUT_TYPES.index(array.dtype),
        "row_bytes": array.shape[1] * array.itemsize,
    }


class BoundPlan:
    """Owns a plan's temporaries. `sizes` has the rows of a full batch."""

    def __init__(
        self,
        isa: InstructionSet,
        plan: Plan,
        layouts: Layouts,
        variables: Buffers,
        sizes: Mapping[str, int],
        threads: int,
        exact_threads: bool,
        sharing: str = "auto",
        pinned: bool = False,
    ) -> None:
        if sharing not in ("auto", *SHARINGS):
            raise UsageError(f"Threads cannot share rows by {sharing!r}. Choose auto, {', '.join(SHARINGS)}.")
        self.sharing, self.pinned = AUTOMATIC if sharing == "auto" else sharing, pinned
        self.isa, self.plan, self.layouts, self.sizes = isa, plan, layouts, sizes
        self.exact_threads = exact_threads
        self.kernels = dict(zip(plan.stages, stage_kernels(isa, plan, layouts), strict=True))
        self.row_groups = _row_groups(isa, plan, tuple(sizes.items()))
        self.units = dict(self.row_groups.partial_rows)
        self.starts, self.length = table.record_starts(plan, layouts)
        self.io_nodes = {node.attr: node for node in plan.arrays if node.op in ("input", "output")}
        temporaries = {node: layouts[node] for node in plan.arrays if node.op != "variable" and node in layouts}
        partials: dict[Hashable, int] = {
            (node, "partial"): self.partial_bytes(stage, node) * ceil_div(shape_of(node.axes, sizes)[1], isa.lanes)
            for stage in plan.stages
            for node in stage.reductions
        }
        self.split = [product for stage in plan.stages for product in over_batch(stage) if self.row_groups.share_rows]
        for node in self.split:
            partials[node, "partial"] = ceil_div(sizes[ROWS], self.row_groups.share_rows) * self.share_bytes(node)
        self.buffers = {**variables, **allocate({**buffer_sizes(isa, temporaries, sizes), **partials})}
        self.buffers |= {(node, "groups"): _group_edges(node) for stage in plan.stages for node in stage.softmaxes}
        self.scratch = np.zeros(0, np.uint8)
        self.calls: dict[tuple[int, int], NativeCall] = {}
        first = min(threads, threads_for(isa, plan, tuple(sizes.items())))
        self.tuner = ThreadTuner.fixed(threads) if exact_threads else ThreadTuner(first, threads)

    def partial_count(self, stage: Stage, reduction: Node, sizes: Mapping[str, int]) -> int:
        height, width = shape_of(stage.axes, sizes)
        if reduction.attr == 0:
            return ceil_div(height, self.units[stage])
        return ceil_div(width, self.isa.panel if stage.is_matrix else self.isa.lanes)

    def partial_bytes(self, stage: Stage, reduction: Node) -> int:
        return self.partial_count(stage, reduction, self.sizes) * self.isa.lanes * 4

    def share_bytes(self, product: Node) -> int:
        return buffer_bytes(self.isa, PLAIN, shape_of(product.axes, self.sizes), is_matrix=True)

    def call(self, rows: int, threads: int | None = None) -> "NativeCall":
        """The call for batches of this many rows. A short batch gets no more threads than it can keep busy."""
        threads = threads or self.tuner.threads
        if not self.exact_threads and rows != self.sizes.get(ROWS):
            threads = min(threads, threads_for(self.isa, self.plan, tuple({**self.sizes, ROWS: rows}.items())))
        if (key := (rows, threads)) not in self.calls or self.calls[key].stopped:
            if len(self.calls) >= KEPT_CALLS:
                del self.calls[next(iter(self.calls))]
            self.calls[key] = NativeCall(self, rows, threads)
        return self.calls[key]


class NativeCall:
    """The table and task lists for one number of rows and of threads."""

    def __init__(self, bound: BoundPlan, rows: int, threads: int) -> None:
        isa, plan, sizes = bound.isa, bound.plan, {**bound.sizes, ROWS: rows}
        self.runtime, self.threads, key = runtime(isa), threads, tuple(sizes.items())
        schedule = _schedule(isa, plan, key, self.threads, bound.row_groups, bound.sharing != "static")
        self.step_cost = schedule.cost
        self.keeps_in_step = threads == 1 or schedule.closing_barrier or len(schedule.phases) > 1
        self.tasks = TaskLists(schedule, bound.sharing, partial(_task_words, bound))
        self.buffers = bound.buffers  # a call that is being stopped may outlive its session
        self.flags = allocate({0: self.threads * FLAG_LINES * LINE_WORDS * 8})[0]
        scratch_bytes = max(
            4 * blocking.block_rows * blocking.block_columns * (len(stage.products) + len(stage.softmaxes))
            for stage, blocking in schedule.blockings.items()
        )
        if len(bound.scratch) < self.threads * scratch_bytes:
            bound.scratch = allocate({0: self.threads * scratch_bytes})[0]
        self.scratch = bound.scratch

        self.words = np.zeros(bound.length, np.int64)
        self.address = address(self.words)
        fixed = {
            "batch_size": rows,
            "scalar_bytes": 4 * len(plan.scalars),
            "threads": self.threads,
            "tasks": self.tasks.starts,
            "scratch": address(self.scratch),
            "scratch_bytes": scratch_bytes,
            "flags": address(self.flags),
            "yield": self.runtime.sched_yield,
            "clock": self.runtime.clock,
            "gather": self.runtime.gather,
            "scatter": self.runtime.scatter,
        }
        self.cores = np.zeros(self.threads, np.int64) if bound.pinned else None
        if self.cores is not None:
            fixed |= {"cores": address(self.cores), **affinity_functions()}
        self.words[: len(table.CALL)] = [fixed.get(name, 0) for name in table.CALL]
        records = _records(bound, sizes, schedule)
        self.shares = {node: _share_records(bound, node, rows, records[node, "product"]) for node in bound.split}
        records |= {(node, "product"): _split_record(bound, node, each) for node, each in self.shares.items()}
        for owner, record in records.items():
            self.words[bound.starts[owner] :][: len(record)] = record
        self.io_nodes = {name: bound.starts[node] for name, node in bound.io_nodes.items()}
        self.ahead = min(rows or isa.lanes, isa.lanes)

    def run(
        self,
        arrays: Mapping[str, np.ndarray],
        order: np.ndarray | None,
        first_row: int,
        scalars: np.ndarray,
        keys: np.ndarray,
        deadline: int = NO_DEADLINE,
    ) -> int:
        """One step for each key, or as many as it returns. The arrays have been checked: kernels trust them."""
        self.words[_DEADLINE] = deadline = deadline if self.keeps_in_step else NO_DEADLINE
        self.words[:4] = len(keys), first_row, address(scalars), address(keys)
        for name, start in self.io_nodes.items():
            record = rows_record(arrays[name], order) | {"ahead": self.ahead}
            self.words[start : start + len(table.ROWS)] = [record[field] for field in table.ROWS]
        if self.cores is not None:
            self.cores[:] = cores_for(self.threads)
        cost = self.step_cost * (1 if deadline else len(keys))
        if cost < LONG_CALL or threading.current_thread() is not threading.main_thread():
            run_on_team(self.runtime, self.address, self.threads)
        else:
            run_stoppably(partial(self._run_holding, arrays, order, scalars, keys), self._stop)
        return int(self.words[_STEPS])

    @property
    def stopped(self) -> bool:
        """Its threads left at different barriers, so it cannot run again."""
        return bool(self.words[_STOP])

    def _stop(self) -> None:
        self.words[_STOP] = 1

    def _run_holding(self, *arrays: object) -> None:
        """The arrays stay alive until the threads have left, even if the caller is interrupted again meanwhile."""
        run_on_team(self.runtime, self.address, self.threads)


@lru_cache(256)
def _row_groups(isa: InstructionSet, plan: Plan, sizes: tuple[tuple[str, int], ...]) -> RowGroups:
    return row_groups_of(isa, plan, dict(sizes))


@lru_cache(256)
def threads_for(isa: InstructionSet, plan: Plan, sizes: tuple[tuple[str, int], ...]) -> int:
    return useful_threads(isa, plan, dict(sizes))


@lru_cache(KEPT_CALLS)
def _schedule(
    isa: InstructionSet,
    plan: Plan,
    sizes: tuple[tuple[str, int], ...],
    threads: int,
    row_groups: RowGroups,
    movable: bool,
) -> ThreadSchedule:
    """Kept, because the fits of a grid search ask for the same ones."""
    return make_schedule(isa, plan, dict(sizes), threads, row_groups, movable)


def _task_words(bound: BoundPlan, task: StageTask) -> tuple[int, ...]:
    if isinstance(task.stage, Shares):
        return share_routines(bound.isa)[0], task.top, task.bottom, bound.starts[task.stage.product, "product"], 0
    return bound.kernels[task.stage], *task[1:]


def _records(bound: BoundPlan, sizes: Mapping[str, int], schedule: ThreadSchedule) -> dict[Hashable, tuple[int, ...]]:
    """Strides are those of a full batch, while counts and depths are those of `sizes`."""
    isa = bound.isa
    records: dict[Hashable, tuple[int, ...]] = {}
    for node in bound.plan.arrays:
        for layout in bound.layouts.get(node, ()):
            stride = panel_bytes(isa, layout, shape_of(node.axes, bound.sizes))
            records[node, layout] = address(bound.buffers[node, layout]), stride
    for stage in bound.plan.stages:
        blocking = schedule.blockings[stage]
        records[stage] = blocking.block_rows, blocking.block_columns, bound.units[stage].bit_length() - 1
        for node in stage.reductions:
            place = address(bound.buffers[node, "partial"]), bound.partial_bytes(stage, node)
            records[node, "partial"] = *place, bound.partial_count(stage, node, sizes)
        for node in stage.selections:
            records[node, "selection"] = (shape_of(node.args[0].axes, sizes)[1],)
        for node in stage.softmaxes:
            records[node, "groups"] = (address(bound.buffers[node, "groups"]),)
        for node in stage.products:
            addresses, strides = zip(*(records[a, operand_layout(isa, node, a)] for a in node.args), strict=True)
            head = {"routine": product_routine(isa, node.attr), "terms": len(node.terms)}
            head |= {"left_stride": strides[0], "right_stride": strides[1]} | _depths(isa, node, sizes)
            records[node, "product"] = *(head.get(name, 0) for name in table.PRODUCT), *addresses
    return records


def _group_edges(softmax: Node) -> np.ndarray:
    """(columns, 2): where each column's group starts and ends."""
    sizes = np.array(softmax.attr.sizes, np.int64)
    return np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()]).repeat(sizes, axis=0)


def _share_records(bound: BoundPlan, product: Node, rows: int, whole: tuple[int, ...]) -> np.ndarray:
    """For each share, the record of a product over its rows alone."""
    isa, tops = bound.isa, np.arange(0, rows, bound.row_groups.share_rows)
    records = np.tile(np.array(whole, np.int64), (len(tops), 1))
    records[:, len(table.PRODUCT) :] += tops[:, None] // isa.multipliers[product.attr].group * isa.lanes * 4
    for these, length in ((records, bound.row_groups.share_rows), (records[-1:], rows - int(tops[-1]))):
        for name, value in _depths(isa, product, {**bound.sizes, ROWS: length}).items():
            these[:, table.PRODUCT.index(name)] = value
    return records


def _split_record(bound: BoundPlan, product: Node, records: np.ndarray) -> tuple[int, ...]:
    height, width = shape_of(product.axes, bound.sizes)
    fields = {
        "routine": share_routines(bound.isa)[1],
        "count": len(records),
        "address": address(bound.buffers[product, "partial"]),
        "share_bytes": bound.share_bytes(product),
        "stride": panel_bytes(bound.isa, PLAIN, (height, width)),
        "rows": bound.row_groups.share_rows,
        "height": height,
        "width": width,
        "records": address(records),
        "record_bytes": records.strides[0],
    }
    return tuple(fields[name] for name in table.SHARES)


def _depths(isa: InstructionSet, product: Node, sizes: Mapping[str, int]) -> dict[str, int]:
    """How a product goes along its summed axis: generated tiles count lanes, and MKL counts values."""
    depth, multiplier = depth_of(isa, product, sizes), isa.multipliers[product.attr]
    if not multiplier.by_library:
        return {"depth": depth, "chunk": chunk_of(product, depth)}
    left, right = (product.summed_position(operand) for operand in product.terms[0])
    # The tiles' chunks, so that both round their sums to floats at the same places.
    depths = {"depth": summed_length(product, sizes), "chunk": multiplier.group * chunk_of(product, depth)}
    return {**depths, "left_summed": left, "right_summed": right, **library_functions()}
