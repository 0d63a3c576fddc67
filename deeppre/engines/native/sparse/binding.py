"""A sparse plan, compiled and bound to sizes, memory and threads."""

from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from deeppre.engines.base import Job
from deeppre.engines.native.binding import KEPT_CALLS, rows_record
from deeppre.engines.native.blocking import CHUNK, LEFT_BYTES
from deeppre.engines.native.codegen.driver import FLAG_LINES, LINE_WORDS
from deeppre.engines.native.compiler import compiled
from deeppre.engines.native.layouts import ceil_div
from deeppre.engines.native.memory import address, allocate
from deeppre.engines.native.routines import product_routine, runtime
from deeppre.engines.native.schedule import Block, StageTask, ThreadSchedule
from deeppre.engines.native.sharing import AUTOMATIC, TaskLists
from deeppre.engines.native.sparse.layout import (
    LINES_AT_ONCE,
    POOL_HEAD_BYTES,
    RUN,
    VECTORS_AT_ONCE,
    Storage,
    kept_picks,
    kept_precision,
    line_bytes,
    table_keys,
)
from deeppre.engines.native.sparse.passes import KERNELS, write_passes
from deeppre.engines.native.table import PRODUCT
from deeppre.engines.native.team import MOST_THREADS, KeyedCall
from deeppre.engines.native.tuning import ThreadTuner
from deeppre.plan.graph import ROWS
from deeppre.plan.sparse import SparsePlan
from deeppre.plan.stages import Stage

BLOCKS_PER_THREAD = 8  # so that a slow thread's can go to others
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 64, 256  # every block reads all the packed weights again
MOST_BLOCK_UNITS = 256
SPARE_ROOM = 32  # in a pool, beyond twice its candidates


@lru_cache(64)
def _kernels(plan: SparsePlan, storage: Storage) -> dict[Stage, int]:
    description = f"sparse {plan.listing} {[(node, node.axes) for node in plan.arrays]} {storage.copies}"
    write = partial(write_passes, plan=plan, storage=storage)
    addresses = compiled(storage.isa, f"{description} {storage.nominating}", write, KERNELS)
    return dict(zip(plan.stages, addresses, strict=True))


class SparseBinding:
    """The table and the temporaries for batches of up to `rows` rows, with `k` picks among `candidates`."""

    def __init__(
        self,
        plan: SparsePlan,
        storage: Storage,
        buffers: Mapping[Hashable, np.ndarray],
        job: Job,
        first_threads: int,
        rows: int,
        k: int,
        candidates: int,
        guard: int,
    ) -> None:
        isa, features, units = storage.isa, job.sizes[plan.axes.features], job.sizes[plan.axes.units]
        self.plan, self.storage, threads = plan, storage, min(job.threads, MOST_THREADS)
        self.tuner = ThreadTuner.fixed(threads) if job.exact_threads else ThreadTuner(first_threads, threads)
        self.sharing = AUTOMATIC if job.sharing == "auto" else job.sharing
        width, panel_bytes = storage.width(features), storage.panel_bytes(features)
        block_rows = _block_length(rows, threads, FEWEST_BLOCK_ROWS, LEFT_BYTES // panel_bytes * isa.lanes)
        self.block_units = _block_length(units, threads, RUN, MOST_BLOCK_UNITS)
        room = 2 * candidates + SPARE_ROOM
        pool_bytes = _in_lines(4 * (room + isa.panel + isa.lanes + 2 * LINES_AT_ONCE))
        self.sizes = {
            "features": features,
            "width": width,
            "units": units,
            "k": k,
            "candidates": candidates,
            "room": room,
            "guard": guard,
            "block_rows": min(block_rows, MOST_BLOCK_ROWS),
            "pick_shift": (k - 1).bit_length(),
            "pool_bytes": pool_bytes,
            "slot_bytes": max(4 * width, pool_bytes),
            "list_bytes": _in_lines(4 * (rows * min(k, self.block_units) + isa.lanes + 2 * LINES_AT_ONCE)),
        }
        scratch = self._scratch_bytes(panel_bytes)
        offsets = np.cumsum([0, *map(_in_lines, scratch.values())])
        temporaries = self._temporary_bytes(rows) | {"scratch": threads * int(offsets[-1])}
        self.buffers = {**buffers, **allocate(temporaries)}
        self.calls: dict[tuple[int, int], SparseCall] = {}

        self.keys = table_keys(plan, storage)
        depth = width // isa.multipliers[storage.nominating].group
        product = {"routine": product_routine(isa, storage.nominating), "terms": 1, "depth": depth}
        product |= {"chunk": ceil_div(depth, ceil_div(depth, CHUNK))}
        product |= {"left_stride": panel_bytes, "right_stride": panel_bytes}
        words: dict[Hashable, int] = {key: address(buffer) for key, buffer in self.buffers.items()}
        words |= self.sizes.items()
        words |= {("offset", name): offset for name, offset in zip(scratch, offsets, strict=False)}
        words |= {("product", name): value for name, value in product.items()}
        words |= {"scratch_bytes": offsets[-1], "scalar_bytes": 4 * len(plan.scalars)}
        self.words = np.array([words.get(key, 0) for key in self.keys], np.int64)
        self.pinned = job.pinned

    def call(self, rows: int, threads: int | None = None) -> "SparseCall":
        if (key := (rows, threads or self.tuner.threads)) not in self.calls:
            if len(self.calls) >= KEPT_CALLS:
                del self.calls[next(iter(self.calls))]
            self.calls[key] = SparseCall(self, *key)
        return self.calls[key]

    def _scratch_bytes(self, panel_bytes: int) -> dict[str, int]:
        """Of one thread. Few of the slots are used, and the rest are never touched."""
        sizes, isa, stages = self.sizes, self.storage.isa, self.plan.stages
        return {
            "record": 8 * (len(PRODUCT) + 2),
            "sums": 4 * isa.lanes * isa.panel,
            "left": (ceil_div(sizes["block_rows"], isa.lanes) + 1) * panel_bytes,
            "pools": sizes["block_rows"] * (2 * sizes["pool_bytes"] + POOL_HEAD_BYTES),
            "bounds": 4 * (self.block_units + 1),
            "slots": sizes["slot_bytes"] * max(1 + len([*s.loads, *s.nodes, *s.stores]) for s in stages),
            "lists": sizes["list_bytes"] * (1 + len(kept_picks(self.plan))),
        }

    def _temporary_bytes(self, rows: int) -> dict[Hashable, int]:
        plan, sizes = self.plan, self.sizes
        picks, lines = 4 * rows << sizes["pick_shift"], rows * line_bytes(sizes["width"], kept_precision(plan))
        kept = (node for node in plan.stages[0].stores if node.op != "output")
        found: dict[Hashable, int] = {(node, "kept"): picks if node in kept_picks(plan) else lines for node in kept}
        if kept_picks(plan):
            found |= {"order": picks, "starts": 4 * ceil_div(rows, sizes["block_rows"]) * (sizes["units"] + 2)}
        for stage in plan.stages:
            runs = ceil_div(rows if stage.axes[0] == ROWS else sizes["units"], RUN)
            found |= {(node, "partial"): 4 * runs * sizes["width"] for node in stage.reductions}
        return found

    def schedule(self, rows: int, threads: int) -> ThreadSchedule:
        by_rows, by_units, by_features = self.plan.stages
        width, step = self.sizes["width"], VECTORS_AT_ONCE * self.storage.isa.lanes
        tasks = (
            [StageTask(by_rows, *run, 0, width) for run in _runs(rows, self.sizes["block_rows"])],
            [StageTask(by_units, *run, 0, width) for run in _runs(self.sizes["units"], self.block_units)],
            [StageTask(by_features, 0, 1, *run) for run in _runs(width, step)],
        )
        phases = [_dealt(own, threads) for own in tasks if own[0].stage.stores or own[0].stage.reductions]
        return ThreadSchedule(phases, closing_barrier=True, movable=threads > 1, blockings={}, cost=0)


class SparseCall(KeyedCall):
    """The task lists for one number of rows and of threads, with a table of their own."""

    def __init__(self, bound: SparseBinding, rows: int, threads: int) -> None:
        super().__init__(runtime(bound.storage.isa), threads, bound.pinned, bound.keys, bound.words.copy())
        self.plan, kernels = bound.plan, _kernels(bound.plan, bound.storage)
        schedule = bound.schedule(rows, threads)
        self.tasks = TaskLists(schedule, bound.sharing, lambda task: (kernels[task.stage], *task[1:]))
        self.flags = allocate({0: threads * FLAG_LINES * LINE_WORDS * 8})[0]
        self._set({"batch_size": rows, "rows": rows, "tasks": self.tasks.starts, "flags": address(self.flags)})

    def run(
        self,
        arrays: Mapping[str, np.ndarray],
        order: np.ndarray | None,
        first_row: int,
        scalars: np.ndarray,
        keys: np.ndarray,
        deadline: int,
    ) -> int:
        """One step for each key, or as many as it returns. The arrays have been checked: kernels trust them."""
        for node in (node for node in self.plan.arrays if node.op != "variable"):
            record = rows_record(arrays[node.attr], order)
            if self.plan.axes.units in node.axes:
                record["units"] = address(arrays[f"{node.attr}.units"])
            self._set({(node, name): value for name, value in record.items()})
        return self._run_steps(len(keys), first_row, address(scalars), keys, deadline)


def _block_length(count: int, threads: int, fewest: int, most: int) -> int:
    """Whole runs: several blocks for each thread if they can have `fewest`, and else one."""
    length = max(count // (threads * BLOCKS_PER_THREAD), min(fewest, ceil_div(count, threads)))
    return max(RUN, min(ceil_div(length, RUN), most // RUN) * RUN)


def _runs(count: int, length: int) -> list[tuple[int, int]]:
    return list(pairwise([*range(0, count, length), count]))


def _dealt(tasks: list[StageTask], threads: int) -> list[list[Block]]:
    """Each thread gets neighbours, and the same ones in every step, so that they stay in its caches and memory."""
    edges = [ceil_div(n * len(tasks), threads) for n in range(threads + 1)]
    return [[[task] for task in tasks[first:end]] for first, end in pairwise(edges)]


def _in_lines(size: int) -> int:
    """Bytes, rounded up to whole pairs of cache lines."""
    return ceil_div(size, 128) * 128
