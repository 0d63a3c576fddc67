"""The passes over the data that come before training, shared among ranks."""

import functools

import numpy as np

from deeppre.data import Dataset, Statistics
from deeppre.data.split import spread_sample
from deeppre.data.statistics import measure_part
from deeppre.errors import UsageError
from deeppre.options import CommonOptions
from deeppre.parallel.ranks import Ranks
from deeppre.threads import thread_count

COMPARED_ROWS = 8


def require_same_data(dataset: Dataset, ranks: Ranks) -> None:
    """Ranks that were each given a share would train on a share of that, and nothing else would tell."""
    if ranks.size == 1:
        return
    rows, _ = spread_sample(dataset, COMPARED_ROWS)
    remedy = "Give every rank all of the data: each reads its own share."
    ranks.require_same({"data of shape": dataset.shape}, remedy)
    first = ranks.broadcast(lambda: rows)  # rows that each host has computed may differ by rounding
    if not all(ranks.allgather(np.allclose(rows, first, 1e-5, 1e-5, equal_nan=True))):
        raise UsageError(f"The ranks have different rows in {dataset.name}. {remedy}")


def statistics_of(dataset: Dataset, options: CommonOptions) -> Statistics:
    """Of all the rows. Each rank reads its share."""
    ranks = Ranks(options.comm)
    shares = ranks.on_each(lambda: measure_part(dataset, thread_count(options.n_jobs), ranks.part))
    return functools.reduce(Statistics.merge, filter(None, shares))
