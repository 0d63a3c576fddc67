"""Epochs of one batch are handed to the engine many at a time."""

import numpy as np
from engine_jobs import make_rows

from deeppre import RecirculationNetwork


def test_joined_epochs_are_those_of_partial_fit():
    rows = make_rows(100, 9)
    whole, parts = (
        RecirculationNetwork(4, learning_rate=5, n_iter=101, precision="float32", random_state=0) for _ in "ab"
    )
    for _ in range(101):
        parts.partial_fit(rows)
    assert (whole.fit(rows).n_iter_, whole.engine_) == (101, "native")
    np.testing.assert_array_equal(whole.components_, parts.components_)
