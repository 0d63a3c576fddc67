"""A model of an online step's time, in cycles, and the choices that follow from it. No clock is read.

All but the number of threads is chosen from the shape alone, so that no thread count changes a bit of the result.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.layouts import pieces
from deeppre.engines.native.online.lowering import MOST_ROWS, Lowering, Sweep, lowerings
from deeppre.plan.graph import DRAWS
from deeppre.plan.stages import Plan, Stage

OPERATION, MULTIPLY_ADD, LOAD, STORE = 0.4, 0.6, 0.7, 1.2  # for each vector
LONG_OPERATIONS = dict.fromkeys(("sigmoid", "exp", "log", *DRAWS), 20) | {"divide": 8, "sqrt": 10, "inverse_sqrt": 5}
SELECTION_PASSES = 16  # over a row, at a cycle a value
MEETING = 2500  # for each round of a barrier, with the wait for the slowest thread
FOREIGN_VECTOR = 40  # to read one that another core wrote, and for that core to take it back
MOST_READERS = 3  # more threads than this each add up a share of the partial sums, and then meet again
MOST_BLOCKS = 256
USUAL_THREADS = 8  # the machine for which the owned axes are chosen


@dataclass(frozen=True)
class Costs:
    isa: InstructionSet
    lowering: Lowering
    sizes: Mapping[str, int]

    @cached_property
    def blocks(self) -> int:
        """How many runs each owned axis is cut into: a power of two, and the most threads that can take part."""
        if not self.lowering.divisible:
            return 1
        most = min(MOST_BLOCKS, max(self._vectors(axis) for axis in self.lowering.owned))
        return min(1 << most.bit_length() - 1, 2 * self._fastest(most) if self._work[0] > MEETING else 1)

    def useful_threads(self, most: int) -> int:
        return self._fastest(min(most, self.blocks))

    def cycles(self, threads: int) -> float:
        divided, repeated = self._work
        total = divided / threads + repeated
        for level in self.lowering.levels if threads > 1 else ():
            terms = [sweep.term for sweep in level.sweeps if sweep.term and sweep.partial]
            vectors = sum(self._rows(term.axes[0]) * self._vectors(term.axes[1]) for term in terms)
            meetings, copies = (1, threads - 1) if threads <= MOST_READERS else (2, 2)
            total += bool(terms) * meetings * (threads - 1).bit_length() * MEETING + copies * vectors * FOREIGN_VECTOR
        return total

    def _fastest(self, most: int) -> int:
        """Only powers of two get even shares of the blocks."""
        return min((1 << n for n in range(most.bit_length())), key=self.cycles)

    @cached_property
    def _work(self) -> tuple[float, float]:
        """The cycles that the threads divide among them, and those that each of them spends."""
        work = [sum(map(self._sweep, self.lowering.sweeps)), 0.0]
        for stage in self.lowering.tails:
            vectors = self._rows(stage.axes[0]) * self._vectors(stage.axes[1])
            for node in stage.selections:
                work[1] += vectors * self._rows(node.args[0].axes[1]) * SELECTION_PASSES
            work[stage.axes[1] not in self.lowering.owned] += vectors * _tail(stage)
        return work[0], work[1]

    def _sweep(self, sweep: Sweep) -> float:
        depth = self._rows(sweep.term.axes[0]) if sweep.term else 0
        if sweep.update:
            depth += sum(self._rows(left.axes[0]) for node in sweep.update.products for left, _ in node.terms)
        each = depth * MULTIPLY_ADD + (_tail(sweep.update) if sweep.update else LOAD)
        units = pieces(self.sizes[sweep.owned], self.isa.tile_rows) * self.isa.tile_rows
        return units * (self._vectors(sweep.shared) + 1) * each  # a strip's start and end cost about one vector more

    def _rows(self, axis: str | None) -> int:
        return self.sizes[axis] if axis else 1

    def _vectors(self, axis: str | None) -> int:
        return pieces(self._rows(axis), self.isa.lanes)


def _tail(stage: Stage) -> float:
    maths = sum(LONG_OPERATIONS.get(node.op, 1) for node in stage.nodes) / 2 * OPERATION
    return maths + STORE * (len(stage.stores) + len(stage.reductions))


def online_costs(isa: InstructionSet, plan: Plan, sizes: Mapping[str, int]) -> Costs | None:
    """The best way to run a plan online at these sizes, or None if the general path should run it."""
    ways = [Costs(isa, lowering, sizes) for lowering in lowerings(plan)]
    if not ways or any(sizes[axis] > MOST_ROWS for axis in ways[0].lowering.short):
        return None
    return min(ways, key=lambda way: way.cycles(way.useful_threads(USUAL_THREADS)))
