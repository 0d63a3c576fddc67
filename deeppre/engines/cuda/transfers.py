"""Move arrays between host and device through two pinned buffers: one is filled while the other is in use."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from deeppre.engines.cuda.device import Interpreter

CHUNK_BYTES = 32 << 20  # of each pinned buffer
PIECE_BYTES = 1 << 20  # that one thread copies at a time


def sent_type(rows: np.ndarray) -> str:
    """uint8 travels as it is; float64 is narrowed before it travels, since kernels compute in float32."""
    return "uint8" if rows.dtype == np.uint8 else "float32"


def gather(rows: np.ndarray, order: np.ndarray | None, out: np.ndarray, threads: ThreadPoolExecutor) -> None:
    """`out[:] = rows[order]`. One core alone copies more slowly than the bus."""
    height = max(1, PIECE_BYTES // out[0].nbytes)

    def copy(start: int) -> None:
        piece = slice(start, start + height)
        if order is not None and rows.dtype == out.dtype:
            rows.take(order[piece], axis=0, out=out[piece], mode="clip")  # any other mode copies twice
        else:
            out[piece] = rows[piece if order is None else order[piece]]

    list((threads.map if len(out) > height else map)(copy, range(0, len(out), height)))


def upload(device: Interpreter, rows: np.ndarray, threads: ThreadPoolExecutor) -> torch.Tensor:
    """A copy of a whole array on the device."""
    height = min(len(rows), max(1, CHUNK_BYTES // (4 * rows.shape[1])))
    pinned = device.pinned((2, height, rows.shape[1]), sent_type(rows))
    result = torch.empty(rows.shape, dtype=pinned.dtype, device=device.torch_device)
    sent = [device.record_event(), device.record_event()]
    for n, start in enumerate(range(0, len(rows), height)):
        chunk = rows[start : start + height]
        sent[n % 2].synchronize()
        gather(chunk, None, pinned[n % 2, : len(chunk)].numpy(), threads)
        result[start : start + height].copy_(pinned[n % 2, : len(chunk)], non_blocking=True)
        sent[n % 2] = device.record_event()
    device.synchronize()
    return result


@dataclass
class _SlotUse:
    """The events of one use of a slot, all on the stream that computes."""

    asked: Any
    arrived: Any
    done: Any
    results: list[tuple[np.ndarray, np.ndarray]]  # pinned rows, and where they belong


class DoubleBuffer:
    """Named arrays, each with two slots of `shape` on the device and two in pinned memory, used in turn."""

    def __init__(
        self,
        device: Interpreter,
        arrays: Mapping[str, tuple[tuple[int, ...], str]],
        report_wait: Callable[[float], None],
    ) -> None:
        self.device, self.report_wait = device, report_wait
        self.tensors = {name: device.zeros((2, *shape), dtype) for name, (shape, dtype) in arrays.items()}
        self.slot = 0
        self._pinned = {name: device.pinned((2, *shape), dtype) for name, (shape, dtype) in arrays.items()}
        self._uses: dict[int, _SlotUse] = {}
        self._asked: Any = None
        self._filled: dict[str, int] = {}
        device.synchronize()  # the zeros are written before the other stream writes over them

    def advance(self) -> None:
        """Move to the other slot, once the device has finished with it."""
        self.slot = 1 - self.slot
        self._retire(self.slot)
        self._asked, self._filled = self.device.record_event(), {}

    def outgoing(self, name: str, count: int) -> np.ndarray:
        """The first rows of this slot, to be filled before `delivered`."""
        self._filled[name] = count
        return self._pinned[name][self.slot, :count].numpy()

    @contextmanager
    def delivered(self, results: Mapping[str, np.ndarray]) -> Iterator[None]:
        """Work launched inside sees the slot's contents. What it leaves there reaches `results` by `drain`."""
        with self.device.copying():
            for name, count in self._filled.items():
                self.tensors[name][self.slot, :count].copy_(self._pinned[name][self.slot, :count], non_blocking=True)
            copied = self.device.record_event()
        copied.wait()
        arrived, back = self.device.record_event(), []
        try:
            yield
            for name, out in results.items():
                rows = self._pinned[name][self.slot, : len(out)]
                rows.copy_(self.tensors[name][self.slot, : len(out)], non_blocking=True)
                back.append((rows.numpy(), out))
        finally:
            self._uses[self.slot] = _SlotUse(self._asked, arrived, self.device.record_event(), back)

    def drain(self) -> None:
        self._retire(1 - self.slot)
        self._retire(self.slot)

    def _retire(self, slot: int) -> None:
        if use := self._uses.pop(slot, None):
            use.done.synchronize()
            # `asked` passed when the device ran out of earlier work, so the rest of the time it stood idle.
            self.report_wait(use.asked.elapsed_time(use.arrived) / 1000)
            for rows, out in use.results:
                out[...] = rows
