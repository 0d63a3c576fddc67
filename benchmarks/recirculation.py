"""The recirculation network on NSL-KDD: the runs of Turchenko et al., and what the defaults keep and detect.

TRAIN and TEST are NSL-KDD's text files. Each of their three columns of words becomes one number, the word's place in
the alphabet, which gives the paper's 41 inputs. Columns are scaled to the training rows' range.
"""

import os
import statistics
import tomllib
import warnings
from functools import partial
from pathlib import Path

import click
import network_peers
import numpy as np
from harness import median_ratio, print_table, race, set_environment, timed
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import MinMaxScaler

import deeppre
from deeppre.cpus import available_cpus

CONFIG = tomllib.loads((Path(__file__).parents[1] / "configs" / "recirculation.toml").read_text())
WIDTHS, PATTERNS = (5, 10, 15, 20, 25, 30), 1000
# At the paper's rate the error jumps about, and any rounding leads elsewhere. The race is at a rate that settles.
RATE = CONFIG["learning-rate"] / 10
PEERS = {f"{kind}{', one core' * alone}": (kind, alone) for kind in ("float32", "bfloat16") for alone in (False, True)}
DENIALS_OF_SERVICE = ("back", "land", "neptune", "pod", "smurf", "teardrop")

warnings.simplefilter("ignore", deeppre.HealthWarning)  # a fit with a rate of 0 gives JAX its first weights


def connections(*paths):
    """Each file's rows of 41 numbers, and their labels. The first file's words are the known ones."""
    tables = [deeppre.open_data(paths[0], label=41, drop="last")]
    encoding = tables[0].encoding
    tables += [deeppre.open_data(path, encoding=encoding) for path in paths[1:]]
    counts = [len(encoding.categories.get(column, [None])) for column in encoding.features]
    places, starts = np.concatenate([np.arange(1, n + 1) for n in counts]), np.cumsum([0, *counts[:-1]])
    return [(np.add.reduceat(np.asarray(table) * places, starts, axis=1), table.labels) for table in tables]


def attack_patterns(path):
    ((rows, labels),) = connections(path)
    return MinMaxScaler(clip=True).fit_transform(rows[np.isin(labels, DENIALS_OF_SERVICE)][:PATTERNS]).astype("f4")


def network(width, epochs, **options):
    options = {"optimizer": "sgd", "learning_rate": RATE, "random_state": 0} | options
    return deeppre.RecirculationNetwork(width, n_iter=epochs, **options)


def error_of(rows, hidden, output):
    """Half the squared error of a pattern."""
    return f"{((expit(expit(rows @ hidden) @ output) - rows) ** 2).sum() / 2 / len(rows):.4f}"


def ours(rows, width, epochs, **options):
    def judge(model):
        return f"{error_of(rows, model.components_.T, model.decoder_)} {model.precision_}"

    return timed(partial(network(width, epochs, **options).fit, rows), judge)


def jax_scan(rows, width, epochs, precision, one_core):
    if one_core:  # XLA's threads cost it more than they gain in the smallest networks
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    first, library = network(width, 1, learning_rate=0).fit(rows), network_peers.Jax(precision)
    x, start = library.array(rows), [first.components_.T, first.decoder_]

    def epoch(ops, weights, rate):
        h = ops.activate(x, weights[0], 0)
        z = ops.activate(h, weights[1], 0)
        outer = (z - x) * z * (1 - z)
        inner = ops.dot(outer, weights[1].T) * h * (1 - h)
        return [weights[0] - rate * ops.dot(x.T, inner), weights[1] - rate * ops.dot(h.T, outer)]

    run = library.scan(epoch, start, [np.full(epochs, RATE / len(rows), np.float32)])
    return timed(partial(run, start), lambda weights: error_of(rows, *weights))


def speed_up(alone, together, workers):
    ratio = median_ratio(alone, together)
    return f"{ratio:.2f} ({ratio / workers:.0%})"


@click.group(help=__doc__)
def main():
    set_environment({})


@main.command()
@click.argument("train")
@click.argument("out")
def patterns(train, out):
    """Write the first 1000 denials of service, for configs/recirculation.toml."""
    with open(out, "xb") as file:
        np.save(file, attack_patterns(train))


@main.command()
@click.argument("train")
@click.option("--precision", default="auto")
@click.option("--rounds", default=3)
@click.option("--quick", is_flag=True, help="The narrowest and the widest network, for a fifth of the epochs.")
def speed(train, precision, rounds, quick):
    """Against a JAX scan, and the speed-up and efficiency of threads."""
    rows, epochs, table = attack_patterns(train), CONFIG["epochs"] // (5 if quick else 1), []
    teams = [2**n for n in range(available_cpus().bit_length())]
    for width in WIDTHS[::5] if quick else WIDTHS:
        job = rows, width, epochs
        builders = {n: partial(ours, *job, precision=precision, n_jobs=n) for n in (None, *teams)}
        times, notes = race(builders | {name: partial(jax_scan, *job, *way) for name, way in PEERS.items()}, rounds)
        best = min(PEERS, key=lambda name: statistics.median(times[name]))
        speeds = (f"{epochs * len(rows) / statistics.median(times[n]) / 1e6:.1f}" for n in (None, best))
        ratio, gains = median_ratio(times[best], times[None]), (speed_up(times[1], times[n], n) for n in teams[1:])
        table.append((f"41-{width}-41", *speeds, f"{ratio:.2f}x", notes[None], f"{notes[best]} {best}", *gains))
    threads = (f"{n} threads" for n in teams[1:])
    print_table(("network", "million patterns/s", "JAX's", "ratio", "error", "JAX's", *threads), table)


@main.command()
@click.argument("train")
@click.option("--rounds", default=3)
@click.option("--quick", is_flag=True, help="The narrowest and the widest network, for a fifth of the epochs.")
def ranks(train, rounds, quick):
    """Under mpiexec: the speed-up and efficiency of ranks, each with one thread."""
    from mpi4py.MPI import COMM_WORLD as WORLD

    rows, table = attack_patterns(train), []
    for width in WIDTHS[::5] if quick else WIDTHS:
        job = rows, width, CONFIG["epochs"] // (5 if quick else 1)
        turns = ours(*job, n_jobs=1) if WORLD.rank == 0 else lambda: (0, ""), ours(*job, n_jobs=1, comm=WORLD)
        times = [], []
        for _ in range(rounds):
            for turn, own in zip(turns, times, strict=True):
                WORLD.Barrier()
                took, note = turn()
                own.append(took)
        seconds = (f"{statistics.median(own):.2f}" for own in times)
        table.append((f"41-{width}-41", *seconds, speed_up(*times, WORLD.size), note))
    if WORLD.rank == 0:
        print_table(("network", "seconds alone", f"on {WORLD.size} ranks", "speed-up", "error"), table)


@main.command()
@click.argument("train")
@click.argument("test")
def quality(train, test):
    """The defaults beside PCA, both trained on the normal connections of TRAIN and judged on TEST."""
    (rows, labels), (unseen, truth) = connections(train, test)
    scaler = MinMaxScaler().fit(rows)
    normal, unseen, attacks = scaler.transform(rows[labels == "normal"]), scaler.transform(unseen), truth != "normal"
    normal, variance, table = normal.clip(0, 1), unseen[~attacks].var(0).sum(), []
    for width in WIDTHS:
        models = deeppre.RecirculationNetwork(width, random_state=0).fit(normal), PCA(width).fit(normal)
        errors = [((model.inverse_transform(model.transform(unseen)) - unseen) ** 2).sum(1) for model in models]
        kept = (f"{1 - each[~attacks].mean() / variance:.1%}" for each in errors)
        table.append((width, *kept, *(f"{roc_auc_score(attacks, each):.3f}" for each in errors)))
    print_table(("units", "variance kept", "by PCA", "ROC area", "PCA's"), table)


if __name__ == "__main__":
    main()
