"""Batch backpropagation on nine of the UCI sets that Tsaregorodtsev used. FOLDER holds their files.

Words are one-hot encoded. Each set is split at random, by class, into three quarters for training and one for testing.
"""

import statistics
import warnings
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import Contenders, median_ratio, print_table, seconds, set_environment
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

import deeppre

# The paper's hidden units, and how the file is read.
SETS = {
    "car.data": (15, {"label": "last"}),
    "pendigits.tra": (10, {"label": "last"}),
    "vowel.arff": (15, {"label": "last", "drop": [0, 1]}),
    "optdigits.tra": (10, {"label": "last"}),
    "yeast.data": (40, {"label": "last"}),
    "sat.trn": (20, {"label": "last", "header": True}),
    "letter-recognition.data": (25, {"label": "first", "header": True}),
    "agaricus-lepiota.data": (10, {"label": "first"}),
    "spambase.data": (25, {"label": "last"}),
}
WIDE = 100
PATTERNS_IN_A_TURN = 2_000_000
TEAMS = [{"schedule": way, "pin_threads": pinned} for pinned in (False, True) for way in ("queue", "static", "steal")]


def read(path):
    table = deeppre.open_data(path, **SETS[path.name][1])
    return np.array(table), np.unique(table.labels, return_inverse=True)[1]


def split(rows, labels):
    return train_test_split(rows, labels, test_size=0.25, stratify=labels, random_state=0)


def classifying(library):
    """Each turn has a new seed. scikit-learn is given standardised rows, and deeppre the rows as they are."""
    warnings.simplefilter("ignore", ConvergenceWarning)

    def turn(parts, hidden, seed):
        train, test, labels, truth = parts
        if library == "deeppre":
            model = deeppre.BackpropClassifier(hidden, random_state=seed)
            if seed == 0:
                model.fit(train, labels)  # compiles
        else:
            train, test = map(StandardScaler().fit(train).transform, (train, test))
            model = MLPClassifier((hidden,), random_state=seed)
        return seconds(lambda: model.fit(train, labels)), model.score(test, truth)

    return turn


def sharing(options):
    warnings.simplefilter("ignore", deeppre.HealthWarning)  # the short fit only compiles

    def turn(rows, labels, hidden):
        model = deeppre.BackpropClassifier(
            hidden, n_iter=20, optimizer="sgd", learning_rate=0.1, precision="float32", **options
        )
        model.fit(rows, labels).set_params(n_iter=PATTERNS_IN_A_TURN // len(rows))
        return seconds(lambda: model.fit(rows, labels)), None

    return turn


@click.group(help=__doc__)
def main():
    set_environment({})


@main.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", default=3)
@click.option("--quick", is_flag=True, help="Only the paper's sizes.")
def accuracy(folder, seeds, quick):
    """The defaults against those of scikit-learn's MLPClassifier: mean test accuracy, and time."""
    table = []
    with Contenders({name: partial(classifying, name) for name in ("deeppre", "scikit-learn")}) as contenders:
        for name, (papers, _) in SETS.items():
            parts = split(*read(folder / name))
            for hidden in (papers,) if quick else (papers, WIDE):
                times, scores = zip(*(contenders.take_turns(1, parts, hidden, n) for n in range(seeds)), strict=True)
                ours, theirs = ([each[library][0] for each in times] for library in times[0])
                means = (f"{np.mean([each[library] for each in scores]):.1%}" for library in scores[0])
                medians = (f"{statistics.median(each):.3f}" for each in (ours, theirs))
                table.append((name, hidden, *means, *medians, f"{median_ratio(theirs, ours):.1f}x"))
    print_table(("set", "hidden", "accuracy", "scikit-learn's", "seconds", "scikit-learn's", "ratio"), table)


@main.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--threads", default=2)
@click.option("--rounds", default=3)
@click.option("--quick", is_flag=True, help="Every third set.")
def schedules(folder, threads, rounds, quick):
    """The speed-up over one thread of plain batch descent, for each way to share the rows."""
    teams = {f"{team['schedule']}{' pinned' * team['pin_threads']}": team | {"n_jobs": threads} for team in TEAMS}
    table = []
    with Contenders({name: partial(sharing, team) for name, team in {1: {"n_jobs": 1}, **teams}.items()}) as contenders:
        for name, (hidden, _) in list(SETS.items())[:: 3 if quick else 1]:
            rows, labels = read(folder / name)
            times = contenders.take_turns(rounds, rows, labels, hidden)[0]
            weights = (rows.shape[1] + 1) * hidden + (hidden + 1) * (labels.max() + 1)
            table.append((weights, name, *(round(median_ratio(times[1], times[team]), 2) for team in teams)))
    means = (f"{statistics.geometric_mean(column):.2f}" for column in list(zip(*table, strict=True))[2:])
    print_table(("weights", "set", *teams), [*sorted(table), ("", "geometric mean", *means)])


if __name__ == "__main__":
    main()
