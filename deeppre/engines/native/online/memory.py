"""Where an online plan's values lie: the weights once, and everything else in each thread's own buffers."""

from collections.abc import Hashable, Mapping
from functools import cached_property

import numpy as np

from deeppre.engines.base import shape_of
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import ceil_div
from deeppre.engines.native.memory import ALIGNMENT, address, allocate
from deeppre.engines.native.online.lowering import Lowering
from deeppre.plan.graph import Node

PAGE = 4096  # prefetchers stop at its end, so no thread's buffers are pulled into another's cache


class Memory:
    """A partial sum's buffer is a row of slots: the finished sum, those that other threads read, and spare ones."""

    def __init__(
        self, isa: InstructionSet, lowering: Lowering, sizes: Mapping[str, int], blocks: int, threads: int
    ) -> None:
        self.isa, self.lowering, self.sizes, self.blocks, self.threads = isa, lowering, sizes, blocks, threads
        self.spare_slot = 1 + max(len(self.subtrees(thread)) for thread in range(threads))
        partial = {sweep.term for sweep in lowering.sweeps if sweep.partial}
        self.starts: dict[Hashable, int] = {}
        end = self.odd_offset = 0
        for key in sorted(lowering.private, key=lambda key: key in lowering.alternating):
            length = self._bytes(key) * (self.spare_slot + blocks.bit_length() if key in partial else 1)
            self.starts[key], end = end, end + length
            if key in lowering.alternating:
                self.odd_offset += length
        self.thread_bytes = ceil_div(end + self.odd_offset, PAGE) * PAGE
        lengths: dict[Hashable, int] = {"threads": threads * self.thread_bytes}
        lengths |= {node: self._strips(node) * isa.tile_rows * self._row_bytes(node) for node in lowering.weights}
        self.buffers = allocate(lengths)
        self.base = address(self.buffers["threads"])
        for node in lowering.plan.arrays:
            if not node.is_matrix:  # a vector is padded with ones
                width = shape_of(node.axes, sizes)[1]
                self._copies(node)[..., width:] = 1
                if node in lowering.alternating:
                    self._copies(node, self.odd_offset)[..., width:] = 1

    def stride(self, axis: str | None) -> int:
        """The bytes between rows: an odd number of vectors, so that rows do not compete for cache sets."""
        group = self.isa.multipliers[self.lowering.precision].group  # a sweep takes this many vectors at a time
        return (ceil_div(self.sizes[axis] if axis else 1, group * self.isa.lanes) * group | 1) * self.isa.lanes * 4

    def offset(self, key: Hashable, slot: int = 0) -> int:
        return self.starts[key] + slot * self._bytes(key)

    def address(self, thread: int, key: Hashable, slot: int) -> int:
        return self.base + thread * self.thread_bytes + self.offset(key, slot)

    def blocks_of(self, thread: int) -> range:
        return range(self.blocks * thread // self.threads, self.blocks * (thread + 1) // self.threads)

    def units(self, axis: str, blocks: range) -> tuple[int, int]:
        """The first and the end of these blocks along an owned axis. Blocks are whole vectors, and may be empty."""
        size, lanes = self.sizes[axis], self.isa.lanes
        first, end = (ceil_div(size, lanes) * n // self.blocks * lanes for n in (blocks.start, blocks.stop))
        return first, min(end, size)

    def span(self, node: Node, thread: int) -> range:
        """The addresses of a thread's part of some weights."""
        first, end = self.units(self.lowering.sides(node.axes)[0], self.blocks_of(thread))
        start = address(self.buffers[node])
        return range(start + first * self._row_bytes(node), start + end * self._row_bytes(node))

    def subtrees(self, thread: int) -> list[range]:
        """A thread's blocks as the fewest whole branches of the tree of sums."""
        own, found = self.blocks_of(thread), []
        while own:
            alignment = own.start & -own.start or self.blocks  # the largest power of two that divides the start
            length = min(alignment, 1 << (len(own).bit_length() - 1))
            found.append(own[:length])
            own = own[length:]
        return found

    @cached_property
    def owners(self) -> dict[range, int]:
        return {subtree: thread for thread in range(self.threads) for subtree in self.subtrees(thread)}

    def slot_of(self, subtree: range) -> int:
        return 0 if self.threads == 1 else 1 + self.subtrees(self.owners[subtree]).index(subtree)

    def write(self, node: Node, value: np.ndarray | float) -> None:
        height, width = shape_of(node.axes, self.sizes)
        if node not in self.lowering.weights:
            self._copies(node)[..., :width] = value
            return
        for tiles, part in self._parts(node, np.broadcast_to(value, (height, width))):
            tiles[...] = part

    def read(self, node: Node, out: np.ndarray) -> None:
        out, axis = out.reshape(shape_of(node.axes, self.sizes)), node.axes[1]
        if node in self.lowering.weights:
            for tiles, part in self._parts(node, out):
                part[...] = tiles
        elif axis in self.lowering.owned:
            for thread, copy in enumerate(self._copies(node)):
                own = slice(*self.units(axis, self.blocks_of(thread)))
                out[:, own] = copy[:, own]
        else:
            out[...] = self._copies(node)[0, :, : out.shape[1]]

    def _parts(self, node: Node, matrix: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Matching views of the stored weights and of a plain matrix: the whole tiles, and those along the edges."""
        matrix = matrix if node.axes[0] in self.lowering.owned else matrix.T
        tile = self.isa.tile_rows, self.isa.lanes
        stored = self.buffers[node].view(np.float32).reshape(self._strips(node), -1, *tile).transpose(0, 2, 1, 3)
        parts = []
        for strips, units, rows in _runs(matrix.shape[0], tile[0]):
            for vectors, lanes, columns in _runs(matrix.shape[1], tile[1]):
                tiles = stored[strips, units, vectors, lanes]
                parts.append((tiles, matrix[rows, columns].reshape(tiles.shape)))  # splitting axes never copies
        return parts

    def _copies(self, node: Node, shift: int = 0) -> np.ndarray:
        """threads x rows x padded columns."""
        height, stride = shape_of(node.axes, self.sizes)[0], self.stride(node.axes[1])
        own = self.buffers["threads"].reshape(self.threads, -1)[:, self.starts[node] + shift :][:, : height * stride]
        return own.view(np.float32).reshape(self.threads, height, -1)

    def _bytes(self, key: Hashable) -> int:
        axes = self.lowering.private[key]
        return ceil_div(shape_of(axes, self.sizes)[0] * self.stride(axes[1]), ALIGNMENT) * ALIGNMENT

    def _strips(self, node: Node) -> int:
        return ceil_div(self.sizes[self.lowering.sides(node.axes)[0]], self.isa.tile_rows)

    def _row_bytes(self, node: Node) -> int:
        return self.stride(self.lowering.sides(node.axes)[1])


def _runs(size: int, piece: int) -> list[tuple[slice, slice, slice]]:
    """The whole pieces of an axis, and then its last: which pieces, how much of each, and which values."""
    whole, rest = divmod(size, piece)
    last = [(slice(whole, whole + 1), slice(rest), slice(size - rest, size))]
    return [(slice(whole), slice(piece), slice(size - rest)), *(last if rest else [])]
