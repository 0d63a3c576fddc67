"""From the option `random_state` to a seed."""

from typing import Any

import numpy as np

from deeppre.options import CommonOptions, options_of


def choose_seed(random_state: Any) -> int:
    """NumPy's global generator is neither read nor moved."""
    options_of(CommonOptions)["random_state"].require(random_state, "random_state")
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(4), "little")
