"""How a level's stages are cut into tiles: a fixed rule of shapes and chip, never a timing, so that a seed repeats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from deeppre.engines.cuda.layout import NARROWEST_TILE, DeviceLayout, ceil_div, padded
from deeppre.plan.stages import Stage

LONG_SUM = 2048  # shorter sums do not repay splitting
SHORTEST_SHARE, MOST_SHARES = 512, 8
SELECTED_ROWS = 4  # whose k-th largest values one program finds
SPARE_SHARED_BYTES = 3072  # for barriers and reductions


@dataclass(frozen=True)
class Chip:
    architecture: int  # 90 for compute capability 9.0
    multiprocessors: int
    shared_bytes: int  # the most for one program

    @property
    def is_hopper_or_later(self) -> bool:
        """It has TMA, and can start a kernel while the one before ends."""
        return self.architecture >= 90


H100 = Chip(90, 132, 232448)  # the rule was fitted on this one


@dataclass(frozen=True)
class Tile:
    """The part of a stage that one program computes."""

    rows: int
    columns: int
    depth: int = 128  # terms of a product's sum that are loaded at a time
    buffers: int = 4  # how many such loads are in flight: Triton's `num_stages`
    warps: int = 4
    split: int = 1  # split-K: the last of these programs to finish adds their shares, in order, and runs the epilogue
    pieces: int = 1  # the epilogue runs on this many strips in turn, which saves registers
    tma: bool = False  # operands come through the Tensor Memory Accelerator
    transposed: bool = False  # it is computed transposed: column sums then stay within threads, and 16 rows are enough
    registers: int | None = None  # a cap, which lets two programs share a multiprocessor

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns


def _sums(layout: DeviceLayout, stage: Stage) -> list[int]:
    """The length of the sum in each term of each product."""
    return [layout.size(left.axes)[p.summed_position(left)] for p in stage.products for left, _ in p.terms]


def level_tile(layout: DeviceLayout, stages: Sequence[Stage], chip: Chip) -> Tile:
    """The largest tile that still gives every multiprocessor work."""
    stages = [stage for stage in stages if stage.products]
    if not stages:
        return Tile(16, 64)
    length = max(sum(_sums(layout, stage)) for stage in stages)

    def waves(rows: int, columns: int) -> float:
        sizes = (layout.size(stage.axes) for stage in stages)
        return sum(ceil_div(height, rows) * ceil_div(width, columns) for height, width in sizes) / chip.multiprocessors

    def with_split_k(tile: Tile) -> Tile:
        if length < LONG_SUM:
            return tile
        split = min(int(1 / waves(*tile.shape)), length // SHORTEST_SHARE, MOST_SHARES)
        return replace(tile, split=max(1, split))

    if any(product.attr == "float32" for stage in stages for product in stage.products):
        return Tile(64, 64, 16, 3) if waves(64, 64) >= 1 else with_split_k(Tile(32, 32, 32, 3))
    # Two such programs fit on a multiprocessor, so one's epilogue runs beside the other's products.
    pairs = waves(128, 128) / 2
    if pairs / math.ceil(pairs) >= 0.85:
        return Tile(128, 128, 64, 3, 8, pieces=4, tma=True, transposed=True, registers=128)
    if length >= 4 * LONG_SUM and 0.2 < waves(128, 128) <= 1:
        return with_split_k(Tile(128, 128, 64, 6, 8, pieces=2, tma=True))
    if waves(64, 128) > 1:
        heavy_epilogue = any(node.is_matrix for stage in stages for node in stage.loads)
        buffers, warps = (4, 8) if heavy_epilogue else (3, 4)
        return Tile(64, 128, 64, buffers, warps, tma=True, transposed=True)
    if waves(128, 64) > 0.6:
        return Tile(128, 64, 128, 4, 8, tma=True)
    if length >= 4 * LONG_SUM:
        return with_split_k(Tile(64, 64, 128, 6, tma=True))
    if waves(64, 32) > 1:
        return Tile(64, 32, 128, 4)
    if waves(64, 32) > 0.6:
        return Tile(64, 32, 256, 4, tma=True) if length >= LONG_SUM else Tile(64, 32, 128, 8)
    return with_split_k(Tile(16, 64, 128, 8, transposed=True))


def stage_tile(layout: DeviceLayout, stage: Stage, level: Tile, chip: Chip) -> Tile:
    """The level's tile, made to fit this stage's padding and the chip's shared memory."""
    height, width = layout.extent(stage.axes)
    if not stage.products:
        if stage.is_matrix:
            rows, columns = 2 * level.warps, 256
        else:
            rows, columns = 1, SELECTED_ROWS if stage.selections else 32
        return Tile(min(rows, height), min(columns, width), warps=level.warps, registers=level.registers)
    rows, columns, sums = min(level.rows, height), min(level.columns, width), _sums(layout, stage)
    terms = max(len(product.terms) for product in stage.products)  # they share a loop
    depth = level.depth // 2 if terms > 1 else level.depth
    depth = min(max(NARROWEST_TILE, depth), *map(padded, sums))
    split = level.split
    while any(ceil_div(size, depth * split) * depth * split > padded(size) for size in sums):
        split -= 1
    item_bytes = 4 if any(product.attr == "float32" for product in stage.products) else 2
    room = (chip.shared_bytes - SPARE_SHARED_BYTES) // ((rows + columns) * depth * terms * item_bytes)
    return replace(
        level,
        rows=rows,
        columns=columns,
        depth=depth,
        buffers=min(level.buffers, room),
        split=split,
        pieces=min(level.pieces, (rows if level.transposed else columns) // NARROWEST_TILE),
        tma=level.tma and chip.is_hopper_or_later,
    )
