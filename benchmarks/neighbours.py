"""deeppre on a shared machine: several fits at once against the same fits in turn, and a fit beside a busy core."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import click
from harness import PAUSE, median_ratio, patches, print_table, seconds, set_environment

import deeppre
from deeppre.engines.native import binding
from deeppre.engines.native.sharing import SHARINGS

# Model, visible, hidden, batch size, steps: a small batch meets at a barrier far more often than a large one.
JOBS = [
    ("RBM", 784, 256, 10, 4000),
    ("SparseAutoencoder", 784, 196, 100, 2000),
    ("SparseAutoencoder", 1024, 512, 5000, 30),
    ("SparseAutoencoder", 64, 25, 10_000, 600),
]
N_ROWS = 20_000
SPAWN = multiprocessing.get_context("spawn")
rows_of = cache(partial(patches, N_ROWS))


def fit(job, scale, sharing=None):
    """With the default number of threads, so that each fit believes that it has the machine to itself."""
    name, visible, hidden, batch_size, steps = job
    binding.AUTOMATIC = sharing or binding.AUTOMATIC
    options = {"batch_size": batch_size, "max_steps": max(1, int(steps * scale)), "n_iter": 10**6, "random_state": 0}
    model = getattr(deeppre, name)(n_components=hidden, engine="native", **options)
    return seconds(partial(model.fit, rows_of(visible)))


def in_turn_and_at_once(processes, job, scale):
    def at_once():
        for future in [process.submit(fit, job, scale) for process in processes]:
            future.result()

    in_turn = sum(time.sleep(PAUSE / 10) or process.submit(fit, job, scale).result() for process in processes)
    return in_turn, seconds(at_once)


def spin():
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    while True:
        pass


@contextmanager
def busy_core():
    process = SPAWN.Process(target=spin, daemon=True)
    process.start()
    try:
        time.sleep(5 * PAUSE)  # its imports
        yield
    finally:
        process.kill()
        process.join()


def by_sharing(job, scale, rounds):
    times = [[fit(job, scale, sharing) for sharing in SHARINGS] for _ in range(rounds)]
    return [f"{statistics.median(column):.3f}" for column in zip(*times, strict=True)]


def label(job):
    return "{} {} x {}, batch {}".format(*job)


@click.command(help=__doc__)
@click.option("--fits", default=4)
@click.option("--rounds", default=3)
@click.option("--quick", is_flag=True, help="One round of shorter fits.")
def main(fits, rounds, quick):
    set_environment({})
    rounds, scale = (1, 0.4) if quick else (rounds, 1)
    table = []
    with ExitStack() as stack:
        processes = [stack.enter_context(ProcessPoolExecutor(1, SPAWN)) for _ in range(fits)]
        for job in JOBS:
            in_turn_and_at_once(processes, job, 0)  # compiles, and cuts the patches
            in_turn, at_once = zip(*(in_turn_and_at_once(processes, job, scale) for _ in range(rounds)), strict=True)
            medians = (f"{statistics.median(times):.2f}" for times in (in_turn, at_once))
            table.append((label(job), *medians, f"{median_ratio(at_once, in_turn):.2f}"))
    print_table((f"{fits} fits of", "in turn, s", "at once, s", "ratio"), table)

    large = [job for job in JOBS if job[3] >= 1000]  # smaller batches are cut by columns, whatever the sharing
    for job in large:
        fit(job, 0)
    table = [(label(job), "quiet", *by_sharing(job, scale, rounds)) for job in large]
    with busy_core():
        table += [(label(job), "one core busy", *by_sharing(job, scale, rounds)) for job in large]
    print_table(("one fit of", "machine", *(f"{sharing}, s" for sharing in SHARINGS)), table)


if __name__ == "__main__":
    main()
