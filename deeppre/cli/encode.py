"""`deeppre encode`: stream a file's rows through a model into a .npy file."""

from contextlib import closing
from typing import Any

import click

from deeppre.cli.applying import applied, applying_flags
from deeppre.cli.output import print_saved
from deeppre.engines import choose_engine


@click.command()
@applying_flags("codes.npy")
def encode(as_json: bool, **given: Any) -> None:
    """Write the codes that MODEL gives the rows of DATA.

    DATA is read and prepared as in training. A model of patches cuts whole images into a grid of them.
    """
    import numpy as np

    from deeppre.store.atomic import replacing

    with applied("codes.npy", "transform", as_json, **given) as (estimator, dataset, path, facts):
        chain = estimator._chain(downwards=False)
        choose_engine(estimator.engine, chain.precision)
        estimator._warn_of_other_units(dataset)
        shape = len(dataset), chain.widths[-1]
        with replacing(path) as file, closing(chain.stream(dataset)) as pieces:
            np.lib.format.write_array_header_1_0(
                file, {"descr": chain.dtype.str, "fortran_order": False, "shape": shape}
            )
            for _, _, codes in pieces:
                file.write(codes.data)
    facts |= {"units": shape[1], "engine": chain.engine_class.name}
    print_saved(path, as_json, facts, f"{shape[0]} samples x {shape[1]} units, {chain.dtype}")
