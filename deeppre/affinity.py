"""The CPUs that a thread may run on, kept from being narrowed by OpenMP.

Under `OMP_PROC_BIND` and the like, an OpenMP runtime binds the thread that loads it or first uses it to one place,
usually one core. Importing scikit-learn or PyTorch is enough, and every thread started later inherits that core.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def affinity() -> set[int]:
    """The calling thread's CPUs, once it has been freed of OpenMP's binding."""
    undo_openmp_binding()
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@contextmanager
def affinity_kept() -> Iterator[None]:
    """For a block that loads or uses OpenMP."""
    before = os.sched_getaffinity(0) if _openmp_binds() else None
    try:
        yield
    finally:
        if before:
            os.sched_setaffinity(0, before)


def undo_openmp_binding() -> None:
    """For a runtime that other code has loaded, so that it alone knows which CPUs the thread had."""
    if _openmp_binds():
        os.sched_setaffinity(0, _before_binding(frozenset(os.sched_getaffinity(0))))


def _openmp_binds() -> bool:
    return hasattr(os, "sched_setaffinity") and any(name in os.environ for name in BINDING_VARIABLES)


@cache
def _before_binding(cpus: frozenset[int]) -> frozenset[int]:
    """All the places of the runtime that has bound this thread to `cpus`. If none has, they are the user's choice."""
    from threadpoolctl import ThreadpoolController  # not for `--help`

    runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
    # GNU's is asked first: a question starts Intel's, which would then take these few CPUs for the whole machine.
    for runtime in sorted(runtimes, key=lambda each: each.prefix != "libgomp"):
        places = [_place(runtime.dynlib, number) for number in range(runtime.dynlib.omp_get_num_places())]
        own = runtime.dynlib.omp_get_place_num()
        if len(places) > 1 and own >= 0 and places[own] == cpus:
            return cpus.union(*places)
    return cpus


def _place(runtime: ctypes.CDLL, number: int) -> set[int]:
    cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(number))()
    runtime.omp_get_place_proc_ids(number, cpus)
    return set(cpus)
