"""Zeroed, aligned memory that no thread has touched yet, so that each page lands beside the core that first uses it."""

from collections.abc import Hashable, Mapping

import numpy as np

ALIGNMENT = 128
HUGE_PAGE = 2 << 20


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


def allocate(sizes: Mapping[Hashable, int]) -> dict[Hashable, np.ndarray]:
    """Byte arrays of these sizes, cut from one block."""
    spans = [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes.values()]
    # NumPy asks for huge pages from 4 MiB up. They spare the TLB, and make a core's L2 hold what it should.
    alignment = HUGE_PAGE if sum(spans) > HUGE_PAGE // 4 else ALIGNMENT
    block = np.zeros(sum(spans) + 2 * alignment, np.uint8)
    start, arrays = -address(block) % alignment, {}
    for (owner, size), span in zip(sizes.items(), spans, strict=True):
        arrays[owner], start = block[start : start + size], start + span
    return arrays
