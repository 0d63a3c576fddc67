"""What the reference and MKL engines share: plain arrays in the host's memory, and a loop over steps in Python."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from deeppre.engines.base import Job, Session, Steps
from deeppre.plan.graph import ROWS, Axes, Node, copy
from deeppre.plan.random_numbers import FRACTION_BITS, random_bits
from deeppre.plan.stages import Stage

PIECE = 1 << 15  # values worked on at a time, which keeps NumPy's own temporaries small and in cache


@dataclass
class HostBatch:
    """What changes from step to step."""

    plan: str
    arrays: Mapping[str, np.ndarray]
    start: int
    indices: np.ndarray  # of its rows in the inputs
    scalars: dict[Node, np.floating]
    key: np.ndarray  # shape (1, 1)

    def trim(self, array: np.ndarray, axes: Axes) -> np.ndarray:
        """The part of a buffer that a short batch fills."""
        rows = slice(len(self.indices))
        if axes[0] == ROWS:
            return array[rows]
        return array[:, rows] if axes[1] == ROWS else array


class HostSession(Session):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.state = {name: np.zeros(job.shape(node.axes), self.dtype) for name, node in self.variables.items()}
        self.stages = {name: [_loads_before_stores(stage) for stage in plan.stages] for name, plan in job.plans.items()}
        self.buffers: dict[str, dict[Node, np.ndarray]] = {name: {} for name in job.plans}
        for name, plan in job.plans.items():
            self._allocate(name, plan.arrays)
            for stage in plan.stages:
                self._allocate(name, (*stage.products, *stage.selections, *stage.softmaxes, *stage.reductions))
                self._allocate(name, (reduction.args[0] for reduction in stage.reductions))

    def write(self, name: str, value: np.ndarray | float) -> None:
        self.state[name][...] = value

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(self.shape_of(name), self.dtype) if out is None else out
        out[...] = self.state[name].reshape(out.shape)
        return out

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        order = np.arange(len(next(iter(arrays.values())))) if order is None else order
        size = self.job.batch_sizes[plan]
        scalars, keys = steps.tables(self.job.plans[plan], len(order), size)
        with np.errstate(all="ignore"):  # a run that diverges is reported once, by whoever trains
            for n, start in enumerate(range(0, len(order), size)):
                values = dict(zip(self.job.plans[plan].scalars, scalars[n].astype(self.dtype), strict=True))
                self._step(HostBatch(plan, arrays, start, order[start : start + size], values, keys[n : n + 1, None]))

    def _step(self, batch: HostBatch) -> None:
        for node in self.job.plans[batch.plan].arrays:
            if node.op == "input":
                self._gather(batch.arrays[node.attr], batch.indices, self._value(node, batch))
        for stage in self.stages[batch.plan]:
            for selection in stage.selections:
                self._select(selection, batch)
            for node in stage.softmaxes:
                self._softmax(node, batch)
            self._run_stage(stage, batch)

    @abstractmethod
    def _run_stage(self, stage: Stage, batch: HostBatch) -> None: ...

    def _allocate(self, plan: str, nodes: Iterable[Node], in_pieces: bool = False) -> None:
        """Give a buffer to each of these values that lacks one: a whole one, or room for one piece."""
        for node in nodes:
            if node.op == "variable":
                self.buffers[plan][node] = self.state[node.attr]
            elif node.op != "output" and node not in self.buffers[plan]:
                rows, columns = self.job.shape(node.axes, plan)
                rows = min(rows, _piece_height(columns)) if in_pieces else rows
                self.buffers[plan][node] = np.zeros((rows, columns), self.dtype)

    def _value(self, node: Node, batch: HostBatch) -> np.ndarray:
        if node.on_host:
            return np.asarray(node.attr if node.op == "constant" else batch.scalars[node], self.dtype)
        if node.op == "transpose":
            return self._value(node.args[0], batch).T
        if node.op == "output":
            return batch.arrays[node.attr][batch.start : batch.start + len(batch.indices)]
        return batch.trim(self.buffers[batch.plan][node], node.axes)

    def _gather(self, source: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
        for rows in row_slices(*out.shape):
            out[rows] = source[indices[rows]]

    def _select(self, node: Node, batch: HostBatch) -> None:
        values, k, out = (self._value(each, batch) for each in (*node.args, node))
        place = values.shape[1] - int(np.clip(k, 1, values.shape[1]))
        for rows in row_slices(*values.shape):
            out[0, rows] = np.partition(values[rows], place)[:, place]

    def _softmax(self, node: Node, batch: HostBatch) -> None:
        logits, out, sizes = self._value(node.args[0], batch), self._value(node, batch), np.array(node.attr.sizes)
        starts = sizes.cumsum() - sizes
        for rows in row_slices(*out.shape):
            weights = np.exp(logits[rows] - np.maximum.reduceat(logits[rows], starts, 1).repeat(sizes, 1), dtype=float)
            shares = weights / np.add.reduceat(weights, starts, 1).repeat(sizes, 1)
            if node.op == "softmax":
                out[rows] = shares
                continue
            numbers = np.arange(len(out), dtype=np.uint32)[rows, None]
            draws = random_bits("uniform", node.attr.stream, batch.key, numbers, starts.astype(np.uint32))
            # The running sum reaches n at the start of group n.
            passed = shares.cumsum(1) <= (np.arange(len(sizes)) + draws / 2**FRACTION_BITS).repeat(sizes, 1)
            chosen = np.minimum(np.add.reduceat(passed, starts, 1, int), sizes - 1)
            out[rows] = np.arange(out.shape[1]) == (starts + chosen).repeat(sizes, 1)

    def _reduce(self, node: Node, batch: HostBatch) -> None:
        getattr(np, node.op)(self._value(node.args[0], batch), axis=node.attr, out=self._value(node, batch)[0])

    def _store(self, stores: Mapping[Node, Node], batch: HostBatch) -> None:
        for target, value in stores.items():
            if target is not value:
                self._value(target, batch)[...] = self._value(value, batch)


def oriented(product: Node, term: tuple[Node, Node], left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Views of a term's operands that multiply as `left @ right`."""
    if product.summed_position(term[0]) == 0:
        left = left.T
    if product.summed_position(term[1]) == 1:
        right = right.T
    return left, right


def row_slices(height: int, width: int) -> list[slice]:
    return [slice(start, start + _piece_height(width)) for start in range(0, height, _piece_height(width))]


def _piece_height(width: int) -> int:
    return max(1, PIECE // width)


def _loads_before_stores(stage: Stage) -> Stage:
    """Whole arrays are stored one after another, so a variable that moves to another and changes is copied first."""
    copies = {v: copy(v) for v in stage.stores.values() if v.op == "variable" and v in stage.stores}
    stores = {target: copies.get(value, value) for target, value in stage.stores.items()}
    return replace(stage, nodes=[*stage.nodes, *copies.values()], stores=stores)
