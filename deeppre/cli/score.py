"""`deeppre score`: each row's reconstruction error, into a .npy file."""

from typing import Any

import click

from deeppre.cli.applying import applied, applying_flags, save_array
from deeppre.cli.output import print_saved


@click.command()
@applying_flags("scores.npy")
def score(as_json: bool, **given: Any) -> None:
    """Write an anomaly score for each row of DATA.

    It is the row's squared error when MODEL rebuilds it from its codes.
    """
    with applied("scores.npy", "reconstruction_error", as_json, **given) as (estimator, dataset, path, facts):
        errors = estimator.reconstruction_error(dataset)
    save_array(path, errors)
    facts |= {"mean": float(errors.mean()), "max": float(errors.max())}
    print_saved(
        path, as_json, facts, "{samples} scores, with a mean of {mean:.4g} and at most {max:.4g}".format(**facts)
    )
