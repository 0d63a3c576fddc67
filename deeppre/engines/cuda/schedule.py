"""Group a plan's stages into kernels: one for each level, since launches are what a small batch costs."""

import math
from dataclasses import dataclass
from itertools import groupby

from deeppre.engines.cuda import tiles
from deeppre.engines.cuda.layout import Buffer, DeviceLayout, ceil_div
from deeppre.engines.cuda.tiles import Chip, Tile
from deeppre.plan.graph import Node
from deeppre.plan.stages import Stage

MERGED_VALUES = 2**21  # a larger batch is prepared by a kernel of its own, which fits more programs on a multiprocessor


@dataclass(frozen=True, eq=False)
class TiledStage:
    """A stage's share of a kernel."""

    stage: Stage
    tile: Tile
    grid: tuple[int, int]  # tiles down and across

    @property
    def programs(self) -> int:
        return self.grid[0] * self.grid[1] * self.tile.split


@dataclass(frozen=True, eq=False)
class Launch:
    """One kernel. Its last programs, `ahead`, prepare the next step's batch."""

    parts: tuple[TiledStage, ...]
    ahead: tuple[TiledStage, ...] = ()

    def programs(self, last_step: bool) -> int:
        return sum(part.programs for part in self.parts + (() if last_step else self.ahead))


class LaunchSchedule:
    """`opening` runs once, and then `step` for each step.

    The stages that only gather and scale a batch depend on no earlier step. They run beside the end of the step before
    their own, so what they store (`alternating`) exists twice, for even and for odd steps.
    """

    def __init__(self, layout: DeviceLayout, chip: Chip) -> None:
        self.layout, self.chip = layout, chip
        stages = layout.plan.stages
        self.written = {target for stage in stages for target in stage.stores}
        early = [stage for stage in stages if self._only_prepares(stage)]
        self.alternating = {target for stage in early for target in stage.stores}
        rest = (stage for stage in stages if stage not in early)
        self.step = [Launch(self._parts(list(level))) for _, level in groupby(rest, lambda stage: stage.level)]
        self.opening = [Launch(self._parts(early))] if early else []
        if early and sum(math.prod(layout.size(stage.axes)) for stage in early) <= MERGED_VALUES:
            last = self.step.pop().parts
            self.step.append(Launch(last, self._parts(early, last[0].tile)))
        elif early:
            self.step.append(Launch((), self._parts(early)))
        self._parts_of = {r: part for launch in self.step for part in launch.parts for r in part.stage.reductions}

    def partial(self, reduction: Node) -> Buffer:
        part = self._parts_of[reduction]
        count = part.grid[reduction.attr]
        cut_axis = 0 if part.tile.transposed else 1
        if reduction.attr == cut_axis:  # each strip of the epilogue has a partial result of its own
            count *= part.tile.pieces
        return Buffer("partial", reduction, "float32", (count, self.layout.extent(reduction.axes)[1]))

    def _only_prepares(self, stage: Stage) -> bool:
        temporaries = all(target.op not in ("variable", "output") for target in stage.stores)
        changing = {node for node in stage.reads & self.written if node not in stage.stores}
        return stage.level == 0 and temporaries and not (changing or stage.products or stage.reductions)

    def _parts(self, stages: list[Stage], level: Tile | None = None) -> tuple[TiledStage, ...]:
        """Products go first, so that the short stages fill the gaps that they leave."""
        level = level or tiles.level_tile(self.layout, stages, self.chip)
        parts = []
        for stage in sorted(stages, key=lambda stage: not stage.products):
            tile = tiles.stage_tile(self.layout, stage, level, self.chip)
            rows, columns = self.layout.size(stage.axes)
            parts.append(TiledStage(stage, tile, (ceil_div(rows, tile.rows), ceil_div(columns, tile.columns))))
        return tuple(parts)
