"""A script that runs random shapes with a forbidden page beside every array, so that a stray access kills it."""

import ctypes
import json
import mmap
import os
import sys

import numpy as np
from engine_jobs import SETTINGS, make_rows, start
from engines.native.jobs import AUTOENCODER, RBM, RUNNABLE, state

from deeppre.engines.base import INPUT_TYPES, Job, Steps
from deeppre.engines.native import binding, session
from deeppre.engines.native.memory import address, allocate
from deeppre.models.feedforward import chain_plan

PAGE = mmap.PAGESIZE
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(array, side):
    """A copy that touches a forbidden page on that side."""
    span = -(-array.nbytes // PAGE) * PAGE
    block = np.frombuffer(mmap.mmap(-1, span + 2 * PAGE), np.uint8)
    for offset in (0, PAGE + span):
        assert mprotect(address(block) + offset, PAGE, 0) == 0
    first = PAGE + (span - array.nbytes if side == "after" else 0)
    copy = block[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def fenced_allocate(side):
    """All that is kept for a node starts as NaNs, or as levels of -1. The barrier's flags must start at zero."""
    return lambda sizes: {
        owner: fenced(np.full(size, 255 * isinstance(owner, tuple), np.uint8), side) for owner, size in sizes.items()
    }


class Cleared(session.NativeSession):
    """Its variables start at zero whatever the memory held, but their padding does not."""

    def __init__(self, job):
        super().__init__(job)
        for name in self.variables:
            self.write(name, 0.0)


def outcome(seed, recipe, precision, place):
    """Runs every plan of a random job, and inference too in float32."""
    rng = np.random.default_rng(seed)
    visible, hidden, batch_size = (int(n) for n in rng.choice([*range(1, 70), 16, 32, 48, 96, 97, 200] * 2, 3))
    visible, batch_size = visible + 2100 * (seed % 7 == 0), batch_size + 2100 * (seed % 7 == 1)  # chunked sums
    dtype, threads = INPUT_TYPES[seed % 3], int(rng.integers(1, 4))
    rows = make_rows(batch_size + int(rng.integers(batch_size + 1)), visible)
    rows = place((rows * (255 if dtype == np.uint8 else 1)).astype(dtype))
    order = place(rng.permutation(len(rows))) if rng.random() < 0.5 else None
    training = start(Cleared, recipe, precision, rows, hidden, batch_size, threads)
    assert training.isa.name == os.environ["DEEPPRE_ISA"]
    for plan in sorted(training.job.plans.keys() - {"prime"}):
        training.run(plan, {"data": rows}, order, Steps(1, seed, SETTINGS))
    weights = training.read("weights", place(np.empty((visible, hidden), np.float32)))
    assert np.isfinite(weights).all()
    if precision != "float32":
        return state(training)
    sizes, codes = {"units0": visible, "units1": hidden}, place(np.empty((len(rows), hidden), np.float32))
    encoding = Cleared(Job({"encode": chain_plan(1, precision)}, {"encode": batch_size}, sizes, precision, threads))
    for name in encoding.variables:
        encoding.write(name, place(weights) if name == "weights0" else 0.5)
    encoding.run("encode", {"data": rows, "result": codes}, order, Steps())
    return state(training), codes.tobytes()


def compare(seeds):
    """The number of jobs that gave the same bits in ordinary memory and with the fence on either side."""
    isa, count = RUNNABLE[os.environ["DEEPPRE_ISA"]], 0
    for precision in isa.multipliers:
        for seed in range(int(seeds)):
            job = seed, RBM if seed % 2 else AUTOENCODER, precision
            binding.allocate = session.allocate = allocate
            expected = outcome(*job, np.copy)
            for side in ("after", "before"):
                print(*job, side, file=sys.stderr)
                binding.allocate = session.allocate = fenced_allocate(side)
                assert outcome(*job, lambda array, side=side: fenced(array, side)) == expected
            count += 1
    return count


if __name__ == "__main__":
    print(json.dumps(compare(*sys.argv[1:])))
