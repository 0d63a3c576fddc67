"""Slide a model of patches over images, and average its codes over the cells of a grid."""

import math
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deeppre.cpus import available_cpus
from deeppre.data import PatchPreparation, Scaling
from deeppre.engines import choose_engine
from deeppre.engines.base import Job, Session, Steps
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.sessions import write_known
from deeppre.inference.unrolled import encoders
from deeppre.models.feedforward import architecture_of, layer_axes
from deeppre.models.pooling import PIXELS, SLOTS, PreparationSteps, pooling_plans
from deeppre.threads import map_ahead

BATCH_ROWS = 256  # windows. A cell with no more than this is one batch
N_SLOTS = 64  # images in a task, whose sums wait in the cache
KEPT_SESSIONS = 8  # of each thread, one for each size of cell
TASK_WINDOWS = N_SLOTS * BATCH_ROWS


class _Task(NamedTuple):
    """Some lines of one cell, in each of a few images."""

    windows: np.ndarray  # a view: (images, lines, columns, side, side, channels)
    sums: np.ndarray  # the view of the result to which it adds: (images, units)
    share: float  # of one window in its cell's mean
    finishes: np.ndarray | None  # the result, if this is its last task


def cell_edges(n_windows: int, pool: int) -> list[int]:
    """Window `i` of `n` along an axis lies in cell `i * pool // n`."""
    return [-(-cell * n_windows // pool) for cell in range(pool + 1)]


class PooledEncoding:
    """Each thread has a session of its own, and takes whole tasks. So threads never wait for each other."""

    def __init__(
        self,
        layers: Sequence[TrainedLayer],
        preparation: PatchPreparation,
        stride: int,
        pool: int,
        precision: str,
        threads: int,
    ) -> None:
        self.layers, self.scaling, self.preparation = encoders(layers), layers[0].scaling, preparation
        self.stride, self.pool, self.threads = stride, pool, min(threads, available_cpus())
        self.n_units, self.width = len(self.layers[-1].bias), len(self.layers[0].weights)
        self.n_outputs = pool * pool * self.n_units
        if precision == "auto" and self.layers[0].weights.dtype == np.float64:
            precision = "float64"
        self.engine = choose_engine("auto", precision)
        self.precision = self._fastest_precision() if precision == "auto" else precision
        self.dtype = np.dtype(np.float64 if self.precision == "float64" else np.float32)
        self.steps = PreparationSteps(
            remove_mean=preparation.remove_mean,
            normalize_contrast=preparation.contrast_floor is not None,
            whiten=preparation.whitening is not None,
            squash=preparation.deviation is not None,
            floor=preparation.dtype == "uint8",
        )
        self.settings = {f"top_k{n}": float(layer.top_k) for n, layer in enumerate(self.layers)}
        self.settings |= {"width": self.width, "contrast_floor": preparation.contrast_floor or 0.0}
        self.settings |= {"gain": preparation.gain, "middle": preparation.middle}
        self.settings |= dict(zip(("lowest", "highest"), preparation.limits, strict=True))

    @property
    def may_round_to_8_bits(self) -> bool:
        """Every layer's input must have a known range."""
        return self.preparation.deviation is not None and all(layer.units.bounds for layer in self.layers[:-1])

    def stream(self, stacks: Iterable[np.ndarray]) -> Generator[np.ndarray, None, None]:
        """For each stack of images, (images, height, width, channels), its features: (images, cells x units)."""
        sessions = threading.local()

        def run(task: _Task) -> tuple[_Task, np.ndarray]:
            return task, self._sums(task.windows, vars(sessions))

        tasks = (task for stack in stacks for task in self._tasks(stack))
        with closing(map_ahead(run, tasks, self.threads, releases_gil=True)) as results:
            for task, sums in results:
                np.add(task.sums, sums * task.share, out=task.sums)
                if task.finishes is not None:
                    yield task.finishes

    def _fastest_precision(self) -> str:
        ladder = self.engine.ladder({"visible": self.width, "hidden": len(self.layers[0].bias)}, TASK_WINDOWS)
        return next(name for name in ladder if name != "int8" or self.may_round_to_8_bits)

    def _tasks(self, images: np.ndarray) -> Iterator[_Task]:
        side = self.preparation.sample_shape[0]
        windows = sliding_window_view(images, (side, side), (1, 2))[:, :: self.stride, :: self.stride]
        windows = np.moveaxis(windows, 3, -1)
        result = np.zeros((len(images), self.n_outputs), self.dtype)
        by_cell = result.reshape(len(images), self.pool**2, self.n_units)
        tasks: deque[_Task] = deque()
        spans = (pairwise(cell_edges(length, self.pool)) for length in windows.shape[1:3])
        for cell, ((top, bottom), (left, right)) in enumerate(product(*spans)):
            count = (bottom - top) * (right - left)
            together, lines = (N_SLOTS if count <= BATCH_ROWS else 1), max(1, TASK_WINDOWS // (right - left))
            for first, line in product(range(0, len(images), together), range(top, bottom, lines)):
                some = slice(first, first + together)
                own = windows[some, line : min(line + lines, bottom), left:right]
                tasks.append(_Task(own, by_cell[some, cell], 1 / count, None))
        tasks.append(tasks.pop()._replace(finishes=result))
        return iter(tasks)

    def _sums(self, windows: np.ndarray, sessions: dict[str, Session]) -> np.ndarray:
        """Of the codes of each image's windows. `sessions` are this thread's."""
        n_images, count = len(windows), windows.shape[1] * windows.shape[2]
        rows = self._rows(windows)
        batch_size, slots = (count, np.arange(n_images)) if n_images > 1 else (BATCH_ROWS, 0)
        key = f"of {batch_size}"
        session = sessions[key] = sessions.pop(key) if key in sessions else self._open(batch_size)  # now the newest
        if len(sessions) > KEPT_SESSIONS:
            sessions.pop(next(iter(sessions))).close()
        session.write("pooled", 0.0)
        session.run("step", {"data": rows}, None, Steps(settings={**self.settings, "slot": slots}))
        return session.read("pooled")[:n_images]

    def _rows(self, windows: np.ndarray) -> np.ndarray:
        """A copy that an engine can read."""
        line = windows.reshape(*windows.shape[:4], -1)  # NumPy copies a whole line of a window at once, as one value
        copied = np.ascontiguousarray(line.view((np.void, line.shape[-1] * line.itemsize)))
        rows = copied.view(windows.dtype).reshape(-1, self.width)
        if rows.dtype == np.uint8 or np.can_cast(rows.dtype, np.float32):
            return rows if rows.dtype == np.uint8 else rows.astype(np.float32, copy=False)
        # Faint detail on a large offset would lose its digits in float32.
        return rows - rows.mean(1, keepdims=True) if self.preparation.remove_mean else rows.astype(np.float64)

    def _open(self, batch_size: int) -> Session:
        architecture, preparation = architecture_of(self.layers), self.preparation
        plans = pooling_plans(self.steps, architecture, self.precision, self.engine.takes_unsigned_left())
        widths = [self.width, *(len(layer.bias) for layer in self.layers)]
        sizes = dict(zip(layer_axes(len(self.layers)), widths, strict=True)) | {PIXELS: self.width, SLOTS: N_SLOTS}
        session = self.engine(Job(plans, dict.fromkeys(plans, batch_size), sizes, self.precision, threads=1))

        scaling: Scaling = self.scaling
        low, high = np.sort([scaling.apply(np.full(self.width, end)) for end in preparation.limits], axis=0)
        values = {"factor": scaling.factor, "offset": scaling.offset, "low": low, "high": high}
        values |= {f"patch_{name}" if name == "centre" else name: each for name, each in preparation.arrays().items()}
        for n, layer in enumerate(self.layers):
            values |= {f"centre{n}": layer.centre, f"weights{n}": layer.weights, f"bias{n}": layer.bias}
        write_known(session, values | {"slot_numbers": np.arange(N_SLOTS)})
        if "prime" in plans:  # on a flat patch, which is prepared to about the mean
            flat = np.zeros((1, math.prod(preparation.sample_shape)), np.float32)
            session.run("prime", {"data": flat}, None, Steps(settings=self.settings))
        return session
