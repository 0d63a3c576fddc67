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

from deeppre.affinity import affinity_kept
from deeppre.errors import UsageError

BFLOAT16 = np.dtype(np.int16)  # NumPy has no such type, so arrays hold the bits
GEMMS = {
    np.dtype(np.float32): ("cblas_sgemm_64", ctypes.c_float),
    np.dtype(np.float64): ("cblas_dgemm_64", ctypes.c_double),
    BFLOAT16: ("cblas_gemm_bf16bf16f32_64", ctypes.c_float),
}
ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112
ONE_OFFSET = 173  # CBLAS's flag for one offset on all of an integer result
# mkl-service and Intel's OpenMP set these behind `os.environ`. Inherited, the first stops programs that use GNU's.
SET_ON_LOADING = ("MKL_THREADING_LAYER", "MEMKIND_HEAP_MANAGER")
PROBE_SHAPES = ((1, 64, 1), (8, 64, 8), (128, 256, 128))  # small products have kernels of their own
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
        matrix, sizes = (ctypes.c_void_p, ctypes.c_int64), [ctypes.c_int64] * 3
        for dtype, (name, number) in GEMMS.items():
            gemm = self.gemms[dtype] = getattr(self.library, name)
            gemm.argtypes = (*[ctypes.c_int] * 3, *sizes, number, *matrix, *matrix, number, *matrix)
            gemm.restype = None
        self.int8_gemm = self.library.cblas_gemm_s8u8s32_64
        operand, result = (*matrix, ctypes.c_int8), (ctypes.c_float, *matrix, ctypes.c_void_p)  # each has an offset
        self.int8_gemm.argtypes = (*[ctypes.c_int] * 4, *sizes, ctypes.c_float, *operand, *operand, *result)
        self.int8_gemm.restype = None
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
            with affinity_kept():
                yield
        finally:
            self.service.set_num_threads_local(before)

    def multiply(self, left: np.ndarray, right: np.ndarray, out: np.ndarray, add: bool = False) -> None:
        """`out = left @ right`, or `out += ...`. Each operand is C-contiguous or the transpose of such an array."""
        (left_flag, *a), (right_flag, *b) = _layout(left), _layout(right)
        sizes = (*out.shape, left.shape[1])
        self.gemms[left.dtype](ROW_MAJOR, left_flag, right_flag, *sizes, 1, *a, *b, add, *_layout(out)[1:])

    def multiply_int8(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """uint8 times int8, in int32. The native engine's kernels call the same function by its address."""
        (left_flag, *a), (right_flag, *b) = _layout(left), _layout(right)
        out, no_offset = np.empty((len(left), right.shape[1]), np.int32), ctypes.byref(ctypes.c_int32(0))
        flags, sizes = (ROW_MAJOR, left_flag, right_flag, ONE_OFFSET), (*out.shape, left.shape[1])
        self.int8_gemm(*flags, *sizes, 1, *a, 0, *b, 0, 0, *_layout(out)[1:], no_offset)
        return out


load = cache(Mkl)


@cache
def has_exact_int8() -> bool:
    """Whether MKL is installed and its 8-bit product can be trusted.

    Its kernels without VNNI add pairs of products in 16 bits, which saturate. The CPU's features do not tell which it
    runs: `MKL_CBWR` and `MKL_ENABLE_INSTRUCTIONS` choose too.
    """
    try:
        mkl = load()
    except UsageError:
        return False
    with mkl.threads(1):
        for rows, depth, columns in PROBE_SHAPES:
            product = mkl.multiply_int8(np.full((rows, depth), 255, np.uint8), np.full((depth, columns), 127, np.int8))
            if (product != depth * 255 * 127).any():
                return False
    return True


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
