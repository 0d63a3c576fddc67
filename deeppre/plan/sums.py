"""Take one batch in many parts, one after another, adding up its sums as they come."""

from dataclasses import dataclass

from deeppre.plan.graph import ROWS, Program, as_node, setting
from deeppre.plan.phases import in_phases

ALL_ROWS = setting("all_rows")  # of the whole batch, of which a step now sees a part


@dataclass(frozen=True)
class Passes:
    """Each of `adding` runs on every part of the batch in turn, and then `closing` runs once, on no rows."""

    adding: tuple[Program, ...]
    closing: Program


def in_passes(program: Program) -> Passes:
    """The phases of the program, with each part added to the totals, which `closing` clears for the next batch."""
    phases, closing = in_phases(program, "passes", keeps=False, whole_rows=ALL_ROWS)
    adding = tuple({total: total + part for total, part in phase.programs[ROWS].items()} for phase in phases)
    cleared = {total: as_node(0) for phase in phases for total in phase.sums}
    return Passes(adding, {**closing, **cleared})
