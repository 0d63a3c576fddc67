"""`deeppre train recirculation`."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.fitting import common_flags, fit_and_save, only_flag
from deeppre.options import options_of
from deeppre.options.networks import RecirculationOptions

OUT = "recirculation.h5"


@click.command()
@common_flags(OUT)
@only_flag
@flags.declared(of=RecirculationOptions, without=["patch_input"])
def recirculation(**given: Any) -> None:
    """Train a logistic compressor with no biases on DATA. `deeppre score` then gives each row's anomaly score."""
    from deeppre.core.recirculation import RecirculationNetwork

    options = {name: given.pop(name) for name in options_of(RecirculationOptions) if name in given}
    fit_and_save(RecirculationNetwork(**options), OUT, **given)
