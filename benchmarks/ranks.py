"""Two single-thread MPI ranks against one on the Table I job, and from that a prediction for many ranks.

    python benchmarks/ranks.py [--quick] [--precision P]

It starts mpiexec itself. In each round one rank trains alone while the other sleeps, and then both train together.
Last, each trains alone on half of every batch, which shows what this machine allows with no exchange at all.
"""

import argparse
import math
import statistics
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
from harness import median_ratio, print_table, seconds

from deeppre import Stack
from deeppre.data import photo_patches
from deeppre.engines import choose_engine
from deeppre.engines.base import Job, Steps
from deeppre.inference.sessions import write_known
from deeppre.models.steps import training_plans
from deeppre.parallel.ranks import Ranks
from deeppre.parallel.session import DistributedSession
from deeppre.training.pretraining import layer_task

TABLE_1 = tomllib.loads((Path(__file__).parents[1] / "configs" / "table1.toml").read_text())
COUNTS = 2, 16, 32, 64, 128, 256
LINKS = {10: 25e-6, 100: 2e-6}  # Gb/s, and the latency in seconds that is assumed with it: TCP's, and RDMA's


class Unlinked(Ranks):
    """The last of many ranks, whose exchanges take no time."""

    def __init__(self, count):
        object.__setattr__(self, "count", count)
        object.__setattr__(self, "scattered", [])

    size = property(lambda self: self.count)
    rank = property(lambda self: self.count - 1)

    def allreduce(self, values):
        pass

    def start_reduce_scatter(self, values, sums):
        self.scattered.append(values.nbytes)

    def start_allgather(self, values):
        pass

    def wait(self, requests):
        pass

    def allgather(self, value):
        return [value]


def step_cost(estimator, rows, count):
    """The seconds of one rank's own work in a step of this layer, and the bytes of each of the step's messages."""
    engine, precision, size = choose_engine("auto", "auto"), estimator.precision_, TABLE_1["batch-size"]
    task = layer_task(estimator._layer, estimator, len(rows), is_new=False)
    plans = training_plans(task.step, precision, engine.takes_unsigned_left())
    job = Job(plans, dict.fromkeys(plans, size), task.sizes, precision, 1)
    session = engine(job) if count == 1 else DistributedSession(engine, job, Unlinked(count))
    values = (
        vars(task.scaling)
        | task.constants
        | task.start.variables
        | {"low": task.statistics.low, "high": task.statistics.high}
    )
    write_known(session, values)
    steps = Steps(settings={**task.settings, "learning_rate": 0.0})
    for plan in "prime", "step":
        if plan in plans:
            session.run(plan, {"data": rows}, None, steps)
    took = min(seconds(lambda: session.run("step", {"data": rows}, None, steps)) for _ in range(7))
    if count == 1:
        return took, []
    session.ranks.scattered.clear()
    session.run("step", {"data": rows}, None, steps)
    return took, [each.block.nbytes for each in session.allreduces["step"]] + session.ranks.scattered


def exchange_seconds(size, count, gigabits):
    """The faster of recursive doubling and of a reduce-scatter with an all-gather."""
    rounds, a_byte = math.log2(count), 8 / gigabits / 1e9
    doubling = rounds * (LINKS[gigabits] + size * a_byte)
    return min(doubling, 2 * rounds * LINKS[gigabits] + 2 * size * (1 - 1 / count) * a_byte)


def predict(stack, X):
    inputs = [X[: TABLE_1["batch-size"]]]
    for layer in stack.layers_[:-1]:
        inputs.append(layer.transform(inputs[-1]))
    costs = {n: [step_cost(*each, n) for each in zip(stack.layers_, inputs, strict=True)] for n in (1, *COUNTS)}
    alone, table = sum(took for took, _ in costs[1]), []
    print(f"\nOne step of each layer: {alone * 1e3:.1f} ms alone; messages of {[s for _, s in costs[2]]} bytes.")
    for count in COUNTS:
        own = sum(took for took, _ in costs[count])
        table.append([count, f"{own * 1e3:.2f}"])
        for gigabits in LINKS:
            sent = sum(exchange_seconds(size, count, gigabits) for _, sizes in costs[count] for size in sizes)
            table[-1] += [f"{sent * 1e3:.2f}", f"{alone / (own + sent):.1f}x", f"{alone / (own + sent) / count:.0%}"]
    headings = [text for gigabits in LINKS for text in (f"ms at {gigabits} Gb/s", "speed-up", "efficiency")]
    print("A prediction, from a rank's measured work and the modelled exchanges:")
    print_table(["ranks", "own work, ms", *headings], table)


def wait_asleep(comm):
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(0.002)


def measure(arguments):
    from mpi4py import MPI

    comm, (rows, steps, rounds) = MPI.COMM_WORLD, (TABLE_1["patches"], TABLE_1["steps"], 3)
    rows, steps, rounds = (rows // 5, steps // 10, 2) if arguments.quick else (rows, steps, rounds)
    X = np.asarray(photo_patches(math.isqrt(TABLE_1["layers"][0]), rows, 0))
    options = {"batch_size": TABLE_1["batch-size"], "precision": arguments.precision, "n_jobs": 1, "random_state": 0}
    stacks = {1: Stack(TABLE_1["layers"], **options), 2: Stack(TABLE_1["layers"], **options, comm=comm)}
    half = Stack(TABLE_1["layers"], **options | {"batch_size": TABLE_1["batch-size"] // 2})
    times, unlinked = {count: [] for count in stacks}, []
    for length in [2] + [steps] * rounds:  # the first round compiles
        for count, stack in stacks.items():
            if comm.rank < count:
                stack.set_params(max_steps=length)
                times[count].append(seconds(lambda stack=stack: stack.fit(X)))
            wait_asleep(comm)
        half.set_params(max_steps=length)
        unlinked.append(max(comm.allgather(seconds(lambda: half.fit(X[: rows // 2])))))
    if comm.rank == 0:
        table = [
            [count, f"{statistics.median(times[count][1:]):.2f}", stack.precision_, f"{stack.score(X[:4096]):.2%}"]
            for count, stack in stacks.items()
        ]
        print_table(["ranks", "seconds of fit", "precision", "variance kept"], table)
        print(f"Efficiency of two ranks: {median_ratio(times[1][1:], times[2][1:]) / 2:.1%} (target 93%)")
        print(f"Two unlinked fits on half the rows each: {median_ratio(times[1][1:], unlinked[1:]) / 2:.1%}")
        predict(stacks[1], X)
    wait_asleep(comm)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a tenth of the steps, on a fifth of the rows")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--launched", action="store_true", help=argparse.SUPPRESS)
    if (arguments := parser.parse_args()).launched:
        measure(arguments)
    else:
        mpiexec = Path(sys.executable).with_name("mpiexec")
        command = [mpiexec, "-n", "2", "-bind-to", "hwthread", sys.executable, "-m", "mpi4py", *sys.argv, "--launched"]
        sys.exit(subprocess.run(command).returncode)
