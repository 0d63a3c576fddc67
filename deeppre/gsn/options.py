"""The options of networks of goal-seeking neurons."""

from dataclasses import dataclass

from deeppre.options.common import CommonOptions
from deeppre.options.rules import COUNT, declare, one_of, whole_between

CONNECTIVITY = whole_between(2, 6)  # a neuron's cells are the bits of a 64-bit word
LEVELS = whole_between(1, 256)


@dataclass(eq=False, repr=False)
class GSNOptions(CommonOptions):
    n_pyramids: int | None = declare(
        None, COUNT, "pyramids", "Pyramids, each of which tells two classes apart. By default 360 for each class."
    )
    depth: int = declare(2, COUNT, "depth", "Layers of neurons in a pyramid.")
    connectivity: int = declare(6, CONNECTIVITY, "connectivity", "Inputs of a neuron, which has 2**connectivity cells.")
    n_levels: int | None = declare(
        None, LEVELS, "levels", "Bits made from each feature. By default up to 32, and 1 above 256 features."
    )
    topology: str = declare(
        "tree",
        one_of("tree", "chain"),
        "topology",
        "How the votes of threads and ranks are gathered. It changes no result.",
        lasting="saved",
    )
