"""scikit-learn's digits example: an RBM's features into logistic regression, with its `BernoulliRBM` and with deeppre.

The data, the split, the peer's settings and C are the example's; the classifier is solved to scikit-learn's default
tolerance. deeppre's settings come from a config file.
Accuracy is the mean over the seeds; times are of the RBM's `fit`, after one that fills the kernel cache.
"""

import statistics
import time
import tomllib
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import Contenders, median_ratio, print_table, set_environment
from scipy.ndimage import shift
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import BernoulliRBM
from sklearn.preprocessing import minmax_scale

from deeppre import Stack
from deeppre.models.stack import StackOptions
from deeppre.options import options_of

CONFIG = Path(__file__).parents[1] / "configs" / "digits-rbm.toml"
MOVES = (0, 0), (1, 0), (0, 1), (0, -1), (-1, 0)


def split_digits(validate):
    """Each digit as it is and moved a pixel each way. To `validate`, a fifth of the training rows is the test set."""
    digits = load_digits()
    rows = np.concatenate([shift(digits.images, (0, *move), order=0).reshape(-1, 64) for move in MOVES])
    rows, labels = minmax_scale(rows.astype(np.float32)), np.tile(digits.target, len(MOVES))
    parts = train_test_split(rows, labels, test_size=0.2, random_state=0)
    return train_test_split(parts[0], parts[2], test_size=0.2, random_state=0) if validate else parts


def from_config(path):
    names = {option.flag: name for name, option in options_of(StackOptions).items()}
    return Stack(**{names[key]: value for key, value in tomllib.loads(path.read_text()).items()})


def contender(model, validate):
    training, test, labels, test_labels = split_digits(validate)
    model.fit(training)
    accuracies = []

    def turn():
        model.set_params(random_state=len(accuracies))
        began = time.perf_counter()
        model.fit(training)
        took = time.perf_counter() - began
        classifier = LogisticRegression(solver="newton-cg", C=6000).fit(model.transform(training), labels)
        accuracies.append(classifier.score(model.transform(test), test_labels))
        return took, accuracies

    return turn


@click.command(help=__doc__)
@click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), default=CONFIG)
@click.option("--validate", is_flag=True, help="Leave the test rows alone, as when choosing settings.")
@click.option("--quick", is_flag=True, help="Two seeds in place of five.")
def main(config, validate, quick):
    set_environment({})
    models = {"BernoulliRBM": BernoulliRBM(100, learning_rate=0.06, n_iter=10), "deeppre": from_config(config)}
    with Contenders({name: partial(contender, model, validate) for name, model in models.items()}) as contenders:
        times, accuracies = contenders.take_turns(2 if quick else 5)
    table = (
        (name, f"{np.mean(found):.4f}", f"{min(found):.4f}", f"{statistics.median(times[name]):.3f}")
        for name, found in accuracies.items()
    )
    print_table(("", "accuracy", "worst seed", "seconds"), table)
    print(f"deeppre is {median_ratio(times['BernoulliRBM'], times['deeppre']):.1f} times as fast.")


if __name__ == "__main__":
    main()
