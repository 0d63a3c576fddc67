"""How many CPUs this process may really use."""

import functools
import os

MAX_PYTHON_THREADS = 16  # for work in NumPy or Pillow; more only queue for the interpreter's lock


def available_cpus() -> int:
    """The number of logical CPUs within the process's affinity and its container's CPU quota."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return _count_cpus(affinity)


@functools.cache
def _count_cpus(affinity: int | None) -> int:
    """The quota is read from files, so the answer is kept. `affinity` is the cache's key: it can change in a run."""
    import joblib

    return int(joblib.cpu_count())
