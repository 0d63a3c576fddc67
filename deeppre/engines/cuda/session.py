"""The cuda engine's session: variables that stay on the device, and a runner for each plan."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from deeppre.engines.base import Job, Session, Steps
from deeppre.engines.cuda.layout import DeviceLayout
from deeppre.engines.cuda.schedule import LaunchSchedule
from deeppre.errors import UsageError

if TYPE_CHECKING:
    import torch

    from deeppre.engines.cuda.device import Interpreter
    from deeppre.engines.cuda.runner import Runner

COPYING_THREADS = 8  # enough to fill the bus
RESIDENT_SHARE = 0.5  # of the device's free memory that data may take; temporaries need the rest


def _device_class() -> type[Interpreter]:
    try:
        from deeppre.engines.cuda.device import device_class
    except ImportError as error:
        raise UsageError(
            f"The cuda engine needs PyTorch and Triton ({error}). "
            'Install them with `pip install "deeppre[cuda]"`, or choose another engine.'
        ) from error
    return device_class()


class CudaSession(Session):
    """`run` returns while the device is still working; `read` waits for it."""

    name = "cuda"
    offloads = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.device = _device_class()()
        self.threads = min(job.threads, COPYING_THREADS)
        self.schedules = {name: LaunchSchedule(DeviceLayout(job, name), self.device.chip) for name in job.plans}
        self._copiers = ThreadPoolExecutor(self.threads, "deeppre-cuda")
        self._runners: dict[tuple[str, bool, tuple[str, ...]], Runner] = {}
        self._kept: tuple[np.ndarray, torch.Tensor] | None = None
        layout = next(iter(self.schedules.values())).layout
        self._copies = {name: layout.copies(node) for name, node in self.variables.items()}
        with self._on_device():
            self._state = {c: self.device.zeros(c.shape, c.dtype) for copies in self._copies.values() for c in copies}

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        _device_class()
        return ("bfloat16", "float32")

    @classmethod
    def ladder(cls, sizes: Mapping[str, int], batch_size: int) -> tuple[str, ...]:
        return ("bfloat16", "float32")

    def write(self, name: str, value: np.ndarray | float) -> None:
        import torch

        with self._on_device():
            exact, *rounded = self._views(name)
            exact.copy_(torch.from_numpy(np.array(value, np.float32, order="C")))
            for copy in rounded:
                copy.copy_(exact)

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        import torch

        out = np.empty(self.shape_of(name), self.dtype) if out is None else out
        with self._on_device():
            exact = self._views(name)[0]
            torch.from_numpy(out).view(exact.shape).copy_(exact)
        return out

    def keep(self, rows: np.ndarray) -> None:
        from deeppre.engines.cuda import transfers

        self._release()
        if rows.size * np.dtype(transfers.sent_type(rows)).itemsize <= RESIDENT_SHARE * self.device.free_bytes():
            began = time.perf_counter()
            with self._on_device():
                self._kept = rows, transfers.upload(self.device, rows, self._copiers)
            self._waited(time.perf_counter() - began)

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        inputs = {node.attr: arrays[node.attr] for node in self.job.plans[plan].arrays if node.op == "input"}
        order = np.arange(len(next(iter(arrays.values())))) if order is None else order
        with self._on_device():
            self.runner(plan, inputs).run(arrays, order, steps)

    def runner(self, plan: str, inputs: Mapping[str, np.ndarray]) -> Runner:
        """The plan's runner for inputs like these, which is made when it is first needed."""
        from deeppre.engines.cuda.runner import Runner
        from deeppre.engines.cuda.transfers import sent_type

        kept, types = self._kept, {name: sent_type(rows) for name, rows in inputs.items()}
        resident = {}
        if kept and all(rows is kept[0] for rows in inputs.values()):
            resident = dict.fromkeys(inputs, kept[1])
        key = plan, bool(resident), tuple(types.values())
        if key not in self._runners:
            schedule = self.schedules[plan]
            self._runners[key] = Runner(
                self.device, schedule, self._state, types, resident, self._copiers, self._waited
            )
        return self._runners[key]

    def close(self) -> None:
        self._release()
        self._copiers.shutdown()

    def _release(self) -> None:
        """Give up the kept rows, and with them the graphs that hold their address."""
        self.device.synchronize()
        for runner in self._runners.values():
            runner.close()
        self._runners, self._kept = {}, None

    def _waited(self, seconds: float) -> None:
        self.wait_seconds += seconds

    def _views(self, name: str) -> list[torch.Tensor]:
        """The variable without its padding, in float32 and then in any other type that it has."""
        rows, columns = self.job.shape(self.variables[name].axes)
        return [self._state[copy][:rows, :columns] for copy in self._copies[name]]

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        import torch

        try:
            with self.device.computing():
                yield
        except torch.OutOfMemoryError as error:
            sizes = " x ".join(map(str, self.job.sizes.values()))
            raise UsageError(
                f"The GPU has too little free memory for {sizes} units in batches of "
                f"{max(self.job.batch_sizes.values())} rows. Use smaller batches or fewer units, stop other programs "
                "on the GPU, or choose another engine."
            ) from error
