"""Intel's MKL: loading it without a trace on the environment, its threads, and its matrix products."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata, util
from pathlib import Path

import numpy as np

from deeppre.errors import UsageError

BFLOAT16 = np.dtype(np.int16)  # NumPy has no such type, so arrays hold the bits
GEMMS = {
    np.dtype(np.float32): ("cblas_sgemm_64", ctypes.c_float),
    np.dtype(np.float64): ("cblas_dgemm_64", ctypes.c_double),
    BFLOAT16: ("cblas_gemm_bf16bf16f32_64", ctypes.c_float),
}
ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112
# mkl-service and Intel's OpenMP set these behind `os.environ`. Inherited, the first stops programs that use GNU's.
SET_ON_LOADING = ("MKL_THREADING_LAYER", "MEMKIND_HEAP_MANAGER")
FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags


def locate() -> str:
    """The path of MKL's runtime, which its wheel puts where the system's loader does not look. Loads nothing."""
    try:
        found = [file for file in metadata.files("mkl") or () if file.name.startswith(("libmkl_rt.so.", "mkl_rt."))]
    except metadata.PackageNotFoundError:
        found = []
    if not (found and util.find_spec("mkl") and util.find_spec("numexpr")):
        raise UsageError(
            "The mkl engine needs the packages mkl, mkl-service and numexpr; MKL exists for x86-64 CPUs "
            "only. Install them with pip, or choose another engine."
        )
    return str(found[0].locate())


class Mkl:
    def __init__(self) -> None:
        path = locate()
        import mkl  # it picks the OpenMP runtime that the process already has, so that there are never two in use

        self.service, self.library = mkl, ctypes.CDLL(path)
        self.gemms = {}
        for dtype, (name, number) in GEMMS.items():
            gemm = self.gemms[dtype] = getattr(self.library, name)
            matrix = (ctypes.c_void_p, ctypes.c_int64)
            gemm.argtypes = (*[ctypes.c_int] * 3, *[ctypes.c_int64] * 3, number, *matrix, *matrix, number, *matrix)
            gemm.restype = None
        mkl.get_max_threads()  # starts OpenMP, which then has no more use for the variables
        for name in SET_ON_LOADING:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)
        # The only process in which OpenMP's threads exist. With torch loaded, the runtime is the one that torch began.
        self.threaded_process = None if "torch" in sys.modules and _is_fork() else os.getpid()

    def usable_threads(self, threads: int) -> int:
        """In a forked child OpenMP would wait for ever on its parent's threads, so there MKL gets one."""
        return threads if os.getpid() == self.threaded_process else 1

    @contextmanager
    def threads(self, count: int) -> Iterator[None]:
        """Applies to the calling thread alone."""
        before = self.service.set_num_threads_local(self.usable_threads(count))
        try:
            yield
        finally:
            self.service.set_num_threads_local(before)

    def multiply(self, left: np.ndarray, right: np.ndarray, out: np.ndarray, add: bool = False) -> None:
        """`out = left @ right`, or `out += ...`. Each operand is C-contiguous or the transpose of such an array."""
        (left_flag, *a), (right_flag, *b) = _layout(left), _layout(right)
        sizes = (*out.shape, left.shape[1])
        self.gemms[left.dtype](ROW_MAJOR, left_flag, right_flag, *sizes, 1, *a, *b, add, *_layout(out)[1:])


load = cache(Mkl)


def _layout(matrix: np.ndarray) -> tuple[int, int, int]:
    """CBLAS's flag, address and leading dimension."""
    if matrix.flags.c_contiguous:
        return PLAIN, matrix.ctypes.data, matrix.shape[1]
    return TRANSPOSED, matrix.ctypes.data, matrix.shape[0]


def _is_fork() -> bool:
    if sys.platform != "linux":
        return False
    after_name = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    return bool(int(after_name[6]) & FORKED_WITHOUT_EXEC)
