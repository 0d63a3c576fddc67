"""A model of a small batch's step, in cycles, online and on the general path. No clock is read.

The path, the owned axes and the blocks all change how sums are rounded. So they are chosen from the shape alone, as
what does best over a range of machines, and only the number of threads follows the machine at hand.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from deeppre.engines.base import shape_of
from deeppre.engines.native.blocking import depth_of
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import ceil_div
from deeppre.engines.native.online.lowering import MOST_ROWS, Lowering, Sweep, lowerings
from deeppre.plan.graph import RANDOM_OPS, Axes
from deeppre.plan.stages import Plan, Stage

# For each vector. These were fitted to one core's times for both models, with widths from 20 to 2048.
OPERATION, MULTIPLY_ADD, LOAD, STORE, ROUNDING = 0.25, 0.51, 0.7, 1.0, 0.5
ROW_ROUNDING, BLOCK = 3.0, 5.0  # a pass that rounds rows; clearing a block's partial sum, and adding it to the rest
LONG_OPERATIONS = {"divide": 12, "sqrt": 16, "inverse_sqrt": 6}
LONG_OPERATIONS |= dict.fromkeys(("sigmoid", "exp", "log", *RANDOM_OPS), 28)
SELECTION_PASSES = 16  # over a row, at a cycle a value
ALONG_LANES = 3.5  # to finish a sum that ran along the lanes, for each row and unit
PACKING, LEAST_DEPTH = 6.0, 4  # on the general path: keeping both layouts of the weights, and the rows of a tile
STAGE = 60  # and what any of its stages costs to begin
# For threads.
BARRIER_CYCLES = 2000  # each round of a barrier, with the wait for the slowest thread
FOREIGN_VECTOR = 50  # to read one that another core wrote, which must then take it back; twice this with no L3 shared
MOST_READERS = 3  # more threads than this each add up a share of the partial sums, and then meet again
MACHINES = (1, 2, 4, 16, 64)  # their cores
MOST_LOSS = 1.1  # no gain on many cores excuses being slower than this on one


@dataclass(frozen=True)
class Strategy:
    """One way to run a plan online."""

    isa: InstructionSet
    lowering: Lowering
    sizes: Mapping[str, int]
    blocks: int  # that each owned axis is cut into: a power of two, and the most threads that can take part

    def useful_threads(self, most: int) -> int:
        return min(range(1, min(most, self.blocks) + 1), key=self.cycles)

    def cycles(self, threads: int) -> float:
        divided, repeated, exchanged = self._work
        barriers, copies = (1, threads - 1) if threads <= MOST_READERS else (2, 2)
        barriers *= sum(any(sweep.partial for sweep in level.sweeps) for level in self.lowering.levels)
        own = divided * ceil_div(self.blocks, threads) / self.blocks + repeated
        return own + barriers * (threads - 1).bit_length() * BARRIER_CYCLES + copies * exchanged * FOREIGN_VECTOR

    @cached_property
    def _work(self) -> tuple[float, float, int]:
        """The cycles that the threads divide among them, those that each spends, and the vectors that they exchange."""
        lowering, vectors = self.lowering, partial(_vectors, self.isa, self.sizes)
        exchanged = sum(vectors(sweep.term.axes) for sweep in lowering.sweeps if sweep.term and sweep.partial)
        divided = sum(map(self._sweep, lowering.sweeps)) + (self.blocks - 1) * exchanged * BLOCK
        repeated = 0.0
        passes = [(stage.axes, _epilogue(stage, self.sizes)) for stage in lowering.epilogues]
        passes += [(rounding.node.axes, ROW_ROUNDING) for rounding in lowering.roundings]
        for axes, cycles in passes:
            if axes[1] in lowering.owned:
                divided += vectors(axes) * cycles
            else:
                repeated += vectors(axes) * cycles
        return divided, repeated, exchanged

    def _sweep(self, sweep: Sweep) -> float:
        group = self.isa.multipliers[self.lowering.precision].group
        each, finish = LOAD, 0.0
        if sweep.update:
            each = _epilogue(sweep.update, self.sizes) + _depth(self.isa, sweep.update, self.sizes) * MULTIPLY_ADD
        if sweep.term:
            rows = shape_of(sweep.term.axes, self.sizes)[0]
            each += rows / group * MULTIPLY_ADD + (ROUNDING if group > 1 else 0)
            finish = rows * (LOAD if sweep.partial else ALONG_LANES)
        units = ceil_div(self.sizes[sweep.owned], self.isa.tile_rows) * self.isa.tile_rows
        return units * (ceil_div(self.sizes[sweep.shared], group * self.isa.lanes) * group * each + finish)


def general_cycles(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int], threads: int) -> float:
    """The general path divides all its work, but its threads meet at every level, and exchange every operand."""
    long, work, exchanged = lowerings(plan)[0].long, 0.0, 0
    for stage in plan.stages:
        rows, vectors = shape_of(stage.axes, sizes)[0], _vectors(isa, sizes, stage.axes)
        work += vectors * _depth(isa, stage, sizes) * MULTIPLY_ADD * max(1, LEAST_DEPTH / rows)
        work += vectors * (_epilogue(stage, sizes) + (PACKING if stage.is_matrix else 0))
        exchanged += sum(_vectors(isa, sizes, node.axes) for node in stage.operands if node.axes[0] not in long)
    barriers = len({stage.level for stage in plan.stages}) * (threads - 1).bit_length()
    exchanging = exchanged * FOREIGN_VECTOR / 2 if threads > 1 else 0
    return work / threads + len(plan.stages) * STAGE + barriers * BARRIER_CYCLES + exchanging


def _vectors(isa: InstructionSet, sizes: Mapping[str, int], axes: Axes) -> int:
    height, width = shape_of(axes, sizes)
    return height * ceil_div(width, isa.lanes)


def _depth(isa: InstructionSet, stage: Stage, sizes: Mapping[str, int]) -> int:
    return sum(len(node.terms) * depth_of(isa, node, sizes) for node in stage.products)


def _epilogue(stage: Stage, sizes: Mapping[str, int]) -> float:
    maths = sum(LONG_OPERATIONS.get(node.op, 1) for node in stage.nodes if node.op != "product") * OPERATION
    selecting = sum(shape_of(node.args[0].axes, sizes)[1] for node in stage.selections) * SELECTION_PASSES
    return maths + selecting + STORE * (len(stage.stores) + len(stage.reductions))


def _over_machines(cycles: Callable[[int], float], most_threads: int) -> float:
    """The product of the best times that each machine can reach."""
    times = {1 << n: cycles(1 << n) for n in range(most_threads.bit_length())}
    return math.prod(min(time for threads, time in times.items() if threads <= cores) for cores in MACHINES)


def strategies(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int]) -> Iterable[Strategy]:
    for lowering in lowerings(plan):
        if all(sizes[axis] <= MOST_ROWS for axis in lowering.short):
            vectors = max(ceil_div(sizes[axis], isa.lanes) for axis in lowering.owned) if lowering.divisible else 1
            yield from (Strategy(isa, lowering, sizes, 1 << n) for n in range(min(vectors, MACHINES[-1]).bit_length()))


@lru_cache(64)
def chosen_strategy(isa: InstructionSet, plan: Plan, sizes: tuple[tuple[str, int], ...]) -> Strategy | None:
    """The best way to run a plan online at these sizes, or None if the general path should run it."""
    scored = [(_over_machines(each.cycles, each.blocks), each) for each in strategies(isa, plan, dict(sizes))]
    if not scored:
        return None
    score, strategy = min(scored, key=lambda pair: pair[0])
    general = partial(general_cycles, isa, plan, dict(sizes))
    if score < _over_machines(general, MACHINES[-1]) and strategy.cycles(1) < general(1) * MOST_LOSS:
        return strategy
    return None
