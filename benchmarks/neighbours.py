"""deeppre on a shared machine: several fits at once against the same fits in turn, and fits beside busy processes."""

import multiprocessing
import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import click
from harness import PAUSE, median_ratio, patches, print_table, seconds, set_environment

import deeppre
from deeppre.cpus import available_cpus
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
ROUNDS_BY_THREADS, HOPELESS = 4, 4  # times the other tables' rounds; a count that is so much slower runs only once
CPUS = available_cpus()
FIXED, TOO_MANY = sorted({1, max(1, CPUS // 2), CPUS}), 32 * CPUS
SPAWN = multiprocessing.get_context("spawn")
rows_of = cache(partial(patches, N_ROWS))


def fit(job, scale, sharing=None, threads=None):
    name, visible, hidden, batch_size, steps = job
    warnings.simplefilter("ignore", deeppre.HealthWarning)  # a fit that only compiles learns nothing
    binding.AUTOMATIC = sharing or binding.AUTOMATIC
    options = {"batch_size": batch_size, "max_steps": max(1, int(steps * scale)), "n_iter": 10**6, "random_state": 0}
    model = getattr(deeppre, name)(n_components=hidden, engine="native", n_jobs=threads, **options)
    return seconds(partial(model.fit, rows_of(visible)))


def in_turn_and_at_once(processes, job, scale):
    def at_once():
        for future in [process.submit(fit, job, scale) for process in processes]:
            future.result()

    in_turn = sum(time.sleep(PAUSE / 10) or process.submit(fit, job, scale).result() for process in processes)
    return in_turn, seconds(at_once)


@contextmanager
def busy(count):
    """So many processes that spin. In another session, Linux would weigh them against all our threads together."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        time.sleep(PAUSE)
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def by_threads(job, scale, rounds):
    """The default, each fixed count, and far too many; and the default's time over the best fixed count's.

    These are means of many rounds. Beside busy processes, Linux leaves a thread either a whole core or half of one for
    seconds on end, so the same fit takes one of two times, and a median would jump between them.
    """
    times = {threads: [fit(job, scale, threads=threads)] for threads in (None, *FIXED, TOO_MANY)}
    (fastest,) = min(times.values())
    in_the_race = [threads for threads, (first,) in times.items() if threads is None or first < HOPELESS * fastest]
    for threads in in_the_race * (ROUNDS_BY_THREADS * rounds - 1):
        times[threads].append(fit(job, scale, threads=threads))
    default, *fixed, too_many = map(statistics.mean, times.values())
    return [f"{each:.2f}" for each in (default, *fixed, too_many, default / min(fixed))]


def by_sharing(job, scale, rounds):
    times = [[fit(job, scale, sharing, CPUS) for sharing in SHARINGS] for _ in range(rounds)]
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

    for job in JOBS:
        fit(job, 0)
    table = []
    for count in range(3):
        with busy(count):
            table += [(label(job), count, *by_threads(job, 2 * scale, rounds)) for job in JOBS]
    columns = (f"{threads} threads, s" for threads in (*FIXED, TOO_MANY))
    print_table(("one fit of", "busy processes", "default, s", *columns, "default / best"), table)

    large = [job for job in JOBS if job[3] >= 1000]  # smaller batches are cut by columns, whatever the sharing
    table = [(label(job), "quiet", *by_sharing(job, scale, rounds)) for job in large]
    with busy(1):
        table += [(label(job), "one busy process", *by_sharing(job, scale, rounds)) for job in large]
    print_table(("one fit of", "machine", *(f"{sharing}, s" for sharing in SHARINGS)), table)


if __name__ == "__main__":
    main()
