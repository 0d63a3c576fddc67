"""A script that runs random shapes with a forbidden page beside every array, so that a stray access kills it."""

import ctypes
import json
import mmap
import os
import sys
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
import plan_forms as forms
from engine_jobs import SETTINGS, make_rows, sigmoid_plan, start
from engines.native.jobs import AUTOENCODER, RBM, RUNNABLE, state

import deeppre
from deeppre.engines.base import INPUT_TYPES, Job, Steps
from deeppre.engines.native import binding, session, sharing
from deeppre.engines.native.memory import address
from deeppre.plan.graph import ROWS

PAGE = mmap.PAGESIZE
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(array, side, writable=True):
    """A copy that touches a forbidden page on that side. If it is not writable, the operating system sees to that."""
    span = -(-array.nbytes // PAGE) * PAGE
    block = np.frombuffer(mmap.mmap(-1, span + 2 * PAGE), np.uint8)
    for offset in (0, PAGE + span):
        assert mprotect(address(block) + offset, PAGE, 0) == 0
    first = PAGE + (span - array.nbytes if side == "after" else 0)
    copy = block[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    if not writable:
        assert mprotect(address(block) + PAGE, span, mmap.PROT_READ) == 0
        copy.flags.writeable = False
    return copy


def fenced_allocate(side, filler=255):
    """All that is kept for a node starts as NaNs, or as levels of -1. The barrier's flags must start at zero."""
    return lambda sizes: {
        owner: fenced(np.full(size, filler * isinstance(owner, tuple), np.uint8), side) for owner, size in sizes.items()
    }


def fences(side, variables_filler):
    """Inside, all that kernels are pointed to is fenced: buffers, tables, task lists, scalars and keys."""
    fixed, kept, share_records = partial(fenced, side=side, writable=False), [], binding._share_records

    class NativeCall(binding.NativeCall):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.words = fenced(self.words, side)
            self.address = address(self.words)

        def run(self, arrays, order, first_row, scalars, keys, deadline=0):
            return super().run(arrays, order, first_row, fixed(scalars), fixed(keys), deadline)

    stack = ExitStack()
    for module, name, replacement in [
        (binding, "allocate", fenced_allocate(side)),
        (session, "allocate", fenced_allocate(side, variables_filler)),
        (binding, "NativeCall", NativeCall),
        (binding, "_share_records", lambda *arguments: fixed(share_records(*arguments))),
        (sharing, "address", lambda array: kept.append(fixed(array)) or address(kept[-1])),
    ]:
        stack.enter_context(mock.patch.object(module, name, replacement))
    return stack


class Cleared(session.NativeSession):
    """Its variables start at zero whatever the memory held, but their padding does not."""

    def __init__(self, job):
        super().__init__(job)
        for name in self.variables:
            self.write(name, 0.0)


def random_job(seed, place):
    """Sizes, threads, read-only rows and their order."""
    rng = np.random.default_rng(seed)
    visible, hidden, batch_size = (int(n) for n in rng.choice([*range(1, 70), 16, 32, 48, 96, 97, 200] * 2, 3))
    visible += 2100 * (seed % 7 == 0)  # chunked sums
    batch_size += 2100 * (seed % 7 in (1, 5))  # the same; or, of small weights, sums in shares
    dtype, threads = INPUT_TYPES[seed % 3], int(rng.integers(1, 4))
    rows = make_rows(batch_size + int(rng.integers(batch_size + 1)), visible)
    rows = place((rows * (255 if dtype == np.uint8 else 1)).astype(dtype), writable=False)
    order = place(rng.permutation(len(rows)), writable=False) if rng.random() < 0.5 else None
    return visible, hidden, batch_size, threads, rows, order


def layer_outcome(seed, precision, place):
    """Runs every plan of a layer, and inference too in float32."""
    visible, hidden, batch_size, threads, rows, order = random_job(seed, place)
    training = start(Cleared, RBM if seed % 2 else AUTOENCODER, precision, rows, hidden, batch_size, threads)
    assert training.isa.name == os.environ["DEEPPRE_ISA"]
    for plan in sorted(training.job.plans.keys() - {"prime"}):
        training.run(plan, {"data": rows}, order, Steps(1, seed, SETTINGS))
    weights = training.read("weights", place(np.empty((visible, hidden), np.float32)))
    assert np.isfinite(weights).all()
    if precision != "float32":
        return state(training)
    sizes, codes = {"units0": visible, "units1": hidden}, place(np.empty((len(rows), hidden), np.float32))
    encoding = Cleared(Job({"encode": sigmoid_plan(1, precision)}, {"encode": batch_size}, sizes, precision, threads))
    for name in encoding.variables:
        encoding.write(name, place(weights) if name == "weights0" else 0.5)
    encoding.run("encode", {"data": rows, "result": codes}, order, Steps())
    return state(training), codes.tobytes()


def form_outcome(seed, precision, place):
    """Runs the other forms that a plan may take."""
    visible, hidden, batch_size, threads, rows, order = random_job(seed, place)
    jobs = [forms.top_k_programs(precision, Cleared.takes_unsigned_left())]
    if precision == "float32":
        single = forms.softmax_step(), forms.persistent_step(), forms.gibbs_step()
        jobs += [*({"step": program} for program in single), forms.forward_and_backward()]
    labels = place((np.arange(len(rows))[:, None] % hidden).astype(rows.dtype), writable=False)
    arrays = {"data": rows, "labels": labels, "result": place(np.zeros((len(rows), hidden), np.float32))}
    sizes, found = {"visible": visible, "hidden": hidden, "chains": 1 + seed * 11 % 40, ROWS: batch_size}, []
    for programs in jobs:
        running = forms.begin(Cleared, precision, programs, batch_size, threads, **sizes)
        for plan in sorted(programs, key=["prime", "step", "check", "forward", "backward"].index):
            running.run(plan, arrays, order, forms.steps(k=1 + seed % hidden))
        # What a variable holds past the end of a short batch is left open.
        found += [bits for name, bits in state(running).items() if ROWS not in running.variables[name].axes]
    return found


def strided_outcome(seed, precision, place):
    """An estimator is given views of every kind, which reach to both ends of their memory."""
    _, hidden, batch_size, threads, rows, _ = random_job(seed, place)
    views = rows[::-1], rows[:, ::-1], place(rows.T.copy(), writable=False).T, rows[::2, ::3], rows
    data = views[seed % len(views)]
    options = {"engine": "native", "precision": precision, "n_jobs": threads, "random_state": 0}
    model = deeppre.RBM(n_components=hidden, batch_size=batch_size, max_steps=2, learning_rate=0.05, **options).fit(
        data
    )
    assert (model.engine_, model.precision_) == ("native", precision)
    return model.components_.tobytes(), model.transform(data).tobytes()


def compare(seeds):
    """The number of jobs that gave the same bits in ordinary memory and with the fence on either side."""
    isa, count = RUNNABLE[os.environ["DEEPPRE_ISA"]], 0
    for precision in isa.multipliers:
        for seed in range(int(seeds)):
            others = [strided_outcome] if precision == "float32" else []
            for outcome in [layer_outcome, *([form_outcome] if seed % 2 else others)]:
                expected = outcome(seed, precision, lambda array, writable=True: array.copy())
                for n, side in enumerate(("after", "before")):
                    way = sharing.SHARINGS[(seed + n) % 3]
                    print(outcome.__name__, seed, precision, side, way, file=sys.stderr)
                    with (
                        fences(side, 0 if outcome is strided_outcome else 255),
                        mock.patch.object(binding, "AUTOMATIC", way),
                    ):
                        assert outcome(seed, precision, partial(fenced, side=side)) == expected
            count += 1
    return count


if __name__ == "__main__":
    print(json.dumps(compare(*sys.argv[1:])))
