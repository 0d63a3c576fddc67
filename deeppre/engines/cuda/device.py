"""The GPU's streams, events and graphs, and the stand-in for them under Triton's interpreter."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import triton

from deeppre.cpus import host_share
from deeppre.engines.cuda import kernels
from deeppre.engines.cuda.source import Source
from deeppre.engines.cuda.tiles import H100, Chip
from deeppre.errors import UsageError

OLDEST = (8, 0)  # the first compute capability with bfloat16 tensor cores


class HostEvent:
    """What the engine uses of `torch.cuda.Event`, where work is done as soon as it is asked for."""

    def __init__(self) -> None:
        self.time = time.perf_counter()

    def wait(self) -> None:
        pass

    synchronize = wait

    def elapsed_time(self, later: "HostEvent") -> float:
        return (later.time - self.time) * 1000


class Interpreter:
    """Runs the same kernels on CPU tensors, slowly."""

    torch_device, chip = torch.device("cpu"), H100

    def computing(self) -> AbstractContextManager[Any]:
        """Inside, work goes to the stream that computes."""
        return np.errstate(all="ignore")  # a GPU overflows in silence

    def copying(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def record_event(self) -> Any:
        """An event at the end of the current stream's work so far."""
        return HostEvent()

    def kernel(self, source: Source) -> Any:
        return kernels.interpreted(source)

    def capture_graph(self, launch: Callable[[], None]) -> Callable[[], None]:
        """A function that repeats these launches."""
        return launch

    def zeros(self, shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.torch_device)

    def pinned(self, shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        has_gpu = self.torch_device.type == "cuda"
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu", pin_memory=has_gpu)

    def free_bytes(self) -> float:
        return float("inf")

    def synchronize(self) -> None:
        pass


class Gpu(Interpreter):
    """PyTorch's current device, with two streams of our own. The ranks on a host take its devices in turn."""

    def __init__(self) -> None:
        if host_share().local_ranks > 1:
            torch.cuda.set_device(host_share().local_rank % torch.cuda.device_count())
        self.torch_device = torch.device("cuda", torch.cuda.current_device())
        about: Any = torch.cuda.get_device_properties(self.torch_device)
        architecture = 10 * about.major + about.minor
        self.chip = Chip(architecture, about.multi_processor_count, about.shared_memory_per_block_optin)
        self._compute, self._copy = torch.cuda.Stream(self.torch_device), torch.cuda.Stream(self.torch_device)

    def computing(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._compute)

    def copying(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._copy)

    def record_event(self) -> Any:
        return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))

    def kernel(self, source: Source) -> Any:
        return kernels.compiled(source, self.chip)

    def capture_graph(self, launch: Callable[[], None]) -> Callable[[], None]:
        # Not `with torch.cuda.graph`, which would first wait for the device and empty the allocator's cache.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            launch()
        finally:
            graph.capture_end()
        return graph.replay

    def free_bytes(self) -> float:
        cached = torch.cuda.memory_reserved(self.torch_device) - torch.cuda.memory_allocated(self.torch_device)
        return torch.cuda.mem_get_info(self.torch_device)[0] + cached

    def synchronize(self) -> None:
        self._copy.synchronize()
        self._compute.synchronize()


def device_class() -> type[Interpreter]:
    if triton.knobs.runtime.interpret:
        return Interpreter
    if torch.version.cuda is None:
        raise UsageError(
            f"The cuda engine needs a CUDA build of PyTorch, and {torch.__version__} is not one. "
            "Install one from pytorch.org, or choose another engine."
        )
    if not torch.cuda.is_available():
        raise UsageError(
            "The cuda engine found no NVIDIA GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or choose another engine."
        )
    if torch.cuda.get_device_capability() < OLDEST:
        raise UsageError(
            f"The cuda engine needs a GPU of compute capability 8.0 or later, and {torch.cuda.get_device_name()} "
            "is older. Choose another engine."
        )
    return Gpu
