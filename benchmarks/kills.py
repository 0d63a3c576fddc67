"""Kill `deeppre pretrain` at random moments and resume it; and what checkpoints cost a run."""

import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import click
import h5py
from click.testing import CliRunner
from harness import patches, print_table, seconds

from deeppre.cli import main as command_line
from deeppre.store.checkpoint import CheckpointFile, read_checkpoint

# Checkpoints are written as often as they can be, so that many kills fall in the middle of one.
JOB = "pretrain x.h5 --layers 256,128,64,32 --epochs 6 --checkpoint-seconds 0 --seed 1 --resume --no-pictures --model"


def attempt(folder, model, patience=None):
    """Whether the job ended by itself. It is forked from this process, so no kill is wasted on imports or compiling."""

    def job():
        os.chdir(folder)
        sys.stdout = sys.stderr = open("../log", "a")  # noqa: SIM115
        command_line([*JOB.split(), model])

    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join(patience)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        raise click.ClickException((folder.parent / "log").read_text().splitlines()[-1])
    return process.exitcode == 0


def kill_and_resume(root, count, models, n_rows):
    """Jobs are killed and resumed until `count` kills have hit. Gives the jobs, and where the kills fell."""
    with h5py.File(root / "x.h5", "w") as file:
        file["x"] = patches(n_rows, 256)

    def new_folder():
        (folder := Path(tempfile.mkdtemp(dir=root))).joinpath("x.h5").symlink_to(root / "x.h5")
        return folder

    whole, moments, places, jobs = {}, random.Random(0), [], 0
    while len(places) < count:
        model = models[jobs % len(models)]
        if model not in whole:
            with chdir(first := new_folder()):  # in this process, so that the others find everything loaded
                CliRunner().invoke(command_line, [*JOB.split(), model], catch_exceptions=False)
            whole[model] = (first / "stack.h5").read_bytes(), seconds(lambda m=model: attempt(new_folder(), m))
        folder, (expected, took), jobs = new_folder(), whole[model], jobs + 1
        while not attempt(folder, model, moments.uniform(0, 0.7 * took) if len(places) < count else None):
            places.append(place_of_kill(folder))
        if (folder / "stack.h5").read_bytes() != expected:
            raise click.ClickException(f"Job {jobs} ended with another model file than the job that was never killed.")
        if (left := sorted(os.listdir(folder))) != ["stack.h5", "x.h5"]:
            raise click.ClickException(f"Job {jobs} left {left}.")
    return jobs, places


def place_of_kill(folder):
    if any(folder.glob("*.part")):
        return "during a write"
    if (folder / "stack.h5").exists():
        return "after the model was saved"
    left = read_checkpoint(folder / "stack.h5.checkpoint")
    return f"with layer {len(left.tasks)} in the checkpoint" if left else "before the first checkpoint"


def checkpoint_cost(folder, flags):
    """The seconds of a command, and those of them that go to its checkpoints. A difference would drown in noise."""
    spent = []

    def timed(function):
        def call(*arguments):
            began, result = time.perf_counter(), function(*arguments)
            spent.append(time.perf_counter() - began)
            return result

        return call

    line = ["pretrain", "--layers", "1024,512,256,128", "--out", str(folder / "stack.h5"), "--force", *flags.split()]
    with ExitStack() as patched:
        for name in "save", "close":
            patched.enter_context(mock.patch.object(CheckpointFile, name, timed(getattr(CheckpointFile, name))))
        took = seconds(lambda: CliRunner().invoke(command_line, line, catch_exceptions=False))
    return took, sum(spent)


@click.command()
@click.option("--kills", default=50, help="0 measures the cost alone.")
@click.option("--quick", is_flag=True, help="Three kills, and no timing.")
@click.option("--cost/--no-cost", default=True, help="Also time the checkpoints.")
@click.option("--folder", default=".", help="Where the files are written, which decides the cost.")
def main(kills, quick, cost, folder):
    with tempfile.TemporaryDirectory(dir=folder) as name:
        root = Path(name).resolve()
        jobs, places = kill_and_resume(root, *(3, ["rbm"], 2000) if quick else (kills, ["autoencoder", "rbm"], 20_000))
        if places:
            print_table(["killed", "times"], [(place, places.count(place)) for place in sorted(set(places))])
            click.echo(
                f"{len(places)} kills in {jobs} jobs; every model file equals the unkilled job's, byte for byte."
            )
        rows = []
        for flags, repeats in [] if quick or not cost else [("", 3), ("--epochs 20 --checkpoint-seconds 5", 1)]:
            took, spent = map(
                statistics.median, zip(*(checkpoint_cost(root, flags) for _ in range(repeats)), strict=True)
            )
            rows.append((flags or "defaults", f"{took:.2f} s", f"{spent:.3f} s", f"{spent / took:.2%}"))
        if rows:
            print_table(["pretrain --layers 1024,512,256,128", "run", "checkpoints", "share"], rows)


if __name__ == "__main__":
    main()
