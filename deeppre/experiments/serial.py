"""How much of a whole fit runs on one thread, and the limit that Amdahl's law then sets."""

import time
import warnings
from typing import Any

from deeppre.errors import HealthWarning
from deeppre.threads import parallel_time


def serial_share(estimator: Any, rows: Any) -> float:
    """The share of the time of `fit` in which only one thread has work. A first fit of one step compiles."""
    n_steps = estimator.max_steps
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HealthWarning)  # these fits are too short to learn
        estimator.set_params(max_steps=1).fit(rows).set_params(max_steps=n_steps)
        began, parallel_before = time.perf_counter(), parallel_time.seconds
        estimator.fit(rows)
    return 1 - (parallel_time.seconds - parallel_before) / (time.perf_counter() - began)


def speedup_limit(share: float, threads: int) -> float:
    """Over one core, however many there are, if `share` of the time on so many threads is serial."""
    return 1 + threads * (1 - share) / share
