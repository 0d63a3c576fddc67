import sys
from types import SimpleNamespace

import numpy as np
import pytest

from deeppre.data import Loader, as_dataset
from deeppre.training.batches import BatchFeed


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def rows_fed(batch_size, offloads, n_rows=20, n_epochs=600):
    n_steps = n_epochs * -(-n_rows // batch_size)
    session, orders = SimpleNamespace(keep=lambda rows: None), []
    with Loader(as_dataset(np.zeros((n_rows, 3), np.float32)), batch_size, True, 0) as loader:
        feed = BatchFeed(loader, n_rows, batch_size, SimpleNamespace(steps=0, epochs=0), n_steps)
        feed.seek(0, offloads)
        for step in range(n_steps):
            orders.append(feed.take(step, step + 1, session)[1])
        feed.close()
    return np.concatenate(orders)


@pytest.mark.parametrize("batch_size", [10, 15])  # a short batch keeps epochs apart
def test_epochs_shuffled_ahead_on_threads_are_those_of_one_thread(batch_size, frequent_thread_switches):
    assert np.array_equal(rows_fed(batch_size, offloads=True), rows_fed(batch_size, offloads=False))
