"""`deeppre predict`: each row's class, into a .npy file."""

from typing import Any

import click

from deeppre.cli.applying import applied, applying_flags, save_array
from deeppre.cli.output import print_saved
from deeppre.errors import UsageError


@click.command()
@applying_flags("predictions.npy")
@click.option("--probabilities", is_flag=True, help="Write each row's chance of each class, in their sorted order.")
def predict(probabilities: bool, as_json: bool, **given: Any) -> None:
    """Write the class that MODEL gives each row of DATA."""
    with applied("predictions.npy", "predict", as_json, **given) as (estimator, dataset, path, facts):
        if probabilities and not estimator._offers("predict_proba"):
            raise UsageError(f"{given['model']} gives no probabilities. Leave out --probabilities.")
        values = estimator.predict_proba(dataset) if probabilities else estimator.predict(dataset)
    save_array(path, values)
    facts["classes"] = estimator.classes_.tolist()
    each = "the probabilities of" if probabilities else "one of"
    print_saved(path, as_json, facts, f"{len(values)} samples, each with {each} {len(estimator.classes_)} classes")
