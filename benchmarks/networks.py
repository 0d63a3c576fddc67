"""Race what follows pretraining against torch.compile and JAX, and `score_samples` against scikit-learn.

IMAGES and LABELS are MNIST's training files. A job is one of

\b
autoencoder:HIDDEN...:BATCH   Adam on the unrolled RBMs, whose code layer is linear
classifier:HIDDEN...:BATCH    Adam on the RBMs and a softmax
partial_fit:HIDDEN...:BATCH   the same, with a call for each batch
lbfgs:HIDDEN:ROWS             a sparse autoencoder, timed for each evaluation, with SciPy's own work
annealing:HIDDEN:CHAINS       the partition function of an RBM
scores:HIDDEN:ROWS            an RBM's pseudo-likelihood

The peers get deeppre's start and preconditioning for nothing, and their batches ready cut.
"""

import copy
import math
import statistics
import time
import warnings
from dataclasses import replace
from functools import partial
from itertools import pairwise

import click
import network_peers
import numpy as np
from harness import median_ratio, print_table, race, set_environment, timed
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

import deeppre
from deeppre.data import as_dataset
from deeppre.inference.unrolled import decoders, encoders
from deeppre.models.finetuning import SoftmaxOnStack
from deeppre.models.units import SIGMOID
from deeppre.training.full_batch import METHODS
from deeppre.training.network import network_from
from deeppre.training.task import FitCall, TrainingSet

JOBS = (
    "autoencoder:1000:500:250:30:256",
    "classifier:500:500:2000:256",
    "classifier:100:32",
    "partial_fit:100:32",
    "lbfgs:200:30000",
    "annealing:500:128",
    "scores:500:10000",
)
RATE, JUDGED_ROWS, PRETRAINING_STEPS = 0.001, 5000, 300
RHO, BETA, DECAY = 0.1, 3.0, 3e-3

warnings.simplefilter("ignore", deeppre.HealthWarning)  # runs of one step learn nothing


def library_of(name):
    library, precision = name.split(":")
    return network_peers.LIBRARIES[library](precision)


class Finetuning:
    """One pass in the rows' order. The note is the cross-entropy of a row, among those that came first."""

    def __init__(self, kind, sizes, pixels, labels, operations):
        self.kind, (*hidden, self.batch_size) = kind, sizes
        self.classifies, widths = kind != "autoencoder", [pixels.shape[1], *hidden]
        weights = sum(a * b for a, b in pairwise(widths)) * (1 if self.classifies else 2)
        steps = int(operations / (6 * weights * (self.batch_size + 100) + (kind == "partial_fit") * 4e8))
        self.units = min(steps, len(pixels) // self.batch_size)
        self.pixels, self.labels = (array[: self.units * self.batch_size] for array in (pixels, labels))
        top = {} if self.classifies else {"hidden": "linear"}
        self.stack = deeppre.Stack(widths, model="rbm", max_steps=PRETRAINING_STEPS, random_state=0, **top).fit(pixels)
        self.options = {"optimizer": "adam", "learning_rate": RATE, "batch_size": self.batch_size, "shuffle": False}
        self.options |= {"rate_schedule": "constant", "n_iter": 1, "weight_decay": 0.0, "random_state": 0}
        self.peers = () if kind == "partial_fit" else None

    def ours(self, precision, **changes):
        options = self.options | {"precision": precision, **changes}

        def unrolled():
            stack = copy.copy(self.stack).finetune(self.pixels, loss="cross_entropy", **options)
            return [*encoders(stack._layers()), *decoders(stack._layers())], stack.finetuning_["precision"]

        def classifier():
            model = deeppre.StackClassifier(self.stack, dropout=0.0, **options)
            if self.kind == "classifier":
                model.fit(self.pixels, self.labels)
            else:
                for rows, labels in zip(*(np.split(a, self.units) for a in (self.pixels, self.labels)), strict=True):
                    model.partial_fit(rows, labels, range(10))
            return encoders(model._layers()), model.precision_

        return timed(classifier if self.classifies else unrolled, lambda result: f"{self.cost(result[0])} {result[1]}")

    def peer(self, name):
        layers, rows = self.stack._layers(), self.pixels / np.float32(255)
        model = SoftmaxOnStack()  # either kind of fine-tuning is centred alike
        above = [model.initial_softmax(layers[-1].weights.shape[1], 10)] if self.classifies else decoders(layers)
        options = deeppre.Stack(**self.options)
        examples = TrainingSet(as_dataset(self.pixels))
        network, _ = network_from([*encoders(layers), *above], layers[0].scaling, model, options, examples, FitCall(0))
        shape = self.units, self.batch_size, -1
        targets = np.eye(10, dtype=np.float32)[self.labels].reshape(shape) if self.classifies else None

        def judge(found):
            parts = zip(network.first_layers, found[::2], found[1::2], strict=True)
            return self.cost([replace(layer, weights=weights, bias=bias) for layer, weights, bias in parts])

        return timed(network_peers.finetuning(library_of(name), network, rows.reshape(shape), targets, RATE), judge)

    def cost(self, layers):
        x = values = self.pixels[:JUDGED_ROWS] / np.float32(255)
        with threadpool_limits(1):  # BLAS's threads would spin through the next turn
            for layer in layers:
                inputs = (values - layer.centre) @ layer.weights + layer.bias
                values = expit(inputs) if layer.units.name == "sigmoid" else inputs
        if self.classifies:
            return f"{np.mean(logsumexp(inputs, 1) - inputs[np.arange(len(x)), self.labels[: len(x)]]):.4f}"
        return f"{(np.logaddexp(0, inputs) - x * inputs).sum(1).mean():.2f}"


class Lbfgs:
    """deeppre centres and scales its start, and so takes another path. The note is the cost that it ends on."""

    peers, units = ("torch:float32", "jax:float32"), 1  # a line search cannot trust bfloat16

    def __init__(self, kind, sizes, pixels, labels, operations):
        self.hidden, self.pixels = sizes[0], pixels[: sizes[1]]
        self.iterations = min(100, math.ceil(2 * operations / (10 * self.hidden * self.pixels.size)))

    def ours(self, precision):
        options = {"sparsity_target": RHO, "sparsity_weight": BETA, "weight_decay": DECAY, "random_state": 0}
        model = deeppre.SparseAutoencoder(self.hidden, optimizer="lbfgs", n_iter=3, **options).fit(self.pixels)
        model.set_params(n_iter=self.iterations)

        def turn():
            began = time.perf_counter()
            evaluations = model.fit(self.pixels)._timing.rows // len(self.pixels)
            return (time.perf_counter() - began) / evaluations, f"{model.history_[-1]['cost']:.2f} after {evaluations}"

        return turn

    def peer(self, name):
        rows, (method, tolerances) = self.pixels / np.float32(255), METHODS["lbfgs"]
        evaluate = network_peers.sparse_autoencoder_cost(library_of(name), rows, self.hidden, RHO, BETA, DECAY)
        first = deeppre.SparseAutoencoder(
            self.hidden, sparsity_target=RHO, optimizer="sgd", learning_rate=0, max_steps=1
        ).fit(self.pixels)
        parts = first.components_.T, first.decoder_, first.intercept_hidden_, first.intercept_visible_
        start, options = np.concatenate([p.ravel() for p in parts], dtype=float), {"maxiter": self.iterations}
        evaluate(start)

        def turn():
            with threadpool_limits(1, "blas"):
                began = time.perf_counter()
                found = minimize(evaluate, start, jac=True, method=method, options=options | tolerances)
                return (time.perf_counter() - began) / found.nfev, f"{found.fun:.2f} after {found.nfev}"

        return turn


class Annealing:
    """The note is the estimate of the log partition function."""

    peers = None

    def __init__(self, kind, sizes, pixels, labels, operations):
        self.model, self.chains = deeppre.RBM(sizes[0], max_steps=PRETRAINING_STEPS, random_state=0), sizes[1]
        self.model.fit(pixels > 127)
        self.units = max(100, min(10_000, int(operations / (4 * self.model.components_.size * self.chains))))

    def ours(self, precision):
        options = {"n_chains": self.chains, "n_temperatures": self.units, "return_error": True}
        return timed(
            partial(self.model.log_partition, "ais", **options), lambda found: "{:.2f} ± {:.2f}".format(*found)
        )

    def peer(self, name):
        model, base = self.model, SIGMOID.bias_for(self.model._layer.statistics.mean).astype(np.float32)
        parameters = model.components_.T.copy(), model.intercept_hidden_, model.intercept_visible_
        start = np.logaddexp(0, base).sum() + model.n_components * math.log(2) - math.log(self.chains)
        run = network_peers.annealing(library_of(name), parameters, base, self.chains, self.units)
        return timed(run, lambda log_weights: f"{logsumexp(log_weights) + start:.2f}")


class Scores:
    """The note is the mean pseudo-likelihood, from one random flip a row."""

    peers, units = ("scikit-learn",), 1

    def __init__(self, kind, sizes, pixels, labels, operations):
        self.rows = (pixels[: sizes[1]] > 127).astype(np.float32)
        self.model = deeppre.RBM(sizes[0], max_steps=PRETRAINING_STEPS, random_state=0).fit(self.rows)

    def ours(self, precision):
        return self.scoring(self.model)

    def peer(self, name):
        model = BernoulliRBM(self.model.n_components, random_state=0)
        for attribute in ("components_", "intercept_hidden_", "intercept_visible_"):
            setattr(model, attribute, getattr(self.model, attribute))
        return self.scoring(model)

    def scoring(self, model):
        def judge(scores):
            return f"{scores.mean():.1f} ± {scores.std() / math.sqrt(len(scores)):.1f}"

        return timed(partial(model.score_samples, self.rows), judge)


KINDS = dict.fromkeys(("autoencoder", "classifier", "partial_fit"), Finetuning)
KINDS |= {"lbfgs": Lbfgs, "annealing": Annealing, "scores": Scores}


@click.command(help=__doc__)
@click.argument("images")
@click.argument("labels")
@click.argument("jobs", nargs=-1)
@click.option("--precision", default="auto", help="Of deeppre's fine-tuning.")
@click.option("--peers", "rivals", default="torch:bfloat16,torch:float32,jax:bfloat16,jax:float32", show_default=True)
@click.option("--rounds", default=3)
@click.option("--quick", is_flag=True, help="A quarter of the work in each turn.")
def main(images, labels, jobs, precision, rivals, rounds, quick):
    set_environment({})
    digits = deeppre.open_data(images, label=labels)
    pixels, labels = np.array(digits), digits.labels
    for text in jobs or JOBS:
        kind, *sizes = text.split(":")
        job = KINDS[kind](kind, [int(size) for size in sizes], pixels, labels, 3e11 if quick else 1.2e12)
        names = [name for name in rivals.split(",") if name] if job.peers is None else job.peers
        builders = {"deeppre": partial(job.ours, precision)} | {name: partial(job.peer, name) for name in names}
        if kind in ("autoencoder", "classifier"):  # what a call costs however long it is
            builders["deeppre, set-up alone"] = partial(job.ours, precision, max_steps=1)
        times, notes = race(builders, rounds)
        rows = [
            (name, f"{statistics.median(own) / job.units * 1e3:.3f}", f"{median_ratio(own, times['deeppre']):.2f}x")
            for name, own in times.items()
        ]
        print_table((text, "ms each", "over deeppre's", "result"), [(*row, notes[row[0]]) for row in rows])


if __name__ == "__main__":
    main()
