"""How much memory this process can still take."""

import psutil

from deeppre.cgroups import memory_headrooms
from deeppre.errors import UsageError


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes <= available_memory()


def require_memory(n_bytes: int, name: str) -> None:
    if not fits_in_memory(n_bytes):
        raise UsageError(
            f"{name} claims {n_bytes / 1e6:,.0f} MB of memory, but {available_memory() / 1e6:,.0f} MB are free. "
            "If it is not damaged, save it in parts or with fewer features."
        )


def available_memory() -> int:
    """Bytes that the machine has free or can free, within the limits of a container or batch job."""
    return max(0, min([psutil.virtual_memory().available, *memory_headrooms()]))
