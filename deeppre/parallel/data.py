"""The statistics of the data, which the ranks measure between them."""

import functools

from deeppre.data import Dataset, Statistics
from deeppre.data.statistics import measure_part
from deeppre.options import CommonOptions
from deeppre.parallel.ranks import Ranks
from deeppre.threads import thread_count


def statistics_of(dataset: Dataset, options: CommonOptions) -> Statistics:
    """Of all the rows. Each rank reads its share."""
    ranks = Ranks(options.comm)
    shares = ranks.on_each(lambda: measure_part(dataset, thread_count(options.n_jobs), ranks.part))
    return functools.reduce(Statistics.merge, filter(None, shares))
