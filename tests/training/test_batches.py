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


def loader_of(n_rows, batch_size):
    return Loader(as_dataset(np.zeros((n_rows, 3), np.float32)), batch_size, True, 0)


def rows_fed(batch_size, n_rows=20, n_epochs=600):
    n_steps = n_epochs * -(-n_rows // batch_size)
    session, orders = SimpleNamespace(keep=lambda rows: None), []
    with loader_of(n_rows, batch_size) as loader:
        feed = BatchFeed(loader, n_rows, batch_size, SimpleNamespace(steps=0, epochs=0), n_steps)
        feed.seek(0)
        for step in range(n_steps):
            orders.append(feed.take(step, step + 1, session)[1])
        feed.close()
    return np.concatenate(orders)


@pytest.mark.parametrize("batch_size", [10, 15])  # a short batch keeps epochs apart
def test_epochs_shuffled_ahead_on_threads_are_those_of_one_thread(batch_size, frequent_thread_switches):
    with loader_of(20, batch_size) as loader:
        expected = np.concatenate([chunk.order for chunk in loader.chunks(0, 600)])
    assert np.array_equal(rows_fed(batch_size), expected)
