"""What deeppre costs besides its products: compiling, starting the command line, and the default optimizer.

Nearly all of its time goes to the optimizers' race: 4 x (rounds + 1) fits of four passes. `--rows` shortens that.
"""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
from harness import Contenders, median_ratio, patches, print_table, seconds, set_environment

import deeppre
from deeppre.engines import choose_engine

MODELS = ("SparseAutoencoder", "RBM")
warnings.simplefilter("ignore", deeppre.HealthWarning)  # these fits are too short to learn


def first_fit(model, rows, cache):
    """What a process's first `fit` takes beyond its second: planning, and compiling or reading the cache."""
    set_environment({"DEEPPRE_CACHE_DIR": cache})
    fit = partial(model.fit, rows)
    return seconds(fit) - seconds(fit), model.precision_


def compile_times(name, visible, hidden, rounds):
    """Each fit has a new process. It is forked from this one, which has the imports and has trained nothing."""
    model, rows = getattr(deeppre, name)(n_components=hidden, max_steps=1, random_state=0), patches(2000, visible)
    choose_engine("auto", "auto")  # its imports are paid once a process, not once a layer
    times, notes = {"cold": [], "cached": []}, {}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for state, taken in times.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                    took, notes[state] = process.submit(first_fit, model, rows, cache).result()
                taken.append(took)
    return [(f"{name}: compiling, {s}", f"{statistics.median(times[s]):.3f} s", notes[s]) for s in times]


def build_fit(name, visible, hidden, n_rows, **options):
    model, rows = (
        getattr(deeppre, name)(n_components=hidden, n_iter=4, random_state=0, **options),
        patches(n_rows, visible),
    )
    model.fit(rows)  # compiles
    return lambda: (seconds(partial(model.fit, rows)), model.precision_)


def optimizer_share(name, visible, hidden, n_rows, rounds):
    default = partial(build_fit, name, visible, hidden, n_rows)
    plain = partial(default, optimizer="sgd", learning_rate=0.05, momentum=0.0)
    with Contenders({"default": default, "sgd": plain}) as contenders:
        times, notes = contenders.take_turns(rounds)
    share = median_ratio(times["sgd"], times["default"])
    return f"{name}: default optimizer's rows/s over plain SGD's", f"{share:.0%}", "{default}, {sgd}".format_map(notes)


def help_time(rounds):
    show = partial(
        subprocess.run, [Path(sys.executable).with_name("deeppre"), "--help"], capture_output=True, check=True
    )
    return "deeppre --help", f"{statistics.median(seconds(show) for _ in range(rounds)):.3f} s", ""


@click.command(help=__doc__)
@click.option("--visible", default=1024)
@click.option("--hidden", default=512)
@click.option("--rows", "n_rows", default=50_000, help="For the optimizers' race.")
@click.option("--rounds", default=5)
def main(visible, hidden, n_rows, rounds):
    set_environment({})
    table = [help_time(rounds), *(optimizer_share(name, visible, hidden, n_rows, rounds) for name in MODELS)]
    table += [row for name in MODELS for row in compile_times(name, visible, hidden, rounds)]
    print_table(("what", "median", "precision"), table)


if __name__ == "__main__":
    main()
