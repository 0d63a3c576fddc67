"""`deeppre evaluate`: say how good a saved model is on some data."""

from contextlib import ExitStack
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_facts, print_json, remark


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
    random_state: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure MODEL on DATA.

    A classifier gets its accuracy. Any other model gets its reconstruction beside that of PCA of the same width, the
    sparsity of its codes, with --label a linear probe, and for an RBM the likelihood.
    """
    from deeppre.cli.applying import loaded, opened_for
    from deeppre.estimators.evaluation import evaluation

    estimator = loaded(model, "score", options)
    with ExitStack() as files:
        dataset = files.enter_context(opened_for(estimator, data, reading, sample=True))
        if train_label:
            reading = reading | {"label": flags.label_of(train_label)}
        training = files.enter_context(opened_for(estimator, train, reading, sample=True)) if train else None
        facts = evaluation(estimator, dataset, training, normal, likelihood, random_state or 0)
    if as_json:
        print_json(facts)
        return
    for note in facts.pop("notes"):
        remark(note)
    print_facts(facts)
