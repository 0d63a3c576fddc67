"""`deeppre score`: each row's reconstruction error, and the features that it comes from."""

from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from deeppre.cli import flags
from deeppre.cli.output import print_saved
from deeppre.store.outputs import Output


@click.command()
@flags.applying("scores.npy")
@click.option("--per-feature", is_flag=True, help="Write each feature's share of the score. A row adds up to it.")
def score(per_feature: bool, as_json: bool, **given: Any) -> None:
    """Write an anomaly score for each row of DATA.

    It is the row's squared error, after scaling, when MODEL reconstructs it from its codes. A .csv or .parquet file
    starts with the columns of DATA that name its rows.
    """
    from deeppre.cli.applying import applied
    from deeppre.estimators.judging import feature_names_of
    from deeppre.store.results import require_ending, write_results

    totals, largest = [], []

    def blocks(errors: Iterator[Any], path: Output) -> Iterator[np.ndarray]:
        for _, _, block in errors:
            scores = block.sum(1, np.float64)
            totals.append(scores.sum())
            largest.append(scores.max())
            if not per_feature:
                yield scores
            elif require_ending(path) == ".npy":
                yield block
            else:
                yield np.column_stack([scores, block])

    with applied("scores.npy", "reconstruction_error", as_json, **given) as (estimator, source, path, facts):
        names = ["score", *feature_names_of(estimator)] if per_feature else ["score"]
        with estimator._conformed(source) as dataset:
            write_results(path, source, names, blocks(estimator._anomaly_pass(per_feature).stream(dataset), path))
    facts |= {"mean": float(sum(totals)) / len(source), "max": float(max(largest))}
    print_saved(
        path, as_json, facts, "{samples} scores, with a mean of {mean:.4g} and at most {max:.4g}".format(**facts)
    )
