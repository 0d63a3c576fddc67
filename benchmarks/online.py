"""Updates a second in batches of 1 to 15: a whole `fit` on one thread and on two, against what else could do the job.

A job is KIND:VISIBLE:HIDDEN:BATCH, KIND being sae or rbm. The rivals are the native engine's general path and, for
autoencoders that take one example at a time, a fused Numba loop.
"""

import os
import statistics
from functools import partial

import click
import numpy as np
import peers
from harness import Contenders, median_ratio, patches, print_table, seconds
from numba import njit
from race import Job, build_ours

from deeppre.models.sparsity import MEAN_MARGIN, RUNNING_ROWS

STANDARD_JOBS = ("sae:64:30:1", "sae:400:400:1", "rbm:784:256:10")
UNTUNED_JOBS = ("sae:250:77:1", "sae:900:1300:1", "rbm:333:610:1", "sae:530:290:3", "rbm:1100:700:6", "sae:196:900:13")
OPERATIONS = 8e11  # sets the length of a run, as in race.py
F = np.float32
RATE, SHRINK, TARGET, WEIGHT = map(F, (peers.RATE, peers.SHRINK, peers.SPARSITY_TARGET, peers.SPARSITY_WEIGHT))
ONE, FRESH, LEAST, MOST = map(F, (1, 1 / RUNNING_ROWS, MEAN_MARGIN, 1 - MEAN_MARGIN))
EXP2 = tuple(map(F, (0.00132765, 0.00967554, 0.05550713, 0.24022120, 0.69314694, 1)))
fast = njit(fastmath=True, error_model="numpy")


@fast
def activate(values, bias, bits):
    """The sigmoid, in place. Numba's own `exp` would keep these loops from being vectorised."""
    for n in range(len(values)):
        t = min(max((values[n] + bias[n]) * F(-1.442695), F(-80)), F(80))
        whole = np.floor(t + F(0.5))
        bits[n] = (np.int32(whole) + np.int32(127)) << np.int32(23)
        f = t - whole
        values[n] = ((((EXP2[0] * f + EXP2[1]) * f + EXP2[2]) * f + EXP2[3]) * f + EXP2[4]) * f + EXP2[5]
    powers = bits.view(F)
    for n in range(len(values)):
        values[n] = ONE / (ONE + values[n] * powers[n])


@fast
def fused_pass(rows, encoder, decoder, hidden_bias, visible_bias, mean):
    """Both matrices are hidden x visible. Each is updated in the pass that next reads it, or else at the end."""
    hidden, visible = encoder.shape
    h, old_h, hidden_step = np.zeros(hidden, F), np.zeros(hidden, F), np.zeros(hidden, F)
    z, output_step, bits = np.zeros(visible, F), np.zeros(visible, F), np.zeros(max(hidden, visible), np.int32)
    for n in range(len(rows)):
        before, shrink = max(n - 1, 0), SHRINK if n else ONE
        for j in range(hidden):
            total, step = F(0), hidden_step[j]
            for i in range(visible):
                weight = encoder[j, i] * shrink - step * rows[before, i]
                encoder[j, i] = weight
                total += weight * rows[n, i]
            old_h[j], h[j] = h[j], total
        activate(h, hidden_bias, bits)
        z[:] = 0
        for j in range(hidden):
            now, then = h[j], old_h[j]
            for i in range(visible):
                weight = decoder[j, i] * shrink - then * output_step[i]
                decoder[j, i] = weight
                z[i] += weight * now
        activate(z, visible_bias, bits)
        for i in range(visible):
            output_step[i] = RATE * (z[i] - rows[n, i]) * z[i] * (ONE - z[i])
            visible_bias[i] -= output_step[i]
        for j in range(hidden):
            total = F(0)
            for i in range(visible):
                total += decoder[j, i] * output_step[i]
            hidden_step[j] = total
        for j in range(hidden):
            mean[j] += FRESH * (h[j] - mean[j])
            share = min(max(mean[j], LEAST), MOST)
            pull = RATE * WEIGHT * ((ONE - TARGET) / (ONE - share) - TARGET / share)
            hidden_step[j] = (hidden_step[j] + pull) * h[j] * (ONE - h[j])
            hidden_bias[j] -= hidden_step[j]
    for j in range(hidden):
        for i in range(visible):
            encoder[j, i] = encoder[j, i] * SHRINK - hidden_step[j] * rows[-1, i]
            decoder[j, i] = decoder[j, i] * SHRINK - h[j] * output_step[i]


def aligned(array):
    """A copy that starts on a cache line; NumPy promises only 16 bytes, and split loads would slow the loop."""
    room = np.empty(array.size + 16, F)
    copy = room[-room.ctypes.data % 64 // 4 :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy


def build_numba(job):
    rows = aligned(patches(job.batches, job.widths[0]))
    weights, hidden_bias, visible_bias, decoder = peers.initial_parameters("sae", *job.widths)
    state = [aligned(a) for a in (weights.T, decoder, hidden_bias, visible_bias, hidden_bias + TARGET)]
    fused_pass(rows[:2], *state)  # compiles
    return lambda: (seconds(lambda: fused_pass(rows, *state), job.passes) * job.passes, [("numba", "float32")])


def build_fit(job, threads, online=True):
    """The thread count is a ceiling, as a machine's cores are: a fit takes fewer where they would not pay."""
    from deeppre.engines.native import ladder, session

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    if not online:
        session.chosen_strategy, ladder.MOST_ROWS = lambda *_: None, 0
    return build_ours(job, "native", "auto")


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1)
@click.option("--quick", is_flag=True, help="The three standard jobs alone.")
@click.option("--rounds", default=3)
def main(jobs, quick, rounds):
    table = []
    for text in jobs or (STANDARD_JOBS if quick else STANDARD_JOBS + UNTUNED_JOBS):
        job = Job.parse(text, OPERATIONS)
        builders = {
            "one thread": partial(build_fit, job, 1),
            "two threads": partial(build_fit, job, 2),
            "general path": partial(build_fit, job, 2, online=False),
        }
        if job.kind == "sae" and job.batch_size == 1:
            builders["Numba"] = partial(build_numba, job)
        with Contenders(builders) as contenders:
            times, notes = contenders.take_turns(rounds)
        speeds = {name: f"{job.batches * job.passes / statistics.median(taken):,.0f}" for name, taken in times.items()}
        gains = {name: f"{median_ratio(taken, times['two threads']):.2f}x" for name, taken in times.items()}
        rivals = (cell.get(name, "") for name in ("general path", "Numba") for cell in (speeds, gains))
        table.append((text, notes["two threads"][0][1], speeds["one thread"], speeds["two threads"], *rivals))
        click.echo(f"{text} done", err=True)
    print_table(("job", "ran in", "one thread", "two threads", "general path", "gain", "Numba", "gain"), table)


if __name__ == "__main__":
    main()
