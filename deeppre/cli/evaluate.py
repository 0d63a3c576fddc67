"""`deeppre evaluate`: say how good a saved model is on some data."""

from contextlib import ExitStack
from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.findings import print_evaluation
from deeppre.cli.output import print_json, remark


@click.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@flags.reading
@click.option(
    "--train",
    multiple=True,
    help="The training data, read like DATA. PCA and the linear probe are fitted on it, and an RBM's samples are "
    "compared with its nearest rows. By default DATA stands in for it.",
)
@click.option("--train-label", multiple=True, help="The labels of --train, if they are not found as those of DATA are.")
@flags.normal
@flags.weighting
@click.option(
    "--likelihood/--no-likelihood",
    default=True,
    help="Estimate an RBM's likelihood and judge its samples, which takes some seconds.",
)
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
    sample_weight: str | None,
    reweight: float | None,
    likelihood: bool,
    strongest: int,
    random_state: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure MODEL on DATA.

    A classifier gets its accuracy, balanced accuracy, majority baseline and confusion matrix. Any other model gets its
    reconstruction beside that of PCA of the same width, the sparsity of its codes, and with --label a linear probe. An
    RBM gets its likelihood, and a comparison of its samples with the data. A table gets the histogram of its anomaly
    scores, and its worst rows. A top-k layer gets its units' firing rates and strongest rows.
    """
    from deeppre.cli.applying import loaded, opened_for
    from deeppre.cli.rows import weighted
    from deeppre.estimators.evaluation import evaluation

    estimator = loaded(model, "score", options)
    with ExitStack() as files:
        dataset = files.enter_context(opened_for(estimator, data, reading, sample=True))
        dataset = weighted(dataset, sample_weight, reweight)
        if train_label:
            reading = reading | {"label": flags.label_of(train_label)}
        training = files.enter_context(opened_for(estimator, train, reading, sample=True)) if train else None
        facts = evaluation(estimator, dataset, training, normal, likelihood, random_state or 0, strongest)
    if as_json:
        print_json(facts)
        return
    for note in facts.pop("notes"):
        remark(note)
    print_evaluation(facts)
