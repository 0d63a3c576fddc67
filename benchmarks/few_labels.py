"""MNIST's test accuracy from few labels: with and without pretraining, and with and without the unlabelled rows.

FOLDER holds MNIST's IDX files. Each figure is the mean of five draws of the labelled rows, equally many of each digit.
"""

import time
from pathlib import Path

import click
import numpy as np
from harness import print_table
from sklearn.linear_model import LogisticRegression

import deeppre

LAYERS, DRAWS = [784, 256, 128], 5
WAYS = {
    "the default": {},
    "consistency=0": {"consistency": 0},
    "pretrain=False": {"pretrain": False},
    "both off": {"pretrain": False, "consistency": 0},
}


def digits(folder, part):
    data = deeppre.open_data(
        Path(folder, f"{part}-images-idx3-ubyte.gz"), label=Path(folder, f"{part}-labels-idx1-ubyte.gz")
    )
    return np.asarray(data), data.labels.astype(int)


@click.command(help=__doc__)
@click.argument("folder")
def main(folder):
    (X, y), test = digits(folder, "train"), digits(folder, "t10k")
    stacks, table = [deeppre.Stack(LAYERS, random_state=seed).fit(X) for seed in range(DRAWS)], []
    for count in 100, 1000:
        scores, seconds = {name: [] for name in [*WAYS, "logistic regression"]}, []
        for seed, stack in enumerate(stacks):
            random, few = np.random.default_rng(seed), np.full(len(y), -1)
            chosen = np.concatenate([random.permutation(np.flatnonzero(y == n))[: count // 10] for n in range(10)])
            few[chosen] = y[chosen]
            for name, options in WAYS.items():
                began = time.perf_counter()
                model = deeppre.StackClassifier(stack, unlabeled=-1, random_state=seed, **options).fit(X, few)
                seconds += [] if options else [time.perf_counter() - began]
                scores[name].append(model.score(*test))
            linear = LogisticRegression(max_iter=500).fit(X[chosen] / 255, y[chosen])
            scores["logistic regression"].append(linear.score(test[0] / 255, test[1]))
        figures = (f"{np.mean(each):.2%} ± {100 * np.std(each):.1f}" for each in scores.values())
        table.append((count, *figures, f"{np.median(seconds):.1f}"))
    print_table(["labels", *scores, "seconds to fine-tune"], table)


if __name__ == "__main__":
    main()
