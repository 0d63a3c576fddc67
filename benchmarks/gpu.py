"""Test the cuda engine on this machine's GPU, then race a plain `fit` against torch.compile and a JAX scan.

All run SGD with weight decay in bfloat16, for about the same time. A job is KIND:VISIBLE:HIDDEN:BATCH, KIND being sae
or rbm. The peers start with their batches cut and on the device, while `fit` also checks, sends and shuffles its rows.
"""

import importlib
import math
import statistics
import subprocess
import sys
from concurrent.futures import wait
from functools import partial
from importlib.metadata import version
from pathlib import Path

import click
import gpu_peers
import numpy as np
import peers
from harness import Contenders, median_ratio, patches, print_table, seconds
from race import DATA_ROWS, STANDARD_JOBS, Job, operations_per_row

import deeppre
from deeppre.cpus import available_cpus
from deeppre.engines import engine_class
from deeppre.errors import UsageError

PEERS = {
    "torch": partial(gpu_peers.torch_trainer, mode="default"),
    "jax": gpu_peers.jax_trainer,
    "torch-autotuned": partial(gpu_peers.torch_trainer, mode="max-autotune-no-cudagraphs"),
}
LIBRARIES = {"deeppre": "torch", "jax": "jax"}  # the others need torch's compiler
TESTS = Path(__file__).parent.parent / "tests" / "engines"  # those with "cuda" in their file's name or their own
STREAMED_COPIES = 20  # of the rows, for a single pass, in which nothing can stay on the device
FEWEST_BATCHES = 8  # in a peer's pass, so that its launch costs it next to nothing


def timed_turns(train, rows_per_pass, duration, note):
    """A contender's turn: (seconds per row, note), over as many passes as take about `duration`."""
    train(2)  # compiles
    passes = 0

    def turn():
        nonlocal passes
        if not passes:
            passes, fixed = 4, seconds(lambda: train(2))
            while (took := seconds(partial(train, passes)) - fixed) < duration / 20:
                passes *= 3
            passes = math.ceil(passes * duration / took)
        took = seconds(partial(train, passes))
        return took / (passes * rows_per_pass), note()

    return turn


def build_ours(kind, visible, hidden, batch_size, duration):
    options = {"optimizer": "sgd", "learning_rate": peers.RATE, "momentum": 0.0, "weight_decay": peers.WEIGHT_DECAY}
    if kind == "sae":
        options |= {"sparsity_target": peers.SPARSITY_TARGET, "sparsity_weight": peers.SPARSITY_WEIGHT}
    model = (deeppre.RBM if kind == "rbm" else deeppre.SparseAutoencoder)(
        n_components=hidden, batch_size=batch_size, engine="cuda", precision="bfloat16", random_state=0, **options
    )
    batches = max(2, DATA_ROWS // batch_size)
    rows = patches(batches * batch_size, visible)

    def train(passes):
        model.set_params(n_iter=passes).fit(rows)
        assert (model.engine_, model.precision_, model.n_steps_) == ("cuda", "bfloat16", passes * batches)

    def waiting():
        return model._timing.loader_wait_seconds / model._timing.seconds

    pixels = np.tile(np.rint(rows * 255).astype(np.uint8), (STREAMED_COPIES, 1))
    for _ in range(2):  # the first compiles
        model.set_params(n_iter=1).fit(pixels)
    streamed = waiting()
    return timed_turns(train, len(rows), duration, lambda: (waiting(), streamed))


def build_peer(name, kind, visible, hidden, batch_size, duration):
    rows = patches(max(FEWEST_BATCHES, DATA_ROWS // batch_size) * batch_size, visible)
    train = PEERS[name](kind, rows.reshape(-1, batch_size, visible), hidden)
    return timed_turns(train, len(rows), duration, lambda: np.isfinite(train(0)).all())


def preload(contender):
    importlib.import_module(LIBRARIES.get(contender, "torch._inductor.compile_fx"))


def describe_machine():
    import torch

    try:
        engine_class("cuda").precisions()
    except UsageError as error:
        raise click.ClickException(str(error)) from error
    versions = (f"{name} {version(name)}" for name in ("torch", "triton", "jax"))
    return ", ".join([torch.cuda.get_device_name(), f"{available_cpus()} CPU cores", *versions])


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1)
@click.option("--tests/--no-tests", default=True)
@click.option("--peer", "rivals", type=click.Choice(list(PEERS)), multiple=True, default=("torch", "jax"))
@click.option("--rounds", default=3)
@click.option("--seconds", "duration", default=3.0, help="About how long a timed run is.")
def main(jobs, tests, rivals, rounds, duration):
    print(describe_machine(), flush=True)
    parsed = {text: Job.parse(text, operations=0) for text in jobs or STANDARD_JOBS}
    if any(len(job.widths) != 2 for job in parsed.values()):
        raise click.UsageError("A job here is one layer: KIND:VISIBLE:HIDDEN:BATCH.")
    races = {}
    for text, job in parsed.items():
        given = job.kind, *job.widths, job.batch_size, duration
        builders = {"deeppre": partial(build_ours, *given)} | {
            name: partial(build_peer, name, *given) for name in rivals
        }
        races[text] = Contenders(builders)
    # Imports may run side by side. Compilers may not: the peers' time their candidates on the GPU.
    loading = [process.submit(preload, name) for race in races.values() for name, process in race.processes.items()]
    if tests and subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS, "-k", "cuda"]).returncode:
        raise click.ClickException("The engine's tests failed.")
    wait(loading)
    table = []
    for text, job in parsed.items():
        with races[text] as contenders:
            times, notes = contenders.take_turns(rounds)
        assert all(notes[name] for name in rivals), "a peer diverged"
        medians = {name: statistics.median(taken) for name, taken in times.items()}
        best, rate = min(rivals, key=medians.get), operations_per_row(job.widths) / medians["deeppre"]
        figures = f"{median_ratio(times[best], times['deeppre']):.2f}x", best, *map("{:.1%}".format, notes["deeppre"])
        steps = (f"{taken * job.batch_size * 1e6:.1f}" for taken in medians.values())
        table.append((text, *figures, f"{rate / 1e12:.0f}", *steps))
        click.echo(" ".join(table[-1]), err=True)
    headings = "job", "ratio", "best peer", "waiting", "in one pass", "TFLOP/s", "microseconds a step: deeppre"
    print_table((*headings, *rivals), table)


if __name__ == "__main__":
    main()
