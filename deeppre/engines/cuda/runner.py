"""Run one plan: send it a chunk of steps at a time, and replay its kernels over them."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from deeppre.engines.base import Steps
from deeppre.engines.cuda import transfers
from deeppre.engines.cuda.device import Interpreter
from deeppre.engines.cuda.layout import Buffer, ceil_div
from deeppre.engines.cuda.schedule import Launch, LaunchSchedule
from deeppre.engines.cuda.source import COUNT, FIRST_SCALAR, KEY, KernelParameter, kernel_source

GRAPH_STEPS = 64  # the most in one graph; the rest of a chunk goes in smaller powers of two
CHUNK_STEPS = 4096
CHUNK_ROWS = 1 << 20


class Runner:
    """Kernels find their step's scalars and rows through a cursor on the device, so a graph serves any steps.

    `types` names the type in which each input reaches the device. Inputs in `resident` are there already, and only the
    numbers of their rows are sent; the others are gathered on the host.
    """

    def __init__(
        self,
        device: Interpreter,
        schedule: LaunchSchedule,
        variables: Mapping[Buffer, torch.Tensor],
        types: Mapping[str, str],
        resident: Mapping[str, torch.Tensor],
        threads: ThreadPoolExecutor,
        report_wait: Callable[[float], None],
    ) -> None:
        self.device, self.schedule, self.resident, self.threads = device, schedule, resident, threads
        layout = schedule.layout
        self.plan, self.batch_size = layout.plan, layout.job.batch_sizes[layout.name]
        ends = [node for node in self.plan.arrays if node.op in ("input", "output") and node.attr not in resident]
        widths = {node.attr: layout.size(node.axes)[1] for node in ends}
        self.streamed = [name for name in types if name not in resident]
        self.outputs = [node.attr for node in ends if node.op == "output"]
        most_rows = min(CHUNK_ROWS, transfers.CHUNK_BYTES // (4 * max(widths.values(), default=1)))
        self.chunk_steps = min(CHUNK_STEPS, max(1, most_rows // self.batch_size))
        rows = self.chunk_steps * self.batch_size
        arrays: dict[str, tuple[tuple[int, ...], str]] = {
            "table": ((self.chunk_steps, FIRST_SCALAR + len(self.plan.scalars)), "int32"),
            "order": ((rows,), "int64"),
            **{name: ((rows, width), types.get(name, "float32")) for name, width in widths.items()},
        }
        self.staging = transfers.DoubleBuffer(device, arrays, report_wait)
        self.cursor = device.zeros((1,), "int32")
        self._memory = {(buffer, 0): tensor for buffer, tensor in variables.items()}
        launches = schedule.opening + schedule.step
        sources = [kernel_source(schedule, launch, types) for launch in launches]
        self._kernels = dict(zip(launches, map(device.kernel, sources), strict=True))
        self._arguments = {
            (launch, parity): [self._argument(parameter, parity) for parameter in source.parameters]
            for launch, source in zip(launches, sources, strict=True)
            for parity in (0, 1)
        }
        self._graphs: dict[int, Callable[[], None]] = {}
        for kernel in self._kernels.values():
            kernel[1, 1, 1]  # loads it, which must not happen while a graph is being captured

    def run(self, arrays: Mapping[str, np.ndarray], order: np.ndarray, steps: Steps) -> None:
        """Returns once the inputs have been read and the outputs filled; the device may still be training."""
        staging, size = self.staging, self.batch_size
        scalars, keys = steps.tables(self.plan, len(order), size)
        for first in range(0, len(keys), self.chunk_steps):
            these, rows = slice(first, first + self.chunk_steps), slice(first * size, (first + self.chunk_steps) * size)
            n_rows, n_steps = len(order[rows]), ceil_div(len(order[rows]), size)
            staging.advance()
            table = staging.outgoing("table", n_steps)
            table[:, COUNT] = np.minimum(size, n_rows - size * np.arange(n_steps))
            table[:, KEY] = keys[these].view(np.int32)
            with np.errstate(over="ignore"):
                table.view(np.float32)[:, FIRST_SCALAR:] = scalars[these]
            start = staging.slot * self.chunk_steps
            staging.outgoing("order", n_rows)[:] = order[rows] if self.resident else start * size + np.arange(n_rows)
            for name in self.streamed:
                transfers.gather(arrays[name], order[rows], staging.outgoing(name, n_rows), self.threads)
            with staging.delivered({name: arrays[name][rows] for name in self.outputs}):
                self.cursor.fill_(start)
                self.replay(n_steps)
        if self.outputs:
            staging.drain()

    def replay(self, n_steps: int) -> None:
        """Run the steps that the cursor points at."""
        while n_steps:
            length = min(GRAPH_STEPS, 1 << (n_steps.bit_length() - 1))
            if length not in self._graphs:
                self._graphs[length] = self.device.capture_graph(partial(self._launch_steps, length))
            self._graphs[length]()
            n_steps -= length

    def close(self) -> None:
        """Graphs can refer back to the runner, which would keep its memory until the next garbage collection."""
        self.staging.drain()
        self._graphs.clear()

    def _launch_steps(self, length: int) -> None:
        for launch in self.schedule.opening:
            self._launch(launch, 0, True)
        for step in range(length):
            for launch in self.schedule.step:
                self._launch(launch, step, step == length - 1)
        self.cursor.add_(length)

    def _launch(self, launch: Launch, step: int, last_step: bool) -> None:
        if programs := launch.programs(last_step):
            leading = self.cursor, self.staging.tensors["table"], self.staging.tensors["order"], step
            self._kernels[launch][programs, 1, 1](*leading, *self._arguments[launch, step % 2])

    def _argument(self, parameter: KernelParameter, parity: int) -> Any:
        buffer = parameter.buffer
        if buffer.role in ("input", "output"):
            return {**self.staging.tensors, **self.resident}[buffer.node.attr]
        alternates = buffer.role == "value" and buffer.node in self.schedule.alternating
        if parameter.ahead:
            parity = 1 - parity
        key = buffer, parity if alternates else 0
        if key not in self._memory:
            self._memory[key] = self.device.zeros(buffer.shape, buffer.dtype)
        tensor = self._memory[key]
        return TensorDescriptor.from_tensor(tensor, list(parameter.block)) if parameter.block else tensor
