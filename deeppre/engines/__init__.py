"""The engines that run plans. Each is imported only when it is asked for."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from deeppre.errors import UsageError

if TYPE_CHECKING:
    from deeppre.engines.base import Session

ENGINES = {
    "native": "native.session.NativeSession",
    "mkl": "mkl.session.MklSession",
    "reference": "reference.ReferenceSession",
    "cuda": "cuda.session.CudaSession",
}
# Slow on purpose, and no choice of a user's: only the ablation runs them.
ABLATION_ENGINES = {"loops": "loops.session.LoopsSession", "mkl-unfused": "mkl.unfused.UnfusedMklSession"}
SPARSE_ENGINES = {"native-sparse": "native.sparse.session.SparseSession"}  # what an engine hands wide top-k layers to


def engine_class(name: str) -> type[Session]:
    """The session class of an engine. Importing it is cheap and cannot fail; its `precisions` says if it can run."""
    module, _, session = (ENGINES | ABLATION_ENGINES | SPARSE_ENGINES)[name].rpartition(".")
    return getattr(import_module(f"deeppre.engines.{module}"), session)  # type: ignore[no-any-return]


def choose_engine(name: str, precision: str) -> type[Session]:
    """The engine that a user's `engine` and `precision` mean on this machine, or a message that says why none does."""
    if name == "auto":
        name = "reference" if precision == "float64" else "native"
    engine = engine_class(name)
    available = engine.precisions()
    if precision not in ("auto", *available):
        raise UsageError(
            f"The {name} engine has no {precision} on this machine. Choose a precision from auto, "
            f"{', '.join(available)}, or another engine; `deeppre doctor` lists them."
        )
    return engine


def require_gpu() -> None:
    """Say why, unless the cuda engine would run on a real GPU."""
    engine_class("cuda").precisions()
    import triton

    if triton.knobs.runtime.interpret:
        raise UsageError(
            "TRITON_INTERPRET is set, so the cuda engine's kernels run slowly on the CPU, in Triton's interpreter. "
            "Unset it to use a GPU."
        )
