"""Epochs of one batch are handed to the engine many at a time."""

import numpy as np
from engine_jobs import make_rows

from deeppre import RecirculationNetwork
from deeppre.engines.native.session import NativeSession
from deeppre.training import shuffling


def test_joined_epochs_take_few_calls_and_change_no_bit(monkeypatch):
    rows, calls, run = make_rows(100, 9), [], NativeSession.run
    monkeypatch.setattr(NativeSession, "run", lambda *arguments: calls.append(run(*arguments)))
    model = RecirculationNetwork(4, learning_rate=5, n_iter=1001, precision="float32", random_state=0)
    joined = model.fit(rows).components_
    assert (model.n_iter_, model.engine_) == (1001, "native") and len(calls) < 60
    monkeypatch.setattr(shuffling, "JOINED_ROWS", 1)
    np.testing.assert_array_equal(model.fit(rows).components_, joined)
    assert len(calls) > 1001
