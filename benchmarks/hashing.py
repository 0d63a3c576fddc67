"""What the hash of the data adds to a run of one epoch and one layer, the shortest that reads all of it.

The hash is made in the pass for the statistics, so that pass is timed with and without it. The difference of two whole
runs would drown in noise.
"""

import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from harness import patches, print_table

import deeppre
from deeppre.data import measure, open_data
from deeppre.data.hashing import hash_when_measured
from deeppre.threads import thread_count

JOBS = [(784, 500, "uint8"), (784, 500, "float32"), (1024, 512, "float32"), (784, 64, "float32"), (64, 25, "float32")]


def cost(path, hidden, threads, clock, rounds):
    """The median seconds of the run, and of its hashing."""

    def seconds(action):
        began = clock()
        action()
        return clock() - began

    def fit():
        deeppre.SparseAutoencoder(hidden, n_iter=1, n_jobs=threads, checkpoint=f"{path}.checkpoint").fit(path)

    def measure_rows(hashes):
        with open_data(path) as dataset:
            if hashes:
                hash_when_measured(dataset)
            return seconds(lambda: measure(dataset, threads))

    fit()  # which compiles
    runs = [seconds(fit) for _ in range(rounds)]
    extras = [measure_rows(True) - measure_rows(False) for _ in range(3 * rounds)]
    return statistics.median(runs), statistics.median(extras)


@click.command()
@click.option("--values", default=2**27, help="In each job's file.")
@click.option("--threads", type=int, help="By default all.")
@click.option("--cpu-time", is_flag=True, help="In place of wall time, for a busy machine.")
@click.option("--rounds", default=3)
def main(values, threads, cpu_time, rounds):
    table, clock = [], time.process_time if cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        for width, hidden, dtype in JOBS:
            rows = patches(values // width, width)
            np.save(path := Path(folder, "x.npy"), (rows * 255).round().astype(dtype) if dtype == "uint8" else rows)
            run, extra = cost(path, hidden, thread_count(threads), clock, rounds)
            table.append(
                (f"{width}-{hidden}", f"{len(rows):,}", dtype, f"{run:.2f} s", f"{extra:.3f} s", f"{extra / run:.1%}")
            )
    print_table(["layer", "rows", "type", "run", "hashing", "share"], table)


if __name__ == "__main__":
    main()
