"""The options that say how patches are cut and prepared, and how a model of them is slid over whole images."""

import math
from dataclasses import dataclass

from deeppre.options.rules import COUNT, SWITCH, Rule, declare, is_whole, number

SIDE = Rule("a whole number of at least 2", lambda v: is_whole(v) and v >= 2, int)


@dataclass(kw_only=True, eq=False, repr=False)
class PatchOptions:
    count: int = declare(100_000, COUNT, "count", "The number of patches.")
    color: bool = declare(False, SWITCH, "color", "Keep three channels instead of making the images grey.")
    remove_mean: bool = declare(True, SWITCH, "remove-mean", "Subtract each patch's own mean.")
    normalize_contrast: bool = declare(
        False, SWITCH, "normalize-contrast", "Divide each patch by its own standard deviation."
    )
    whiten: bool = declare(False, SWITCH, "whiten", "Apply ZCA whitening to the patches.")
    epsilon: float | None = declare(
        None,
        number("above 0", lambda v: 0 < v < math.inf),
        "epsilon",
        "The share of the mean variance that whitening adds to every eigenvalue. By default 0.001 for each value in a "
        "patch.",
    )
    squash: bool = declare(
        True, SWITCH, "squash", "Clip at three standard deviations, and map that range to [0.1, 0.9]."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class PoolingOptions:
    stride: int = declare(1, COUNT, "stride", "The distance in pixels between the windows of an image.")
    pool: int = declare(2, COUNT, "pool", "The codes are averaged over each cell of a grid of this many cells a side.")
