"""The native engine's session for sparse plans. Every matrix lies as one line for each unit."""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import cast

import numpy as np

from deeppre.engines.base import Job, Session, Steps
from deeppre.engines.native.instruction_sets import chosen
from deeppre.engines.native.layouts import ceil_div
from deeppre.engines.native.memory import allocate
from deeppre.engines.native.session import checked_rows, require_usable, run_batches
from deeppre.engines.native.sparse.binding import SparseBinding
from deeppre.engines.native.sparse.layout import PACKED, RUN, Storage, line_bytes
from deeppre.engines.native.team import MOST_THREADS
from deeppre.plan.graph import Node
from deeppre.plan.sparse import BALANCE, SparsePlan
from deeppre.threads import map_blocks

WORK_PER_THREAD = 2**22  # multiplications in a step; fewer do not pay for a thread's barriers
TRANSPOSED_AT_ONCE = 128  # features, which keeps both sides of a transposition in the cache


@cache
def _copying_plan(like: SparsePlan, matrices: tuple[Node, ...]) -> SparsePlan:
    """Storing a matrix makes its narrow copies."""
    return like.cut_alike({matrix: matrix for matrix in matrices})


class SparseSession(Session):
    """An output of picks takes two arrays of `k` columns: "<name>" for the values, and "<name>.units", of int32."""

    name = "native"
    is_sparse = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.plans = cast(Mapping[str, SparsePlan], job.plans)
        main, self.main = next(iter(self.plans.items()))
        self.storage, self.axes = Storage.of(chosen(), self.plans.values()), self.main.axes
        features, units = (job.sizes[axis] for axis in self.axes)
        self.threads = min(job.threads, MOST_THREADS)
        if not job.exact_threads:
            work = features * units * (job.batch_sizes[main] + RUN)
            self.threads = max(1, min(self.threads, work // WORK_PER_THREAD))

        isa, self.width = self.storage.isa, self.storage.width(features)
        self.padded_units = ceil_div(units, isa.panel) * isa.panel
        self.buffers: dict[Hashable, np.ndarray] = {}
        for node in self.variables.values():  # each apart, since a shared one outlives the rest
            self.buffers |= allocate({(node, "float32"): self._bytes_of(node, "float32")})
        copies: dict[Hashable, int] = {
            (node, kind): self._bytes_of(node, kind) for node, kinds in self.storage.copies for kind in kinds
        }
        self.buffers |= allocate({**copies, "spacing": 4 * self.padded_units, "correction": 4 * self.padded_units})
        self.buffers["correction"].view(np.float32)[units:] = -np.inf  # so that no padding is nominated
        self.bound: dict[SparsePlan, tuple[tuple[int, ...], SparseBinding]] = {}
        self.copies_are_stale = True

    @classmethod
    def precisions(cls) -> tuple[str, ...]:
        return tuple(chosen().multipliers)

    @classmethod
    def ladder(cls, sizes: Mapping[str, int], batch_size: int) -> tuple[str, ...]:
        return ("int8", "float32") if "int8" in cls.precisions() else ("float32",)

    def write(self, name: str, value: np.ndarray | float) -> None:
        self._copy(self.share(name), np.broadcast_to(value, self.shape_of(name)))
        self.copies_are_stale |= name == BALANCE or bool(self.storage.copies_of(self.variables[name]))

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(self.shape_of(name), np.float32) if out is None else out
        self._copy(out, self.share(name))
        return out

    def share(self, name: str) -> np.ndarray:
        node, values = self.variables[name], self.buffers[self.variables[name], "float32"].view(np.float32)
        if not node.is_matrix:
            return values[: self.shape_of(name)[0]]
        features, units = (self.job.sizes[axis] for axis in self.axes)
        lines = values.reshape(-1, self.width)[:units, :features]
        return lines if node.axes[0] == self.axes.units else lines.T

    def run(self, plan: str, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps) -> None:
        if self.copies_are_stale:
            matrices = tuple(node for node, _ in self.storage.copies)
            self._run(_copying_plan(self.main, matrices), 1, {}, np.zeros(1, np.int64), Steps())
            self.copies_are_stale = False
        self._run(self.plans[plan], self.job.batch_sizes[plan], arrays, order, steps)

    def _run(
        self, plan: SparsePlan, size: int, arrays: Mapping[str, np.ndarray], order: np.ndarray | None, steps: Steps
    ) -> None:
        order, n_rows, needed = checked_rows(arrays, order)
        if not n_rows:
            return
        scalars, keys = steps.tables(plan, n_rows, size)
        k, candidates, guard = 1, 1, 0
        if plan.top_k:  # the same in every step
            k, candidates, guard = (int(scalars[0, plan.scalars.index(node)]) for node in plan.top_k.args[4:])
            k, candidates = (min(max(each, 1), self.job.sizes[self.axes.units]) for each in (k, candidates))
        for node in plan.arrays:
            if node.op == "input":
                require_usable(node.attr, arrays[node.attr], needed, self.job.sizes[self.axes.features], False)
            elif node.op == "output":
                self._require_output(node, arrays, n_rows, k)

        counts = k, max(k, candidates), guard
        if plan not in self.bound or self.bound[plan][0] != counts:
            self.bound[plan] = (
                counts,
                SparseBinding(plan, self.storage, self.buffers, self.job, self.threads, size, *counts),
            )
        bound = self.bound[plan][1]
        run_batches(bound, size, n_rows, arrays, order, scalars, keys, bound.tuner)

    def _require_output(self, node: Node, arrays: Mapping[str, np.ndarray], n_rows: int, k: int) -> None:
        columns = self.job.sizes[self.axes.features] if self.axes.features in node.axes else 1
        if self.axes.units in node.axes:
            columns = k
            require_usable(node.attr, arrays[f"{node.attr}.units"].view(np.float32), n_rows, k, True)
        require_usable(node.attr, arrays[node.attr], n_rows, columns, True)

    def _bytes_of(self, node: Node, kind: str) -> int:
        features = self.job.sizes[self.axes.features]
        if kind == PACKED:
            return self.padded_units // self.storage.isa.lanes * self.storage.panel_bytes(features)
        if node.is_matrix:
            return self.job.sizes[self.axes.units] * line_bytes(self.width, kind)
        return 4 * (self.padded_units if self.axes.units in node.axes else self.width)

    def _copy(self, target: np.ndarray, source: np.ndarray) -> None:
        if target.ndim < 2:
            target[...] = source
            return
        if len(target) != self.job.sizes[self.axes.units]:
            target, source = target.T, source.T

        def copy(units: slice) -> None:
            for first in range(0, target.shape[1], TRANSPOSED_AT_ONCE):
                features = slice(first, first + TRANSPOSED_AT_ONCE)
                target[units, features] = source[units, features]

        map_blocks(copy, target.shape, self.job.threads)
