"""`deeppre train backprop`."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.fitting import common_flags, fit_and_save
from deeppre.options import options_of
from deeppre.options.networks import BackpropOptions

OUT = "backprop.h5"


@click.command()
@common_flags(OUT)
@flags.declared(of=BackpropOptions, without=["patch_input"])
def backprop(**given: Any) -> None:
    """Train a classifier with one hidden layer on DATA and its --label."""
    from deeppre.core.backprop import BackpropClassifier

    options = {name: given.pop(name) for name in options_of(BackpropOptions) if name in given}
    fit_and_save(BackpropClassifier(**options), OUT, **given)
