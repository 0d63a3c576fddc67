"""An online plan, compiled and bound to its memory and threads."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np

from deeppre.engines.base import INPUT_TYPES, shape_of
from deeppre.engines.native.codegen.builder import Module
from deeppre.engines.native.codegen.driver import FLAG_LINES, LINE_WORDS
from deeppre.engines.native.compiler import compiled
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.memory import address, allocate
from deeppre.engines.native.online.costs import Strategy
from deeppre.engines.native.online.epilogues import write_add, write_copy, write_epilogue, write_fetch, write_rounding
from deeppre.engines.native.online.kernel import SOURCE, Kernel, table_keys
from deeppre.engines.native.online.lowering import Lowering
from deeppre.engines.native.online.memory import Memory
from deeppre.engines.native.online.sweeps import write_sweep
from deeppre.engines.native.online.tasks import OnlineTasks, TaskWords
from deeppre.engines.native.routines import runtime
from deeppre.engines.native.table import END, TASK
from deeppre.engines.native.team import KeyedCall
from deeppre.engines.native.tuning import NO_DEADLINE, ThreadTuner
from deeppre.plan.graph import ROWS


def _kernels(isa: InstructionSet, lowering: Lowering, single: bool) -> dict[Hashable, int]:
    writers: dict[Hashable, Callable[[Kernel], None]] = {"fetch": write_fetch, "add": write_add, "copy": write_copy}
    writers |= {rounding: partial(write_rounding, rounding=rounding) for rounding in lowering.roundings}
    writers |= {sweep: partial(write_sweep, sweep=sweep) for sweep in lowering.sweeps}
    writers |= {stage: partial(write_epilogue, stage=stage) for stage in lowering.epilogues}
    names = [f"online{n}" for n in range(len(writers))]

    def write(module: Module, isa: InstructionSet) -> None:
        for name, writer in zip(names, writers.values(), strict=True):
            kernel = Kernel(module, isa, name, lowering, single)
            writer(kernel)
            kernel.code.finish()

    arrays = [(node, node.axes) for node in lowering.plan.arrays]
    description = f"online {single} {sorted(lowering.owned)} {lowering.plan.listing} {arrays}"
    return dict(zip(writers, compiled(isa, description, write, names), strict=True))


class OnlinePlan:
    """Owns all of a plan's variables and temporaries. Between calls no update is waiting."""

    def __init__(self, strategy: Strategy, threads: int, exact_threads: bool, pinned: bool) -> None:
        self.isa, self.lowering, self.sizes = strategy.isa, strategy.lowering, strategy.sizes
        self.plan = self.lowering.plan
        self.blocks, self.pinned, most = strategy.blocks, pinned, min(threads, strategy.blocks)
        self.tuner = ThreadTuner.fixed(most) if exact_threads else ThreadTuner(strategy.useful_threads(most), most)
        self.io_nodes = {node.attr: node for node in self.lowering.inputs}
        self.variables = {node.attr for node in self.plan.arrays if node.op == "variable"}
        self._lay_out(self.tuner.threads)

    def call(self, rows: int, threads: int | None = None) -> "OnlineCall":
        """The call for batches of this many rows. Another number of threads moves all the variables."""
        if threads and threads != self.threads:
            former = self.memory
            self._lay_out(threads)
            for node in (node for node in self.plan.arrays if node.op == "variable"):
                former.read(node, values := np.empty(shape_of(node.axes, self.sizes), np.float32))
                self.memory.write(node, values)
        if rows not in self.calls:
            self.calls[rows] = OnlineCall(self, rows)
        return self.calls[rows]

    def _lay_out(self, threads: int) -> None:
        self.threads, self.memory = threads, Memory(self.isa, self.lowering, self.sizes, self.blocks, threads)
        self.calls: dict[int, OnlineCall] = {}
        if threads > 1:
            self.call(self.sizes[ROWS]).claim_weights()


class OnlineCall(KeyedCall):
    """The table and task lists for one number of rows."""

    def __init__(self, bound: OnlinePlan, rows: int) -> None:
        memory, lowering, sizes = bound.memory, bound.lowering, {**bound.sizes, ROWS: rows}
        keys = table_keys(lowering)
        super().__init__(runtime(bound.isa), bound.threads, bound.pinned, keys, np.zeros(len(keys), np.int64))
        self.io_nodes = bound.io_nodes
        single = lowering.precision == "float32" and all(bound.sizes[axis] == 1 for axis in lowering.short)
        tasks = OnlineTasks(memory, _kernels(bound.isa, lowering, single), sizes)
        self.claiming, self.step, self.ending = (
            _TaskLists([of(thread) for thread in range(self.threads)])
            for of in (tasks.of_claiming, tasks.of_step, tasks.of_ending)
        )
        self.flags = allocate({0: self.threads * FLAG_LINES * LINE_WORDS * 8})[0]
        self.keeps_in_step = self.threads == 1 or any(sweep.partial for sweep in lowering.sweeps)
        self.scalar_bytes = 4 * len(lowering.plan.scalars)
        self._set(
            {
                "batch_size": 1,
                "scalar_bytes": self.scalar_bytes,
                "scratch": memory.base,
                "scratch_bytes": memory.thread_bytes,
                "flags": address(self.flags),
                ("call", "odd_offset"): memory.odd_offset,
                **{("size", axis): sizes[axis] if axis else 1 for axis in lowering.axes},
                **{("stride", axis): memory.stride(axis) for axis in lowering.axes},
                **{("address", node): address(memory.buffers[node]) for node in lowering.weights},
                **{("offset", key): start for key, start in memory.starts.items()},
            }
        )

    def claim_weights(self) -> None:
        self._launch(self.claiming, 0, 1, 0, np.zeros(1, np.uint32))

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
        rows = (0, first_row, 0) if order is None else (address(order), first_row, len(order) - 1)
        for name, node in self.io_nodes.items():
            array = arrays[name]
            source = address(array), INPUT_TYPES.index(array.dtype), array.shape[1] * array.itemsize
            self._set({(field, node): value for field, value in zip(SOURCE, source, strict=True)})
        self._set({("call", name): value for name, value in zip(("order", "first", "last"), rows, strict=True)})
        done = self._launch(
            self.step, 0, len(keys), address(scalars), keys, deadline if self.keeps_in_step else NO_DEADLINE
        )
        self._launch(self.ending, done, 1, address(scalars) + done * self.scalar_bytes, keys)
        return done

    def _launch(
        self, tasks: "_TaskLists", first: int, steps: int, scalars: int, keys: np.ndarray, deadline: int = NO_DEADLINE
    ) -> int:
        self._set({"tasks": tasks.address})
        return self._run_steps(steps, first, scalars, keys, deadline)


class _TaskLists:
    def __init__(self, lists: list[list[TaskWords]]) -> None:
        padded = ([(*task, *[0] * (len(TASK) - len(task))) for task in (*tasks, (END,))] for tasks in lists)
        self.lists = [np.array(tasks, np.int64) for tasks in padded]
        self.addresses = np.array([address(tasks) for tasks in self.lists])
        self.address = address(self.addresses)
