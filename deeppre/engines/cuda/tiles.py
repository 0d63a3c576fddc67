"""How a level's stages are cut into tiles: a fixed rule of their shapes, so that a seed repeats on any day."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from deeppre.engines.cuda.layout import Layout, ceil_div, padded
from deeppre.plan.stages import Stage

PROCESSORS = 132  # of an H100, on which the rule was fitted


@dataclass(frozen=True)
class Tile:
    """The part of a stage that one program computes."""

    rows: int
    columns: int
    depth: int = 64  # terms of a product's sum that are loaded at a time
    buffers: int = 4  # how many such loads are in flight
    warps: int = 4
    split: int = 1  # programs that share the sum; the last to finish adds the shares, in order, and runs the tail
    pieces: int = 1  # the tail runs on this many strips of columns in turn, which saves registers
    bulk: bool = False  # operands come through tensor descriptors, which Hopper's copy engine serves
    lanes: int = 1
    registers: int | None = None
    early: bool = True


def summed_sizes(layout: Layout, stage: Stage) -> list[int]:
    """The length of the sum in each term of each product."""
    return [layout.size(left.axes)[p.summed_position(left)] for p in stage.products for left, _ in p.terms]


def level_tile(layout: Layout, stages: Sequence[Stage]) -> Tile:
    """The tile for the products of one kernel."""
    multiplying = [stage for stage in stages if stage.products]
    if not multiplying:
        return Tile(16, 128)
    if any(product.attr == "float32" for stage in multiplying for product in stage.products):
        return Tile(32, 64, 32, 3)
    return Tile(32, 32, 128, 4)


def stage_tile(layout: Layout, stage: Stage, level: Tile) -> Tile:
    """The level's tile, made to fit this stage."""
    if not stage.products:
        rows = 2 * level.warps if stage.is_matrix else 1
        level = Tile(rows, 256 if stage.is_matrix else 32, warps=level.warps)
    rows, columns = layout.extent(stage.axes)
    sums = summed_sizes(layout, stage)
    depth, split = min([level.depth, *map(padded, sums)]), level.split
    while any(ceil_div(size, depth * split) * depth * split > padded(size) for size in sums):
        split -= 1
    columns = min(level.columns, columns)
    pieces = min(level.pieces, ceil_div(columns, 16))
    lanes = level.lanes if depth >= 16 * level.lanes else 1
    return replace(level, rows=min(level.rows, rows), columns=columns, depth=depth, split=split, pieces=pieces, lanes=lanes)
