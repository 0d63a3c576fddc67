"""Repeat the published MNIST experiments from their files in configs/, through the command line.

    python benchmarks/reproductions.py FOLDER_OF_MNIST [EXPERIMENT...] [--validate]

With --validate the last 10,000 training digits are held out and stand in for the test set. Settings are chosen so.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import print_table

import deeppre

CONFIGS = Path(__file__).parent.parent / "configs"
VALIDATION_ROWS = 10_000


def command(*words):
    line = [sys.executable, "-m", "deeppre", *map(str, words), "--json"]
    return json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)


class Digits:
    """Sets of digits as files, by name."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def add(self, name, rows, labels):
        np.save(self.folder / f"{name}.npy", rows)
        np.save(self.folder / f"{name}-labels.npy", labels)

    def __getitem__(self, name):
        return self.folder / f"{name}.npy", "--label", self.folder / f"{name}-labels.npy"


def train(digits, config, pretraining="train", finetuning="train"):
    """The last model's file, and the seconds that the commands took."""
    flags = ["--config", CONFIGS / f"{config}.toml"] if isinstance(config, str) else config
    began, model = time.perf_counter(), digits.folder / "stack.h5"
    command("pretrain", *digits[pretraining], *flags, "--out", model, "--force")
    if finetuning:
        flags = flags if isinstance(config, str) else flags[2:]
        stack, model = model, digits.folder / "tuned.h5"
        command("finetune", stack, *digits[finetuning], *flags, "--out", model, "--force")
    return model, time.perf_counter() - began


def classified(digits, config, pretraining="train", finetuning="train", test="test"):
    model, seconds = train(digits, config, pretraining, finetuning)
    accuracy = command("evaluate", model, *digits[test])["accuracy"]
    return f"{accuracy:.2%} right, {1 - accuracy:.2%} wrong", seconds


def pydeep(digits):
    model, seconds = train(digits, "pydeep-rbm", "cut-train", None)
    exact = command("evaluate", model, digits["cut-test"][0])
    estimate, error = deeppre.load(model).layers_[0].log_partition("ais", return_error=True)
    gap = estimate - exact["log_partition"]
    return f"log-likelihood {exact['log_likelihood']:.2f}; annealing is off by {gap:.3f} +- {error:.3f}", seconds


def deep_autoencoder(digits):
    model, seconds = train(digits, "hinton-autoencoder")
    found = command("evaluate", model, digits["test"][0], "--train", digits["train"][0])
    return f"squared error {found['squared_error']:.2f}, PCA {found['pca_squared_error']:.2f}", seconds


EXPERIMENTS = {
    "pydeep-rbm": pydeep,
    "ufldl-self-taught": lambda digits: classified(digits, "ufldl-self-taught", "high", "low-first", "low-second"),
    "ufldl-stacked": lambda digits: classified(digits, "ufldl-stacked"),
    "ufldl-stacked-defaults": lambda digits: classified(digits, ["--layers", "784,200,200", "--seed", 0]),
    "hinton-autoencoder": deep_autoencoder,
    "hinton-classifier": lambda digits: classified(digits, "hinton-classifier"),
}


def read(folder, part):
    images, labels = (next(folder.glob(f"{part}-{kind}*")) for kind in ("images", "labels"))
    with deeppre.open_data(images, label=labels) as dataset:
        return np.asarray(dataset).reshape(-1, 28, 28), dataset.labels


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist", type=Path, help="the folder of the four IDX files")
    parser.add_argument("experiments", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; by default all")
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    rows, labels = read(arguments.mnist, "train")
    sets = {"train": (rows, labels), "test": read(arguments.mnist, "t10k")}
    if arguments.validate:
        parts = {"train": slice(-VALIDATION_ROWS), "test": slice(-VALIDATION_ROWS, None)}
        sets = {name: (rows[part], labels[part]) for name, part in parts.items()}
    sets |= {f"cut-{name}": (values > 127, classes) for name, (values, classes) in sets.items()}
    first, second = np.array_split(np.flatnonzero(labels < 5), 2)
    subsets = {"high": labels >= 5, "low-first": first, "low-second": second}
    sets |= {name: (rows[chosen], labels[chosen]) for name, chosen in subsets.items()}
    with tempfile.TemporaryDirectory() as folder:
        digits = Digits(folder)
        for name, (values, classes) in sets.items():
            digits.add(name, values, classes)
        for name in arguments.experiments or EXPERIMENTS:
            result, seconds = EXPERIMENTS[name](digits)
            print_table([], [(name, result, f"{seconds:.0f} s")])


if __name__ == "__main__":
    main()
