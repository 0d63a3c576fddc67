"""`deeppre encode`: stream a file's rows through a model into a file of their codes."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.output import print_saved
from deeppre.engines import choose_engine


@click.command()
@flags.applying("codes.npy")
def encode(as_json: bool, **given: Any) -> None:
    """Write the codes that MODEL gives the rows of DATA.

    DATA is read and prepared as in training. A model of patches cuts whole images into a grid of them. A .csv or
    .parquet file starts with the columns of DATA that name its rows.
    """
    from deeppre.cli.applying import applied
    from deeppre.store.results import write_results

    with applied("codes.npy", "transform", as_json, **given) as (estimator, source, path, facts):
        encoding = estimator._encoding_pass()
        choose_engine(estimator.engine, encoding.precision)
        with estimator._conformed(source) as dataset:
            names = [f"code_{unit}" for unit in range(encoding.n_outputs)]
            write_results(path, source, names, (codes for _, _, codes in encoding.stream(dataset)))
    facts |= {"units": len(names), "engine": encoding.engine_class.name}
    print_saved(path, as_json, facts, f"{len(source)} samples x {len(names)} units, {encoding.dtype}")
