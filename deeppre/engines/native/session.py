"""The native engine's session: variables in packed memory, and plans bound to them on first use."""

import time
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from deeppre.engines import engine_class
from deeppre.engines.base import INPUT_TYPES, Job, Session, Steps
from deeppre.engines.native.binding import BoundPlan, buffer_sizes, threads_for
from deeppre.engines.native.instruction_sets import InstructionSet, chosen
from deeppre.engines.native.ladder import ladder
from deeppre.engines.native.layouts import PLAIN, ceil_div, needed_layouts, unpacked
from deeppre.engines.native.memory import allocate
from deeppre.engines.native.online.binding import OnlinePlan
from deeppre.engines.native.online.costs import chosen_strategy
from deeppre.engines.native.online.lowering import MOST_ROWS
from deeppre.engines.native.product_trial import ProductTrial, contenders
from deeppre.engines.native.team import MOST_THREADS
from deeppre.engines.native.tuning import NO_DEADLINE, ThreadTuner
from deeppre.parts import Part
from deeppre.plan.graph import Node, variable
from deeppre.plan.stages import Plan, cut

# An estimate of where a top-k layer becomes faster with sparse plans than with dense ones.
FEWEST_SPARSE_UNITS, UNITS_PER_PICK, FEWEST_SPARSE_ROWS = 128, 8, 16

_MATRIX = variable("matrix", ("height", "width"))
_ONE_STEP = np.zeros((1, 0), np.float32), np.zeros(1, np.uint32)


class Call(Protocol):
    def run(
        self,
        arrays: Mapping[str, np.ndarray],
        order: np.ndarray | None,
        first_row: int,
        scalars: np.ndarray,
        keys: np.ndarray,
        deadline: int,
    ) -> int: ...


class Bound(Protocol):
    """A plan with its memory: dense, online or sparse."""

    def call(self, rows: int, threads: int | None = None) -> Call: ...


@cache
def _copying_plan(direction: str) -> Plan:
    """Matrices are packed and unpacked by stages too, so each thread first touches the part that it will update."""
    values = Node(direction, (), _MATRIX.axes, "values")
    return cut({_MATRIX: values} if direction == "input" else {values: _MATRIX})


class NativeSession(Session):
    name = "native"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.main, self.trial = next(iter(job.plans)), ProductTrial(contenders(job))
        self._open(self.trial.isa)

    def _open(self, isa: InstructionSet) -> None:
        """With every variable at zero."""
        job, main, self.isa = self.job, self.main, isa
        sizes = tuple(job.sizes_in(main).items())
        self.most_threads = self.threads = min(job.threads, MOST_THREADS)
        if not job.exact_threads:
            self.threads = min(self.threads, threads_for(self.isa, job.plans[main], sizes))
        self.layouts = {
            node: kept for node, kept in needed_layouts(self.isa, *job.plans.values()).items() if node.op == "variable"
        }
        self.buffers = allocate(buffer_sizes(self.isa, self.layouts, job.sizes))
        self.bound: dict[str, BoundPlan | OnlinePlan] = {}
        self.copiers: dict[tuple[str, str], BoundPlan] = {}
        self.online: OnlinePlan | None = None  # of the main plan; it then holds the variables that this plan uses
        self.mirrored: set[str] = set()  # those of them that the packed buffers hold too, as they are now
        if strategy := chosen_strategy(self.isa, job.plans[main], sizes):
            self.online = OnlinePlan(strategy, self.most_threads, job.exact_threads, job.pinned)
            self.bound[main], self.threads = self.online, self.online.threads

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        return tuple(chosen().multipliers)

    @classmethod
    def for_top_k(cls, units: int, k: int, batch_size: int) -> type[Session]:
        is_worth_it = units >= max(FEWEST_SPARSE_UNITS, UNITS_PER_PICK * k) and batch_size >= FEWEST_SPARSE_ROWS
        return engine_class("native-sparse") if is_worth_it else cls

    @classmethod
    def takes_unsigned_left(cls) -> bool:
        return chosen().unsigned_left

    @classmethod
    def ladder(cls, sizes: Mapping[str, int], batch_size: int) -> tuple[str, ...]:
        return ladder(chosen(), sizes["visible"], sizes["hidden"], batch_size)

    @classmethod
    def panel_width(cls, batch_size: int) -> int:
        return chosen().lanes if batch_size > MOST_ROWS else 0  # online plans keep variables in memory of their own

    def write(self, name: str, value: np.ndarray | float) -> None:
        if self.online and name in self.online.variables:
            self.online.memory.write(self.variables[name], value)
            self.mirrored.discard(name)
        else:
            self._pack(name, value)

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(self.shape_of(name), np.float32) if out is None else out
        if self.variables[name].is_matrix:
            require_usable(name, out, self.shape_of(name)[0], self.shape_of(name)[1], writes=True)
        if self.online and name in self.online.variables:
            self.online.memory.read(self.variables[name], out)
            return out
        return self._unpack(name, out)

    def column_panels(self, name: str) -> np.ndarray:
        node = self.variables[name]
        return self.buffers[node, PLAIN].view(np.float32).reshape(self._panel_count(node), -1)

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        if plan == self.main and self.trial.isa is not self.isa:
            variables = {name: self.read(name) for name in self.variables}
            self._open(self.trial.isa)
            for name, value in variables.items():
                self.write(name, value)
        began = time.perf_counter()
        self._run_plan(plan, arrays, order, steps)
        if plan == self.main and not self.trial.is_over:
            self.trial.record(checked_rows(arrays, order)[1], time.perf_counter() - began)

    def _run_plan(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        bound = self.bound.get(plan) or self._bind(plan)
        if self.online is None or bound is self.online:
            self.mirrored.clear()
            self._run(bound, self.job.batch_sizes[plan], arrays, order, steps)
            return
        in_common = self.online.variables & {node.attr for node in bound.plan.arrays if node.op == "variable"}
        for name in in_common - self.mirrored:
            self._pack(name, self.read(name))
        self.mirrored |= in_common
        self._run(bound, self.job.batch_sizes[plan], arrays, order, steps)
        stores = {node for stage in bound.plan.stages for node in stage.stores}
        for name in (name for name in in_common if self.variables[name] in stores):
            self.write(name, self._unpack(name, np.empty(self.shape_of(name), np.float32)))

    def _pack(self, name: str, value: np.ndarray | float) -> None:
        if self.variables[name].is_matrix:
            self._copy(name, "input", np.ascontiguousarray(np.broadcast_to(value, self.shape_of(name)), np.float32))
        else:
            self._vector(name)[...] = value

    def _unpack(self, name: str, out: np.ndarray) -> np.ndarray:
        node = self.variables[name]
        layout = PLAIN if PLAIN in self.layouts[node] else self.layouts[node][0]
        if not node.is_matrix:
            out[...] = self._vector(name).reshape(out.shape)
        elif layout == PLAIN:
            self._copy(name, "output", out)
        else:
            out[...] = unpacked(self.isa, layout, out.shape, self.buffers[node, layout])
        return out

    def _run(
        self,
        bound: BoundPlan | OnlinePlan,
        batch_size: int,
        arrays: Mapping[str, np.ndarray],
        order: np.ndarray | None,
        steps: Steps,
    ) -> None:
        order, n_rows, needed = checked_rows(arrays, order)
        for name, node in bound.io_nodes.items():
            writes = node.op == "output"
            require_usable(name, arrays[name], n_rows if writes else needed, self.job.sizes[str(node.axes[1])], writes)
        scalars, keys = steps.tables(bound.plan, n_rows, batch_size)
        threads = self._threads_beside_main(bound)
        tuner = bound.tuner if threads == bound.tuner.threads else ThreadTuner.fixed(threads)
        run_batches(bound, batch_size, n_rows, arrays, order, scalars, keys, tuner)

    def _threads_beside_main(self, bound: BoundPlan | OnlinePlan) -> int:
        """Checks and copies are too short to time, so they go by what the main plan has found of the machine's load."""
        return self.bound.get(self.main, bound).tuner.within_load(bound.tuner.threads)

    def _bind(self, name: str) -> BoundPlan | OnlinePlan:
        plan = self.job.plans[name]
        layouts = {**needed_layouts(self.isa, plan), **self.layouts}
        buffers, sizes = self.buffers, self.job.sizes_in(name)
        if part := self.job.column_parts.get(name):
            buffers, sizes = self._narrowed(plan, part, sizes)
        threads = self.most_threads, self.job.exact_threads
        self.bound[name] = BoundPlan(
            self.isa, plan, layouts, buffers, sizes, *threads, sharing=self.job.sharing, pinned=self.job.pinned
        )
        return self.bound[name]

    def _narrowed(self, plan: Plan, part: Part, sizes: dict[str, int]) -> tuple[dict[Any, np.ndarray], dict[str, int]]:
        """The buffers and sizes of a part of the columns of an elementwise plan's matrices."""
        matrix = next(iter(plan.program))
        axis, count = str(matrix.axes[1]), self._panel_count(matrix)
        panels, buffers = part.of(count), dict(self.buffers)
        for node in (node for node in plan.arrays if node.op == "variable" and node.axes[1] == axis):
            buffers[node, PLAIN] = buffers[node, PLAIN].reshape(count, -1)[panels.start :].ravel()
        width = min(sizes[axis], panels.stop * self.isa.lanes) - panels.start * self.isa.lanes
        return buffers, sizes | {axis: width}

    def _panel_count(self, node: Node) -> int:
        return ceil_div(self.job.shape(node.axes)[1], self.isa.lanes)

    def _vector(self, name: str) -> np.ndarray:
        node = self.variables[name]
        return self.buffers[node, PLAIN].view(np.float32)[: self.job.shape(node.axes)[1]]

    def _copy(self, name: str, direction: str, values: np.ndarray) -> None:
        if (name, direction) not in self.copiers:
            node = self.variables[name]
            kept = self.layouts[node] if direction == "input" else (PLAIN,)
            buffers = {(_MATRIX, layout): self.buffers[node, layout] for layout in kept}
            sizes = dict(zip(("height", "width"), values.shape, strict=True))
            plan = _copying_plan(direction)
            self.copiers[name, direction] = BoundPlan(
                self.isa, plan, {_MATRIX: kept}, buffers, sizes, self.threads, False
            )
        copier = self.copiers[name, direction]
        copier.call(0, self._threads_beside_main(copier)).run({"values": values}, None, 0, *_ONE_STEP)


def run_batches(
    bound: Bound,
    batch_size: int,
    n_rows: int,
    arrays: Mapping[str, np.ndarray],
    order: np.ndarray | None,
    scalars: np.ndarray,
    keys: np.ndarray,
    tuner: ThreadTuner,
) -> None:
    """The whole batches on the threads that the tuner chooses, and then any short one."""
    (full, rest), scalars = divmod(n_rows, batch_size), scalars.astype(np.float32)

    def launch(call: Call, steps: range, deadline: int = NO_DEADLINE) -> int:
        first = steps.start
        return call.run(arrays, order, first * batch_size, scalars[first:], keys[first : steps.stop], deadline)

    if full:
        tuner.run(full, lambda threads: partial(launch, bound.call(batch_size, threads)))
    if rest:
        launch(bound.call(rest, tuner.threads), range(full, full + 1))


def checked_rows(arrays: Mapping[str, np.ndarray], order: np.ndarray | None) -> tuple[np.ndarray | None, int, int]:
    """The order as kernels read it, the number of rows to run, and the number that each input must have."""
    if order is None:
        n_rows = len(next(iter(arrays.values())))
        return None, n_rows, n_rows
    order = np.ascontiguousarray(order, np.int64)
    return order, len(order), int(order.view(np.uint64).max()) + 1 if len(order) else 0


def require_usable(name: str, array: np.ndarray, rows: int, columns: int, writes: bool) -> None:
    """Kernels check no bounds, so nothing reaches them that could take them outside an array."""
    usable = array.dtype == np.float32 and array.flags.writeable if writes else array.dtype in INPUT_TYPES
    if not (usable and array.flags.c_contiguous and array.shape[1:] == (columns,) and len(array) >= rows):
        raise ValueError(f"{name} must be a C-contiguous array of {rows} x {columns}, not {array.dtype} {array.shape}")
