"""What ranks send each other within a step."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from deeppre.engines.base import Session
from deeppre.parallel.ranks import Ranks
from deeppre.plan.graph import Node
from deeppre.plan.phases import Phase


class Allreduce:
    """A phase's sums in one block. Each rank has places of its own for its peaks, so that a sum carries those too."""

    def __init__(self, phase: Phase, sums: Sequence[Node], session: Session, ranks: Ranks) -> None:
        shapes = {node.attr: session.shape_of(node.attr) for node in sums}
        ends = np.cumsum([0, *map(math.prod, shapes.values())])
        self.block = np.zeros(ends[-1] + len(phase.peaks) * ranks.size, session.dtype)
        self.sums = {name: self.block[slice(*ends[n : n + 2])].reshape(s) for n, (name, s) in enumerate(shapes.items())}
        self.peaks = dict(
            zip((n.attr for n in phase.peaks), self.block[ends[-1] :].reshape(-1, ranks.size), strict=True)
        )
        self.axes = {target.attr: axis for axis, program in phase.programs.items() for target in program}
        self.session, self.ranks = session, ranks

    def exchange(self, idle: set[str]) -> None:
        """This rank had no part of the axes `idle`."""
        for name, values in self.sums.items():
            if self.axes[name] in idle:
                values[...] = 0
            else:
                self.session.read(name, values)
        for name, places in self.peaks.items():
            places[...] = 0
            places[self.ranks.rank] = 0 if self.axes[name] in idle else self.session.read(name)
        self.ranks.allreduce(self.block)
        for name, values in self.sums.items():
            self.session.write(name, values)
        for name, places in self.peaks.items():
            self.session.write(name, places.max())


def start_reduce_scatter(session: Session, ranks: Ranks, total: Node, reduced: Node, is_idle: bool) -> object:
    """Into this rank's columns of `reduced`, straight from the engine's memory. Gives the request."""
    panels = session.column_panels(total.attr)
    if is_idle:
        panels[...] = 0
    return ranks.start_reduce_scatter(panels, session.column_panels(reduced.attr))


def start_allgather(session: Session, ranks: Ranks, names: Iterable[str]) -> list[object]:
    """Every rank's columns of these variables go to all. Gives the requests."""
    return [ranks.start_allgather(session.column_panels(name)) for name in names]
