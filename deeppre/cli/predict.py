"""`deeppre predict`: each row's class, or its probability of each."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_saved
from deeppre.errors import UsageError


@click.command()
@flags.applying("predictions.npy")
@click.option(
    "--probabilities", is_flag=True, help="Write each row's probability of each class, in their sorted order."
)
def predict(probabilities: bool, as_json: bool, **given: Any) -> None:
    """Write the class that MODEL gives each row of DATA.

    A .csv or .parquet file starts with the columns of DATA that name its rows.
    """
    from deeppre.cli.applying import applied
    from deeppre.store.results import write_results

    with applied("predictions.npy", "predict", as_json, **given) as (estimator, dataset, path, facts):
        if probabilities and not hasattr(estimator, "predict_proba"):
            raise UsageError(f"{given['model']} gives no probabilities. Leave out --probabilities.")
        if probabilities:
            names, values = [f"probability_{name}" for name in estimator.classes_], estimator.predict_proba(dataset)
        else:
            names, values = ["prediction"], estimator.predict(dataset)
        write_results(path, dataset, names, [values])
    facts["classes"] = estimator.classes_.tolist()
    each = "the probabilities of" if probabilities else "one of"
    print_saved(path, as_json, facts, f"{len(values)} samples, each with {each} {len(estimator.classes_)} classes")
