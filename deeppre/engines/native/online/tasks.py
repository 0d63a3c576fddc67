"""What each thread does in a step, and the order in which partial sums are added.

Every block of an owned axis has its own partial sum, and these are added in pairs up a fixed binary tree. A thread adds
up the subtrees that lie within its own blocks; after a barrier, the rest of the tree is added from those.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from deeppre.engines.native.layouts import ceil_div
from deeppre.engines.native.online.costs import MOST_READERS
from deeppre.engines.native.online.lowering import Level, Sweep
from deeppre.engines.native.online.memory import Memory
from deeppre.engines.native.table import BARRIER

TaskWords = tuple[int, ...]  # a kernel's address, and its arguments


@dataclass(frozen=True)
class OnlineTasks:
    memory: Memory
    kernels: Mapping[Hashable, int]  # of each rounding, sweep and epilogue, and of "fetch", "add" and "copy"
    sizes: Mapping[str, int]  # with the rows of this batch

    def of_step(self, thread: int) -> list[TaskWords]:
        levels = self.memory.lowering.levels
        return [(self.kernels["fetch"],), *(task for level in levels for task in self._level(level, thread))]

    def of_ending(self, thread: int) -> list[TaskWords]:
        """The updates that still wait after a call's last step. Nothing reads the products that are made with them."""
        late = (sweep for sweep in self.memory.lowering.sweeps if sweep.late)
        return [self._sweep(sweep, self.memory.blocks_of(thread), 0) for sweep in late]

    def of_claiming(self, thread: int) -> list[TaskWords]:
        """Copying its weights onto themselves, before anything else touches them, puts them on its NUMA node."""
        spans = (self.memory.span(node, thread) for node in self.memory.lowering.weights)
        return [(self.kernels["copy"], span.start, span.start, len(span)) for span in spans]

    def _level(self, level: Level, thread: int) -> Iterator[TaskWords]:
        memory, blocks = self.memory, self.memory.blocks_of(thread)
        partial = [sweep for sweep in level.sweeps if sweep.partial]
        for rounding in level.roundings:
            yield self.kernels[rounding], *self._columns(rounding.node.axes[1], thread)
        for sweep in level.sweeps:
            if sweep.partial:
                for subtree in memory.subtrees(thread):
                    yield from self._own_sum(sweep, thread, subtree, memory.slot_of(subtree), memory.spare_slot)
            else:
                yield self._sweep(sweep, blocks, 0)
        if partial and memory.threads > 1:
            yield (BARRIER,)
            yield from (task for sweep in partial for task in self._common_sum(sweep, thread))
        if partial and memory.threads > MOST_READERS:
            yield (BARRIER,)
            yield from (task for sweep in partial for task in self._collect(sweep, thread))
        for stage in level.epilogues:
            yield self.kernels[stage], *self._columns(stage.axes[1], thread)

    def _columns(self, axis: str | None, thread: int) -> tuple[int, int]:
        if axis and axis in self.memory.lowering.owned:
            return self.memory.units(axis, self.memory.blocks_of(thread))
        return 0, self.sizes[axis] if axis else 1

    def _sweep(self, sweep: Sweep, blocks: range, slot: int) -> TaskWords:
        result = self.memory.offset(sweep.term, slot) if sweep.term else 0
        return self.kernels[sweep], *self.memory.units(sweep.owned, blocks), result

    def _own_sum(self, sweep: Sweep, thread: int, blocks: range, slot: int, spare: int) -> Iterator[TaskWords]:
        if len(blocks) == 1:
            yield self._sweep(sweep, blocks, slot)
            return
        for n, half in enumerate(_halves(blocks)):
            yield from self._own_sum(sweep, thread, half, spare + n, spare + n)
        places = (self.memory.address(thread, sweep.term, n) for n in (slot, spare, spare + 1))
        yield self.kernels["add"], *places, self._share(sweep, None).stop

    def _common_sum(self, sweep: Sweep, thread: int) -> list[TaskWords]:
        """The whole of the sum into slot 0, or among many threads, this one's share of it."""
        memory, tasks = self.memory, []
        share = self._share(sweep, thread if memory.threads > MOST_READERS else None)

        def add_up(blocks: range, slot: int, spare: int) -> int:
            if blocks in memory.owners:
                return memory.address(memory.owners[blocks], sweep.term, memory.slot_of(blocks)) + share.start
            parts = [add_up(half, spare + n, spare + n) for n, half in enumerate(_halves(blocks))]
            target = memory.address(thread, sweep.term, slot) + share.start
            tasks.append((self.kernels["add"], target, *parts, len(share)))
            return target

        add_up(range(memory.blocks), 0, memory.spare_slot)
        return tasks if share else []

    def _collect(self, sweep: Sweep, thread: int) -> Iterator[TaskWords]:
        for other in range(self.memory.threads):
            if other != thread and (share := self._share(sweep, other)):
                target, source = (self.memory.address(t, sweep.term, 0) + share.start for t in (thread, other))
                yield self.kernels["copy"], target, source, len(share)

    def _share(self, sweep: Sweep, thread: int | None) -> range:
        """The bytes of a partial sum that a thread adds up for the others, in whole cache lines; or all of them."""
        assert sweep.term
        total = self.sizes[str(sweep.term.axes[0])] * self.memory.stride(sweep.shared)
        if thread is None:
            return range(total)
        threads = self.memory.threads
        edges = (min(total, ceil_div(total, 64) * n // threads * 64) for n in (thread, thread + 1))
        return range(*edges)


def _halves(blocks: range) -> tuple[range, range]:
    return blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
