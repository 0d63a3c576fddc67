"""Does `precision="auto"` learn what float32 learns? Compares their held-out costs over three seeds.

A case passes if auto's mean cost is within 1% of float32's, or no higher than float32's worst seed. An autoencoder's
cost is the one that it minimises; an RBM's is its squared error; a stack's is the share of the variance lost.
Exits with 1 if a case fails.
"""

import gzip
import logging
import sys
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import patches, print_table
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, minmax_scale

from deeppre import RBM, SparseAutoencoder, Stack
from deeppre.training.quality import assess

SEEDS = (0, 1, 2)
TOLERANCE = 0.01
SGD = {"optimizer": "sgd", "learning_rate": 0.1, "momentum": 0.9}
UNREGULARISED = {"weight_decay": 0.0, "sparsity_weight": 0.0}
VARIANTS = {
    "linear decoder": SparseAutoencoder(decoder="linear"),
    "tied, cross-entropy": SparseAutoencoder(tied=True, loss="cross_entropy"),
    "denoising": SparseAutoencoder(corruption=0.3),
    "top-k": SparseAutoencoder(top_k=8, decoder="linear"),
    "Gaussian": RBM(visible="gaussian"),
    "Gaussian, rectified": RBM(visible="gaussian", hidden="relu"),
    "linear codes": RBM(visible="bernoulli", hidden="linear"),
    "persistent, centred": RBM(visible="bernoulli", persistent=True, centered=True),
    "CD-3, sparse": RBM(visible="bernoulli", gibbs_steps=3, sparsity_target=0.1),
}
MOST_ROWS = 20_000  # of a large file
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def read_mnist(path):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784) / np.float32(255)


def read_kdd(path):
    """41 features, of which three are words, then a label and a difficulty."""
    fields, words = np.loadtxt(path, str, delimiter=",", usecols=range(41)), [1, 2, 3]
    numbers = minmax_scale(np.delete(fields, words, axis=1).astype(np.float32))
    return np.hstack([numbers, OneHotEncoder(sparse_output=False, dtype=np.float32).fit_transform(fields[:, words])])


def read_spambase(path):
    return np.loadtxt(path, np.float32, delimiter=",")[:, :-1]


def cases(steps, mnist, kdd, spambase):
    """Name, rows, and model."""
    digits, photos = load_digits().data / 16, patches(MOST_ROWS, 256)
    data = {"digits": (digits, 48), "patches": (photos, 128), "low contrast": (0.6 + 0.02 * photos, 128)}
    files = ("MNIST", mnist, read_mnist, 100), ("NSL-KDD", kdd, read_kdd, 64), ("spambase", spambase, read_spambase, 32)
    data |= {name: (read(path)[:MOST_ROWS], hidden) for name, path, read, hidden in files if path}
    for name, (rows, hidden) in data.items():
        for variant, estimator in VARIANTS.items() if name in ("patches", "MNIST", "spambase") else ():
            yield f"{name}, variant, {variant}", rows, clone(estimator).set_params(n_components=hidden, max_steps=steps)
        for model, kind in {"autoencoder": SparseAutoencoder, "rbm": partial(RBM, visible="bernoulli")}.items():
            yield f"{name}, {model}, Adam", rows, kind(hidden, max_steps=steps)
            yield f"{name}, {model}, SGD", rows, kind(hidden, max_steps=steps, **SGD)
            if name in ("digits", "patches", "MNIST"):
                widths = [rows.shape[1], hidden, hidden // 2, hidden // 4]
                yield f"{name}, {model}, stack", rows, Stack(widths, model=model, max_steps=steps)
        if name in ("digits", "patches", "spambase"):
            yield f"{name}, long, unregularised", rows, SparseAutoencoder(hidden, max_steps=8 * steps, **UNREGULARISED)


def held_out_cost(model, rows):
    return 1 - model.score(rows) if isinstance(model, Stack) else next(assess(model._layers(), [model], rows)).cost


@click.command(help=__doc__)
@click.option("--mnist", type=FILE, help="train-images-idx3-ubyte.gz (LeCun, Cortes and Burges).")
@click.option("--kdd", type=FILE, help="An NSL-KDD file (Tavallaee et al.), plain or gzipped.")
@click.option("--spambase", type=FILE, help="spambase.data (Hopkins et al.).")
@click.option("--steps", default=1500, help="A layer's updates; long runs take eight times as many.")
@click.option("--precision", default="auto", help="What to compare with float32.")
@click.option("--only", default="", help="Run only the cases whose names hold this text.")
def main(mnist, kdd, spambase, steps, precision, only):
    logging.getLogger("deeppre").setLevel(logging.ERROR)  # the table counts the moves
    table, moves, failures = [], 0, 0
    for name, rows, model in cases(steps, mnist, kdd, spambase):
        if only not in name:
            continue
        training, held_out = train_test_split(rows, test_size=0.2, random_state=0)
        wide, narrow = (
            [clone(model).set_params(precision=each, random_state=seed).fit(training) for seed in SEEDS]
            for each in ("float32", precision)
        )
        expected, found = (np.array([held_out_cost(fit, held_out) for fit in fits]) for fits in (wide, narrow))
        gap, spread = found.mean() / expected.mean() - 1, np.ptp(expected) / expected.mean()
        passed = gap <= TOLERANCE or found.mean() <= expected.max()
        moved = sum(any(record["note"] for record in fit.history_) for fit in narrow)
        ended = " ".join(dict.fromkeys(fit.precision_ for fit in narrow))
        moves, failures = moves + moved, failures + (not passed)
        figures = f"{expected.mean():.4g}", f"{spread:.2%}", f"{gap:+.2%}", f"{moved}/{len(SEEDS)}"
        table.append((name, *figures, ended, "ok" if passed else "WORSE"))
    print_table(("case", "float32's cost", "its spread", precision, "moved up", "ended in", ""), table)
    print(f"{failures} of {len(table)} cases are worse; {moves} of {len(table) * len(SEEDS)} runs moved up.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
