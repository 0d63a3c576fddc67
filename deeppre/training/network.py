"""A network that is trained whole, by backpropagation, as a task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from deeppre.data import Dataset, Scaling, Statistics
from deeppre.errors import UsageError
from deeppre.models.network import LABEL, network_axes
from deeppre.models.recipe import Recipe
from deeppre.options import FULL_BATCH, TrainingOptions
from deeppre.training import defaults
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.learned import Learned
from deeppre.training.links import Link
from deeppre.training.shared_data import statistics_of
from deeppre.training.task import Examples, Task

SAMPLE_ROWS = 1024  # from which the centre and the spread of each layer's input are taken
SPREAD = 0.3  # Adam trains as if the columns of every layer's input had this deviation, on average
LARGEST_ADAM_BATCH = 2048  # of a network that takes whole batches: Adam gains nothing from more rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Learned):
    """Its variables are "weights<n>" and "bias<n>"."""

    first_links: tuple[Link, ...]  # as training found them, but centred
    paces: tuple[float, ...]  # of each link's weights
    scaling: Scaling
    statistics: Statistics  # of the scaled rows

    @property
    def links(self) -> list[Link]:
        return [
            replace(link, weights=self.variables[f"weights{n}"], bias=self.variables.get(f"bias{n}", link.bias))
            for n, link in enumerate(self.first_links)
        ]

    def dense_layers(self) -> tuple[Layer, ...]:
        """Only the first has a scaling, and statistics."""
        layers = []
        for depth, link in enumerate(self.links):
            nothing = np.zeros(len(link.weights))
            layer = Layer(
                model="dense",
                scaling=Scaling.identity(len(nothing)) if depth else self.scaling,
                statistics=Statistics(0, nothing, nothing, nothing, nothing) if depth else self.statistics,
                centre=link.centre,
                variables={"weights": link.weights, "hidden_bias": link.bias},
                depth=depth,
                hidden_units=link.units,
                top_k=link.top_k,
                **{name: getattr(self, name) for name in ("seed", "engine", "precision", "steps", "epochs")},
            )
            layers.append(layer)
        return tuple(layers)


def first_network(
    links: Sequence[Link],
    scaling: Scaling | Callable[[Dataset, Statistics, str], Scaling],
    options: TrainingOptions,
    examples: Examples,
    seed: int,
    biased: bool = True,
    earlier: Learned | None = None,
) -> Network:
    """The same function as `links`, preconditioned if the optimizer is. Links that are not `biased` have no centre.

    `scaling` may be a function that chooses one. `earlier` is the training that this continues, if any.
    """
    statistics = statistics_of(examples.dataset, options)
    if not isinstance(scaling, Scaling):
        scaling = scaling(examples.dataset, statistics, options.scaling)
    statistics, optimizer = statistics.scaled(scaling), defaults.optimizer(options)
    if isinstance(earlier, Network) and earlier.optimizer == optimizer and len(earlier.first_links) == len(links):
        return replace(earlier, statistics=earlier.statistics.merge(statistics))
    dtype = np.float64 if options.precision == "float64" else np.float32
    preconditions, centred, paces = defaults.preconditions(options), [], []
    values = scaling.apply(examples.sample(SAMPLE_ROWS, seed)["data"]).astype(dtype) if preconditions else None
    for link in links:
        link = replace(link, weights=link.weights.astype(dtype, order="C"), bias=link.bias.astype(dtype))
        centre, pace = np.zeros(len(link.weights)), 1.0
        if values is not None:
            centre = values.mean(0, dtype=float) * biased
            spread = math.sqrt(np.mean((values - centre) ** 2))
            pace = SPREAD / spread if spread > defaults.FAINTEST else 1.0
            chain = Chain([link], Scaling.identity(len(centre)), False, options.engine, options.n_jobs)
            values = chain.fill(np.empty((len(values), len(link.bias)), dtype), values)
        centred.append(link.centred_on(centre))
        paces.append(pace)
    variables = {f"weights{n}": link.weights for n, link in enumerate(centred)}
    variables |= {f"bias{n}": link.bias for n, link in enumerate(centred) if biased}
    past = replace(earlier, optimizer_start=earlier.steps) if earlier else Learned(variables={}, seed=seed)
    network = Network(
        variables={}, seed=seed, first_links=tuple(centred), paces=tuple(paces), scaling=scaling, statistics=statistics
    )
    return replace(network.advanced_to(past), variables=variables, optimizer=optimizer)


@dataclass(frozen=True)
class Habits:
    """What a kind of network does about the options that the user leaves open."""

    adam_rate: float = 0.002
    steps: int = 6000  # training goes on for whole epochs until it has made this many updates,
    most_epochs: int = defaults.MOST_EPOCHS  # or this many passes
    whole_batches: bool = False  # one update a pass


def network_task(
    title: str,
    network: Network,
    options: TrainingOptions,
    examples: Examples,
    loss: str,
    habits: Habits = Habits(),
    dropout: float = 0.0,
    skip_below: float = 0.0,
) -> Task:
    """With labels the network learns to give them, and without to rebuild its input. `start` is a `Network`."""
    links, optimizer, classifies = network.first_links, network.optimizer, examples.labels is not None
    if dropout and optimizer in FULL_BATCH:
        raise UsageError(f"{optimizer} needs a cost without noise. Leave out dropout, or use adam or sgd.")
    if loss == "cross_entropy" and links[-1].units not in ("sigmoid", "softmax"):
        raise UsageError("The cross-entropy loss needs visible units that give 0 to 1. Use the squared loss.")
    top_k = {n: link.top_k for n, link in enumerate(links) if link.top_k}
    form = {"units": tuple(link.units for link in links), "loss": loss, "classifies": classifies}
    form |= {"top_k": tuple(top_k), "biased": "bias0" in network.variables, "drops": dropout > 0}
    form |= {"skips": skip_below > 0, "paced": not defaults.preconditions(options) and set(network.paces) != {1}}
    widths = [len(links[0].weights), *(len(link.bias) for link in links)]
    adam_by_default = optimizer == "adam" and options.learning_rate is None
    usual_rate = habits.adam_rate if optimizer == "adam" else defaults.SGD_RATE
    rate = usual_rate if options.learning_rate is None else options.learning_rate
    settings = {"learning_rate": rate, "momentum": options.momentum, "weight_decay": options.weight_decay or 0.0}
    settings |= {"dropout": dropout, "skip_below": skip_below, **{f"top_k{n}": k for n, k in top_k.items()}}
    for n, pace in enumerate(network.paces):
        settings |= {f"pace.weights{n}": pace, f"pace.bias{n}": 1.0}
    n_rows = len(examples.dataset)
    batch_size = defaults.batch_size(options, n_rows)
    if habits.whole_batches and options.batch_size is None:
        batch_size = math.ceil(n_rows / math.ceil(n_rows / LARGEST_ADAM_BATCH)) if optimizer == "adam" else n_rows
    n_steps = defaults.total_steps(options, -(-n_rows // batch_size), habits.steps, habits.most_epochs)
    return Task(
        title=title,
        recipe=Recipe("network", optimizer, any(link.centre.any() for link in links), tuple(form.items())),
        sizes={**dict(zip(network_axes(len(links), classifies), widths, strict=True)), LABEL: 1},
        start=network,
        scaling=network.scaling,
        constants={"classes": np.arange(widths[-1]), **{f"centre{n}": link.centre for n, link in enumerate(links)}},
        low=network.statistics.low,
        high=network.statistics.high,
        settings=settings,
        default_schedule="cosine" if adam_by_default else "constant",
        batch_size=batch_size,
        n_steps=n_steps,
    )
