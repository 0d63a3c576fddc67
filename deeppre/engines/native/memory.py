"""Zeroed, aligned memory. New pages are left untouched, so that each lands beside the core that first uses it."""

import weakref
from collections.abc import Hashable, Mapping

import numpy as np

from deeppre.cpus import available_cpus
from deeppre.threads import map_ahead

ALIGNMENT = 128
HUGE_PAGE = 2 << 20
# Faulting in new pages can take a fifth of a short fit, and a search makes many fits of one shape. So the blocks that
# were given up last are kept, by size, up to this many bytes in all.
SPARE_BYTES = 256 << 20
PAGES_PER_THREAD = 8  # the fewest huge ones that pay for a thread to clear them

_spare: dict[int, np.ndarray] = {}


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def _block(size: int) -> np.ndarray:
    if not HUGE_PAGE < size <= SPARE_BYTES:
        return np.zeros(size, np.uint8)
    if (memory := _spare.pop(size, None)) is None:
        memory = np.zeros(size, np.uint8)
    else:
        pages = memory[: size // HUGE_PAGE * HUGE_PAGE].reshape(-1, HUGE_PAGE)
        list(map_ahead(lambda page: page.fill(0), list(pages), min(available_cpus(), len(pages) // PAGES_PER_THREAD)))
        memory[pages.size :] = 0
    block = np.frombuffer(memory.data, np.uint8)  # every view keeps this alive, and not just `memory`
    weakref.finalize(block, _keep_spare, memory).atexit = False
    return block


def _keep_spare(memory: np.ndarray) -> None:
    _spare[len(memory)] = memory
    for oldest in list(_spare):
        if sum(_spare.copy()) > SPARE_BYTES:
            _spare.pop(oldest, None)


def allocate(sizes: Mapping[Hashable, int]) -> dict[Hashable, np.ndarray]:
    """Byte arrays of these sizes, cut from one block."""
    spans = [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes.values()]
    # NumPy asks for huge pages from 4 MiB up. They spare the TLB, and make a core's L2 hold what it should.
    alignment = HUGE_PAGE if sum(spans) > HUGE_PAGE // 4 else ALIGNMENT
    block = _block(sum(spans) + 2 * alignment)
    start, arrays = -address(block) % alignment, {}
    for (owner, size), span in zip(sizes.items(), spans, strict=True):
        arrays[owner], start = block[start : start + size], start + span
    return arrays
