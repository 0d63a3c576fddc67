"""`deeppre evaluate`: say how good a saved model is on some data."""

import heapq
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_facts, print_json, print_table, remark

LISTED_UNITS = 10


@click.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@flags.reading
@click.option(
    "--train",
    multiple=True,
    help="Data to fit PCA and the linear probe on, read like DATA. By default PCA is fitted on DATA itself, and the "
    "probe on half of it.",
)
@click.option("--train-label", multiple=True, help="The labels of --train, if they are not found as those of DATA are.")
@click.option(
    "--normal", help="The label of normal rows. Gives the ROC area of the reconstruction error against the rest."
)
@click.option("--likelihood/--no-likelihood", default=True, help="Of an RBM. Annealing a large one takes some seconds.")
@click.option(
    "--strongest",
    type=click.IntRange(0, 1000),
    default=10,
    help="How many of its strongest rows to give for each unit of a top-k layer.",
)
@flags.running
@flags.declared("random_state")
@flags.as_json
def evaluate(
    model: str,
    data: tuple[str, ...],
    reading: dict[str, Any],
    train: tuple[str, ...],
    train_label: tuple[str, ...],
    normal: str | None,
    likelihood: bool,
    strongest: int,
    random_state: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure MODEL on DATA.

    A classifier gets its accuracy. Any other model gets its reconstruction beside that of PCA of the same width, the
    sparsity of its codes, with --label a linear probe, and for an RBM the likelihood. A top-k layer also gets its
    units' firing rates and strongest rows.
    """
    from deeppre.cli.applying import loaded, opened_for
    from deeppre.estimators.evaluation import evaluation

    estimator = loaded(model, "score", options)
    with ExitStack() as files:
        dataset = files.enter_context(opened_for(estimator, data, reading, sample=True))
        if train_label:
            reading = reading | {"label": flags.label_of(train_label)}
        training = files.enter_context(opened_for(estimator, train, reading, sample=True)) if train else None
        facts = evaluation(estimator, dataset, training, normal, likelihood, random_state or 0, strongest)
    if as_json:
        print_json(facts)
        return
    for note in facts.pop("notes"):
        remark(note)
    if "firing_rates" not in facts:
        print_facts(facts)
        return
    histogram, rates, rows = map(facts.pop, ("firing_rate_histogram", "firing_rates", "strongest_rows"))
    print_facts({name: value for name, value in facts.items() if name != "units_on"})  # which active_units repeats
    _print_histogram(**histogram)
    if strongest:
        _print_busiest(rates, rows)


def _print_histogram(edges: list[float], units: list[int]) -> None:
    bins = zip(pairwise(edges), units, strict=True)
    click.echo()
    print_table(["firing rate from", "to", "units"], ([f"{low:.2g}", f"{high:.2g}", n] for (low, high), n in bins))


def _print_busiest(rates: list[float], rows: list[list[int]]) -> None:
    busiest = heapq.nlargest(LISTED_UNITS, range(len(rates)), key=rates.__getitem__)
    lines = ([unit, f"{rates[unit]:.2g}", " ".join(map(str, rows[unit]))] for unit in busiest)
    click.echo()
    print_table(["unit", "firing rate", "strongest rows"], lines)
    if len(busiest) < len(rates):
        click.echo("These units fire most often. --json lists them all.")
