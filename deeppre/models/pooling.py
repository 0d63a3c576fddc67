"""Raw windows of images are prepared and encoded, and their codes added up, in one pass that stores none of them."""

from functools import cache
from typing import NamedTuple

from deeppre.models.dense import Bounds
from deeppre.models.feedforward import Architecture, layer_axes, symbolic_layers
from deeppre.plan.graph import Node, batch, inverse_sqrt, rint, setting, variable
from deeppre.plan.precision import inference_programs
from deeppre.plan.stages import Plan, cut

PIXELS, SLOTS = "pixels", "slots"
WHITENING = variable("whitening", (PIXELS, layer_axes(1)[0]))


class PreparationSteps(NamedTuple):
    """Those of a `PatchPreparation`. Its numbers are variables and settings, with the names of its fields."""

    remove_mean: bool
    normalize_contrast: bool
    whiten: bool
    squash: bool
    floor: bool


@cache
def pooling_plans(
    steps: PreparationSteps, architecture: Architecture, precision: str, unsigned_left: bool
) -> dict[str, Plan]:
    """A "step" adds the codes of its batch to the row "slot" of "pooled". In int8, "prime" rounds the weights first."""
    axes = layer_axes(len(architecture))
    x = _prepared(steps, axes[0]) * variable("factor", (None, axes[0])) + variable("offset", (None, axes[0]))
    bounds: Bounds | None = (variable("low", (None, axes[0])), variable("high", (None, axes[0])))
    for layer in symbolic_layers(architecture, axes):
        x, bounds = layer(x, bounds if steps.squash else None).output, layer.units.bounds
    pooled = variable("pooled", (SLOTS, axes[-1]))
    is_its_slot = abs(variable("slot_numbers", (None, SLOTS)) - setting("slot")) < 0.5
    programs = inference_programs({pooled: pooled + is_its_slot.T * x.sum(0)}, precision, unsigned_left, [WHITENING])
    return {name: cut(program) for name, program in programs.items()}


def _prepared(steps: PreparationSteps, axis: str) -> Node:
    """`PatchPreparation.apply` on symbolic arrays."""
    own_axis = PIXELS if steps.whiten else axis
    x = batch("data", own_axis)
    centred = x - (x.sum(1) / setting("width")).T
    if steps.remove_mean:
        x = centred
    if steps.normalize_contrast:
        x = x * inverse_sqrt((centred * centred).sum(1) / setting("width") + setting("contrast_floor")).T
    x = x - variable("patch_centre", (None, own_axis))
    if steps.whiten:
        x = x @ WHITENING
    if steps.squash:
        x = (x * setting("gain") + setting("middle")).clip(setting("lowest"), setting("highest"))
    return rint(x - 0.5) if steps.floor else x
